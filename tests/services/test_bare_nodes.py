"""Whole pilots on nodes that have an old C library, and no Python that could run them."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from glidepool.pilot import own_python
from glidepool.pool.condor.runtime import python

from support import until
from support.lab import site, write
from support.services.remote_inputs import https_store, run_with_remote_inputs
from support.services.trees import NEW_PYTHON, tree


@pytest.fixture(autouse=True)
def services():
    """These tests need none."""


@pytest.fixture
def pool_name(tmp_path):
    """A name for this machine. The mounts are the test run's own."""
    hosts = tmp_path / "hosts"
    hosts.write_text(Path("/etc/hosts").read_text() + "\n127.0.0.1 pool.test\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    yield "pool.test"
    subprocess.run(["umount", "/etc/hosts"], check=True)


def start(lab, node):
    """A pilot that has enrolled."""
    launcher = lab.root / "pilot.sh"
    launcher.write_text(lab.cli("pilot-script", "here").stdout)
    pilot = lab.launch(launcher, prefix=node.enter)
    until(lambda: pilot.poll() is not None or lab.rows(state="running"))
    assert pilot.poll() is None, launcher.with_suffix(".out").read_text()
    return pilot


@pytest.mark.parametrize(
    ("glibc", "fetcher"), [("2.28", "python"), ("2.34", "python"), ("2.28", "curl")]
)
def test_a_job_reads_an_https_input_and_a_dataset_in_a_sandbox(pool_name, lab, glibc, fetcher):
    hosts = [pool_name, "store.test"]
    node = tree(lab.root / "node", glibc, [lab.scratch], hosts=hosts, **{fetcher: True})
    with https_store(lab.public / "store", "store.test") as store:
        node.trust(store.ca_file)
        lab.up(f'[pool]\naddress = "{pool_name}"\n', site(max_cores=0))
        pilot = start(lab, node)
        script = f"""
            [ $$ -lt 9 ] && echo isolated
            ls {lab.scratch}/*/python-* 2>/dev/null
            glidepool-step getent passwd nobody
        """
        printed = run_with_remote_inputs(lab, store, script)
    assert printed.splitlines() == ["isolated", "nobody:x:65534:65534::/home/nobody:/bin/sh"]
    assert lab.rows()[0]["no_sandbox"] == ""
    lab.pool.down()
    assert pilot.wait(60) == 0
    assert not list(lab.scratch.iterdir())


def test_a_job_sees_the_same_with_the_pools_python_as_with_the_nodes(lab):
    lab.up(
        site("nodes", cores=1, max_cores=1),
        site("pools", cores=1, max_cores=1, python="/no/python"),
    )
    # A shell on the way to the job would drop or change each of these.
    for_shells = "a.b=1 IFS=x PWD=/given OPTIND=9 'BASH_FUNC_f%%=() { :; }' PATH=/none"
    # And these must not act on our Python.
    odd = f'environment = "{for_shells} PYTHONHOME=/nowhere PYTHONIOENCODING=nonsense"'

    def variables(name):
        file = lab.work / "env.sub"
        file.write_text(
            "executable = /usr/bin/env\ntransfer_executable = false\n"
            f'output = out.$(Cluster).0\n{odd}\nrequirements = GlidepoolSite == "{name}"\nqueue\n'
        )
        (printed,) = lab.outputs(lab.pool.submit(file).task)
        lines = [line for line in printed.splitlines() if not line.startswith("_CONDOR_ANCESTOR")]
        return dict(line.split("=", 1) for line in lines)

    usual, ours = variables("nodes"), variables("pools")
    assert ours.keys() == usual.keys()
    assert [ours[name] for name in ("a.b", "IFS", "PWD", "OPTIND")] == ["1", "x", "/given", "9"]

    task = lab.submit(
        "LD_PRELOAD=libm.so.6 glidepool-step sh -c 'echo $LD_PRELOAD $GLIDEPOOL_PRELOAD'\n"
        + lab.gated_script(),
        more='requirements = GlidepoolSite == "pools"',
    )
    lab.started()
    assert list(lab.scratch.glob("*/python-*"))
    commands = [row["command"] for row in lab.pool.inspect(f"{task}.0")["processes"]]
    assert commands
    assert not any("wrapper" in command or "loader" in command for command in commands)
    lab.release()
    assert lab.outputs(task) == ["libm.so.6"]


def test_a_pilot_that_is_killed_leaves_no_python(lab):
    lab.up(site(max_cores=0))
    pilot = start(lab, tree(lab.root / "node", "2.34", [lab.scratch, lab.public], curl=True))
    lab.submit(lab.gated_script())
    lab.started()
    assert list(lab.scratch.glob("*/python-*"))
    pilot.kill()
    until(lambda: not list(lab.scratch.iterdir()), 60)


def test_the_time_that_fetching_took_is_taken_from_the_walltime(lab):
    lab.up(site(max_cores=0, walltime="3 h"))
    node = tree(lab.root / "node", "2.34", [lab.scratch], curl=True)
    began = int(time.time()) - 3600
    (node.root / "usr/bin/date").unlink()
    write(node.root, {"usr/bin/date": f"#!/bin/sh\necho {began}\n"})
    start(lab, node)
    assert began + 2 * 3600 < lab.rows()[0]["deadline"] <= began + 3 * 3600


# What the pilot needs, and the standard library imports or opens only when it comes to it.
LATE_NEEDS = """
import bz2, ctypes, gzip, hashlib, lzma, os, pwd, socket, ssl, tarfile, threading, time
import urllib.request
ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
time.strptime("2001", "%Y")
exits = threading.Thread(target=lambda: ctypes.CDLL(None).pthread_exit(0), daemon=True)
exits.start()
while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.01)
print(socket.getaddrinfo("a.test", 1)[0][4][0], pwd.getpwuid(0).pw_name)
print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line})
"""


@pytest.mark.parametrize(
    "interpreter",
    [sys.executable, "/usr/bin/python3", NEW_PYTHON / "bin/python3"],
    ids=["ours", "the distribution's", "conda's"],
)
def test_each_kind_of_python_runs_on_an_old_node_with_none_of_its_libraries(tmp_path, interpreter):
    node = tree(tmp_path / "node", "2.28", hosts=["a.test"])
    for name, content in python.build(Path(interpreter)).items():
        file = node.root / "opt" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o755)
    command = [*node.enter, f"/opt/{own_python.SCRIPT}", "-c", LATE_NEEDS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    found, libraries = done.stdout.splitlines()
    assert found == "127.0.0.1 root"
    assert all(library.startswith("/opt/") for library in libraries.split())
