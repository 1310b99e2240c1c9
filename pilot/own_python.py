"""The pool's own Python, which the launcher fetches for a node that has none that will do.

The launcher unpacks it into a folder of its own, and runs this file there, alone. It may therefore
import nothing of ours.
"""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

# The files of its folder.
LOADER = "lib/loader"
PROGRAM = "real/glidepool-python"
SCRIPT = "bin/python"
"""Runs `PROGRAM` through `LOADER`, from wherever the folder is."""
START = "start.py"
LIFELINE = "lifeline"
"""A named pipe that the pilot holds open. The launcher's janitor reads it, and so learns of the
pilot's end."""


def is_running() -> bool:
    """Whether this process runs on the pool's Python, and not on one of the node's."""
    return sys.executable.endswith(f"/{PROGRAM}")


def folder() -> Path:
    """Where the launcher has put it."""
    return Path(sys.executable).parents[1]


def command(top: str) -> list[str]:
    """The words that start the Python in the folder `top`, whatever the node's C library is."""
    # The program's own search path names folders of the pool's machine.
    loader = [f"{top}/{LOADER}", "--inhibit-rpath", "", "--library-path", f"{top}/lib"]
    # In UTF-8 mode it needs no codec for the node's locale.
    return [*loader, f"{top}/{PROGRAM}", "-I", "-S", "-X", "utf8"]


def copy_to(target: Path) -> None:
    """Make a second one, which takes no room if it is on the same disk."""
    for name in ("bin", "lib", "real"):
        shutil.copytree(folder() / name, target / name, copy_function=_link_or_copy)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def sweep(family: Path) -> None:
    """Remove the Pythons of this node's pilots that were killed together with their janitors."""
    for other in family.glob("python-*"):
        host, _, _ = other.name.removeprefix("python-").rpartition("-")
        # Until `lib` is there, the launcher may have yet to open the pipe.
        if host != socket.gethostname() or not (other / "lib").exists():
            continue
        try:
            os.close(os.open(other / LIFELINE, os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno == errno.ENXIO:  # Nobody reads it.
                shutil.rmtree(other, ignore_errors=True)


def _start_openssl() -> None:
    """Have our OpenSSL start without the node's configuration, which is for another release.

    It reads that only once, so the node's own programs can then have the variable as it was.
    """
    theirs = os.environ.get("OPENSSL_CONF")
    os.environ["OPENSSL_CONF"] = os.devnull
    import ssl

    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if theirs is None:
        del os.environ["OPENSSL_CONF"]
    else:
        os.environ["OPENSSL_CONF"] = theirs


def main() -> None:
    """Run the launcher's program, which comes on standard input."""
    try:
        sweep(folder().parent)
        _start_openssl()
        exec(compile(sys.stdin.read(), "<stdin>", "exec"), {"__name__": "__main__"})
    finally:
        # glibc opens this to end Python's threads, by which time our folder has gone.
        with suppress(OSError):
            ctypes.CDLL("libgcc_s.so.1")
        # A site may kill the janitor as soon as the pilot has ended.
        shutil.rmtree(folder(), ignore_errors=True)
        with suppress(OSError):
            folder().parent.rmdir()  # This succeeds only for the last pilot to leave.


if __name__ == "__main__":
    main()
