"""The image of deploy/Containerfile, run by podman."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from glidepool.pool.home import Home

from support import until
from support.lab import site
from support.services import daemon
from support.services.firewall import firewalled_node
from support.services.podman import podman

NAME = "glidepool"
HOME = Home("/var/lib/glidepool")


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
    command = ("exec", f"--workdir={HOME.path}", NAME, "glidepool", *words)
    return engine.run(*command, status=status)


def succeeds(engine, *command):
    return engine.run("exec", NAME, *command, status=None).returncode == 0


def start(engine, *options, settings=None):
    engine.create(NAME, "--init", f"--volume=glidepool:{HOME.path}", *options)
    if settings:
        engine.run("cp", settings, f"{NAME}:{HOME.settings}")
    engine.run("start", NAME)
    until(
        lambda: not succeeds(engine, "true") or succeeds(engine, "test", "-S", HOME.factory_socket)
    )
    inside(engine, "status")


def stop_and_remove(engine):
    engine.run("stop", "--time=150", NAME)
    assert engine.run("inspect", "--format={{.State.ExitCode}}", NAME).stdout == "0\n"
    assert engine.run("logs", NAME).stderr.endswith("stopped\n")
    engine.run("rm", NAME)
    volume = engine.run("volume", "inspect", "--format={{.Mountpoint}}", "glidepool").stdout.strip()
    for name in ("MasterLog", "CollectorLog", "SchedLog"):
        log = Path(volume, "condor/log", name).read_text()
        assert log.endswith("EXITING WITH STATUS 0\n"), log[-1000:]


def output(engine, task):
    inside(engine, "wait", task, "--timeout", 150)
    return engine.run("exec", NAME, "cat", f"{HOME.path}/task-{task}/0.out").stdout


def attempts(engine, task):
    (job,) = json.loads(inside(engine, "history", task, "--json").stdout)
    return job["attempts"]


def test_a_second_container_carries_on_with_the_firsts_volume(engine):
    start(engine, "--network=host", "--no-hosts", "--uts=private", "--hostname=no-such-name")
    assert inside(engine, "run", "--wait", "--", "id", "-un").stdout == "nobody\n"
    script = 'touch /var/tmp/started; [ "$(uname -n)" = second ] || sleep 600; echo finished'
    inside(engine, "run", "--", "sh", "-c", script)
    until(lambda: succeeds(engine, "test", "-e", "/var/tmp/started"))
    stop_and_remove(engine)

    start(engine, "--network=host", "--uts=private", "--hostname=second")
    assert output(engine, 2) == "finished\n"
    assert len(attempts(engine, 1)) == 1
    inside(engine, "doctor")


def test_a_job_behind_published_ports_outlives_the_container(engine, tmp_path):
    ports = {"port": 9618, "gateway_port": 9620, "payload_port": 9621}
    published = [f"--publish={port}:{port}" for port in ports.values()]
    with firewalled_node(ports.values()) as node, TemporaryDirectory() as folder:
        public = Path(folder)
        public.chmod(0o1777)
        settings = tmp_path / "glidepool.toml"
        settings.write_text(
            f'[pool]\naddress = "{node.pool_address}"\nlisten = "0.0.0.0"\n'
            + "".join(f"{key} = {port}\n" for key, port in ports.items())
            + site(max_cores=0)
        )
        start(engine, *published, settings=settings)
        launcher = tmp_path / "pilot.sh"
        launcher.write_text(inside(engine, "pilot-script", "here").stdout)
        environment = {"PATH": os.defpath, "TMPDIR": folder}
        with daemon([*node.enter, "sh", launcher], tmp_path / "pilot.out", env=environment):
            script = f"touch {public}/started; until [ -e {public}/go ]; do sleep 0.2; done"
            inside(engine, "run", "--", "sh", "-c", f"{script}; echo finished")
            until((public / "started").exists)
            stop_and_remove(engine)

            start(engine, *published)
            (public / "go").touch()
            assert output(engine, 1) == "finished\n"
            assert len(attempts(engine, 1)) == 1
