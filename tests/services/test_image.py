"""The image of deploy/Containerfile, run by podman."""

import json

import pytest

from support import until
from support.services.podman import podman

NAME = "glidepool"
VOLUME = "--volume=glidepool:/var/lib/glidepool"


@pytest.fixture(scope="module", autouse=True)
def services():
    """These tests need no site."""


@pytest.fixture
def engine(tmp_path):
    with podman(tmp_path / "podman") as running:
        yield running
        logs = running.run("logs", NAME, status=None)
        print(logs.stdout, logs.stderr)


def inside(engine, *words, status=0):
    """Run a command of glidepool's, in a folder that the volume keeps."""
    command = ("exec", "--workdir=/var/lib/glidepool", NAME, "glidepool", *words)
    return engine.run(*command, status=status)


def start(engine, *options):
    engine.create(NAME, "--init", VOLUME, *options)
    engine.run("start", NAME)
    until(lambda: "ready" in engine.run("logs", NAME).stderr)


def stop_and_remove(engine):
    engine.run("stop", "--time=120", NAME)
    assert engine.run("inspect", "--format={{.State.ExitCode}}", NAME).stdout == "0\n"
    assert engine.run("logs", NAME).stderr.endswith("stopped\n")
    engine.run("rm", NAME)


def attempts(engine, task):
    (job,) = json.loads(inside(engine, "history", task, "--json").stdout)
    return job["attempts"]


def test_a_second_container_carries_on_with_the_firsts_volume(engine):
    start(engine, "--network=host", "--no-hosts", "--uts=private", "--hostname=no-such-name")
    assert inside(engine, "run", "--wait", "--", "id", "-un").stdout == "nobody\n"
    script = 'touch /var/tmp/started; [ "$(uname -n)" = second ] || sleep 600; echo finished'
    inside(engine, "run", "--", "sh", "-c", script)
    until(
        lambda: (
            not engine.run("exec", NAME, "test", "-e", "/var/tmp/started", status=None).returncode
        )
    )
    stop_and_remove(engine)

    start(engine, "--network=host", "--uts=private", "--hostname=second")
    inside(engine, "wait", 2, "--timeout", 150)
    assert engine.run("exec", NAME, "cat", "/var/lib/glidepool/task-2/0.out").stdout == "finished\n"
    assert len(attempts(engine, 1)) == 1
    inside(engine, "doctor")
