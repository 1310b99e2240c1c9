"""Ending a pilot's processes."""

import os
import secrets
import subprocess
import time

from glidepool.pilot import processes

from support import until


def test_no_parent_lives_to_report_that_its_child_was_killed(tmp_path, monkeypatch):
    tag = secrets.token_hex(8)
    script = "sleep 600 & echo > started.$$; wait $!; echo > told.$$"
    env = {**os.environ, processes.MARK: tag}
    parents = [subprocess.Popen(["sh", "-c", script], cwd=tmp_path, env=env) for _ in range(2)]
    until(lambda: len(list(tmp_path.glob("started.*"))) == 2)

    # The worst case: children are signalled first, on a node that is slow.
    family, kill = processes._family, os.kill
    ours = [parent.pid for parent in parents]
    monkeypatch.setattr(processes, "_family", lambda *of: sorted(family(*of), key=ours.count))
    monkeypatch.setattr(os, "kill", lambda *signal: kill(*signal) or time.sleep(0.05))
    processes.end_all(tag)
    assert (family(tag, 0), list(tmp_path.glob("told.*"))) == (set(), [])
