"""Takes from Python what a Mac lacks: HTCondor's bindings, and the names that only Linux has."""

import os
import socket
import sys

sys.modules["classad2"] = sys.modules["htcondor2"] = None
for name in ("O_PATH", "O_TMPFILE", "getresuid", "getxattr", "pidfd_open", "sched_getaffinity"):
    delattr(os, name)
del socket.SO_PEERCRED
