"""A real pool for one test, and the means to look into it."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from glidepool.factory import supervisor
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import OpenPool
from glidepool.frontend.api import Pool
from glidepool.pool import files
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown

from support import until

GLIDEPOOL = str(Path(sys.executable).with_name("glidepool"))
PILOT_PYTHON = os.environ.get("GLIDEPOOL_TEST_PILOT_PYTHON")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


def site(name="here", **keys):
    """A site's table, small and quick unless `keys` say otherwise."""
    keys = {
        "kind": "local",
        "cores": 2,
        "memory_per_core": "512 MB",
        "max_cores": 4,
        "python": PILOT_PYTHON,
    } | keys
    if keys["kind"] not in ("local", "gated"):
        keys.setdefault("poll_every", "1 s")
    return f"[sites.{name}]\n" + "".join(
        f"{k} = {toml(v)}\n" for k, v in keys.items() if v is not None
    )


shared_pool = pytest.mark.shared_pool
"""For a test that needs only a running pool with some settings. See the fixture `lab`."""


def check(name, run, **keys):
    return "[[checks]]\n" + "".join(
        f"{k} = {toml(v)}\n" for k, v in {"name": name, "run": run, **keys}.items()
    )


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Lab:
    def __init__(self, home="pool"):
        self.root = root = Path(tempfile.mkdtemp(prefix="gpt"))
        root.chmod(0o755)
        self._is_closed = False
        self.scratch = root / "scratch"
        self.scratch.mkdir()
        self.scratch.chmod(0o1777)  # root's pilots run as nobody
        self.pool = Pool(root / home)
        self.home, self.tools = self.pool.home, Tools(self.pool.home)
        self.launched = []
        self._tests = 0

    def enter(self, monkeypatch):
        """Give the test new folders to work in, and point its commands at this pool."""
        suffix = self._tests or ""
        self._tests += 1
        self._files = 0
        self.work, self.public = self.root / f"work{suffix}", self.root / f"public{suffix}"
        self.work.mkdir()
        self.public.mkdir()
        self.public.chmod(0o1777)
        monkeypatch.setenv("GLIDEPOOL_HOME", str(self.home.path))
        monkeypatch.setenv("TMPDIR", str(self.scratch))
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
        monkeypatch.setenv("PATH", f"{self.root}/bin:{os.environ['PATH']}")
        monkeypatch.chdir(self.work)

    def clear(self):
        """Leave a shared pool as the next test expects it."""
        self._end_launched()
        if self.tools.run("condor_rm", "-all", check=False).returncode == 0:
            until(lambda: not self.tools.run("condor_q", "-af", "ClusterId").stdout)
        for dataset in self.pool.data.all():
            self.pool.data.forget(dataset["name"])

    def next_tasks(self, count):
        """The numbers that the next tasks will get."""
        numbers = re.findall(rb"NextClusterNum (\d+)", self.home.queue_log.read_bytes())
        first = int(numbers[-1]) if numbers else 1
        return range(first, first + count)

    def configure(self, *tables):
        self.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write(self.home.settings, "\n".join(tables))

    def up(self, *tables):
        if tables:
            self.configure(*tables)
        self.pool.up()

    def cli(self, *words, status=0):
        done = subprocess.run(
            [GLIDEPOOL, *map(str, words)], capture_output=True, text=True, timeout=240
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *words, status=0):
        return json.loads(self.cli(*words, "--json", status=status).stdout)

    def submit_file(self, script="true", count=1, more=""):
        """A submit file whose jobs run a shell script. Each has its number in $1, and its output in out.TASK.N."""
        self._files += 1
        program = self.work / f"job{self._files}.sh"
        program.write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n")
        program.chmod(0o755)
        file = program.with_suffix(".sub")
        file.write_text(
            f"executable = {program.name}\narguments = $(Process)\noutput = out.$(Cluster).$(Process)\n"
            f"error = err.$(Cluster).$(Process)\n{textwrap.dedent(more)}\nqueue {count}\n"
        )
        return file

    def submit(self, script="true", count=1, more=""):
        return self.pool.submit(self.submit_file(script, count, more), force=True).task

    def run(self, script="true", count=1, more=""):
        """Run jobs that must succeed, and return their outputs."""
        return self.outputs(self.submit(script, count, more))

    def outputs(self, task, timeout=200):
        outcome = self.pool.wait(task, timeout=timeout)
        assert outcome.ok, outcome
        return [(self.work / f"out.{job.id}").read_text().strip() for job in outcome.jobs]

    def gated_script(self, name="go"):
        """Shell for a job that shows that it runs, and then runs until `release`."""
        gate = self.public / name
        return f"mktemp {gate}.$1.XXXXXX > /dev/null; until [ -e {gate} ]; do sleep 0.2; done"

    def started(self, count=1, name="go"):
        until(lambda: len(list(self.public.glob(f"{name}.*"))) >= count)

    def release(self, name="go"):
        (self.public / name).touch()

    def states(self, *targets):
        return [job.state for job in self.pool.queue(*targets)]

    def attention(self):
        """What `status` says needs it, on one line."""
        return " ".join(self.cli("status").stdout.partition("Needs attention")[2].split())

    def site_status(self, name="here"):
        return next(site for site in self.pool.status()["sites"] if site["name"] == name)

    def failure(self, name="here"):
        return until(lambda: self.site_status(name)["failures"])[0]

    def bans(self):
        return {node["name"]: node for node in self.pool.nodes() if node["banned"]}

    def reasons(self, task):
        return self.pool.reasons(task)

    def rows(self, table="pilots", **where):
        with closing(sqlite3.connect(f"file:{self.home.ledger}?mode=ro", uri=True)) as ledger:
            ledger.row_factory = sqlite3.Row
            rows = map(dict, ledger.execute(f"select * from {table} order by rowid"))
            return [row for row in rows if where.items() <= row.items()]

    def slot(self):
        query = ("condor_status", "-constraint", "PartitionableSlot", "-json")
        return until(lambda: json.loads(self.tools.run(*query).stdout or "[]"))[0]

    def cycles(self, count=3):
        """Let the factory observe and plan this many times."""
        for _ in range(count):
            seen = self.pool.status()["observed"]
            client.ask(self.home, OpenPool())
            until(lambda: self.pool.status()["observed"] > seen)  # noqa: B023

    def stop_factory(self, how=signal.SIGTERM):
        """For good: its supervisor goes first."""
        factory = psutil.Process(self.pool.status()["pid"])
        supervisor.stop(self.home)
        factory.send_signal(how)
        until(lambda: not daemons.alive(factory) and not files.is_locked(self.home.factory_lock))

    def factory_pid(self):
        with suppress(FactoryDown):
            return self.pool.status()["pid"]
        return None

    def kill_factory(self, how=signal.SIGKILL):
        """And wait until it is back by itself."""
        dead = self.factory_pid()
        psutil.Process(dead).send_signal(how)
        until(lambda: self.factory_pid() not in (dead, None), 60)

    def set_clock(self, monkeypatch, seconds):
        """Move the factory's view of the machine's clock. Call it first before the factory starts."""
        self.home.make()
        files.write(self.home.path / "offset", str(seconds))
        support = Path(__file__).parent
        monkeypatch.setenv("PYTHONPATH", f"{support / 'set_clock'}:{support}")

    def queued_at(self, name="here"):
        """The launchers that wait at a gated site."""
        states = (self.home.sites / name).glob("*.state")
        return sorted(state.with_suffix(".sh") for state in states if state.read_text() == "queued")

    def stand_in(self, name, script):
        """Put a script in the place of a site's command. The real one, if there is one, is $REAL."""
        (self.root / "bin").mkdir(exist_ok=True)
        real = shutil.which(name, path=os.defpath)
        files.write(
            self.root / "bin" / name, f"#!/bin/sh\nREAL={real}\n{textwrap.dedent(script)}\n", 0o755
        )

    def launch(self, launcher, text=None, env=None, prefix=()):
        """Run a launcher as a site would."""
        with launcher.with_suffix(".out").open("w") as output:
            process = subprocess.Popen(
                [*prefix, "/bin/sh"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd="/",
                env={"PATH": os.environ["PATH"], "TMPDIR": str(self.scratch)} | (env or {}),
            )
        with process.stdin:
            process.stdin.write((text or launcher.read_text()).encode())
        self.launched.append(process)
        return process

    def web(self):
        """Start the dashboard, and return its login link."""
        command = [GLIDEPOOL, "web", "--folder", self.root / "web"]
        self.launched.append(
            process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        )
        with process.stdout:
            return process.stdout.readline().strip()

    def processes(self):
        """Those that this test's pool started, known by the folder that their environment names."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                named = any(
                    value.startswith(f"{self.root}/") for value in process.environ().values()
                )
                if named and process.pid != os.getpid() and daemons.alive(process):
                    found.append(process)
        return found

    def daemon(self, name):
        """The pool's own collector, schedd or master, if it runs."""
        master = daemons.master(self.home)
        for process in [master, *master.children()] if master else ():
            with suppress(psutil.Error):
                if any(word.endswith(f"/condor_{name}") for word in process.cmdline()):
                    return process
        return None

    def processes_of(self, tag):
        """One pilot's, and its jobs'."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("GLIDEPOOL_PILOT") == tag:
                    found += [process, *process.children(recursive=True)]
                    found += (
                        [process.parent()]
                        if any("condor_startd" in word for word in process.cmdline())
                        else []
                    )
        return list(dict.fromkeys(found))

    def leftovers(self):
        return [*self.processes(), *self.scratch.iterdir()]

    def _end_launched(self):
        while self.launched:
            process = self.launched.pop()
            process.terminate()
            process.wait(60)

    def close(self):
        if self._is_closed:  # A test has closed it, so as to unmount its folder.
            shutil.rmtree(self.root, ignore_errors=True)
            return
        self._is_closed = True
        try:
            self._end_launched()
            for state in self.home.sites.glob("*/*.state"):
                state.write_text("ended")
            self.pool.down(now=True)
            until(lambda: not self.leftovers(), 20)
        finally:
            print(
                files.tail(self.home.factory_log, 8000),
                files.tail(self.home.factory_output),
                self.leftovers(),
            )
            kill(self.processes())
            shutil.rmtree(self.root, ignore_errors=True)


def tree(folder):
    """The text of each file below a folder, by its name from there."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): path.read_text(errors="surrogateescape") for path in files
    }


def write(folder, texts):
    """Make files. Those that begin with #! are programs."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
