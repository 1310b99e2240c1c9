"""The command on a machine that cannot have a pool, such as a Mac."""

from pathlib import Path

import pytest

from support.lab import shared_pool, site, tree, write

LAPTOP = Path(__file__).parents[1] / "support/laptop"


@pytest.fixture
def laptop(lab, monkeypatch):
    """From here on the lab's commands run on it. Its user has a token in the file `token`."""
    (lab.work / "token").write_text(lab.cli("token").stdout)
    monkeypatch.setenv("PYTHONPATH", str(LAPTOP))
    monkeypatch.setenv("GLIDEPOOL_HOME", str(lab.public / "laptop"))
    return lab.cli


@shared_pool(site())
def test_a_remote_user_needs_no_bindings(lab, laptop):
    for command in ("up", "status"):
        assert "glidepool login" in laptop(command, status=1).stderr
    laptop("login", "token")
    assert laptop("run", "--wait", "--", "echo", "fine").stdout == "fine\n"

    (task,) = lab.next_tasks(1)
    script = f"#!/bin/sh\n{lab.gated_script()}\ntr a-z A-Z < in > made\n"
    description = "executable = job.sh\ntransfer_input_files = in\nqueue\n"
    write(lab.work, {"in": "word", "job.sh": script, "job.sub": description})
    laptop("submit", "job.sub")
    assert "job.sh" in laptop("q").stdout
    lab.release()
    for command in ("wait", "history", "why"):
        laptop(command, task)
    laptop("status")
    laptop("fetch", task, "--to", "results")
    assert tree(lab.work / "results")["made"] == "WORD"
