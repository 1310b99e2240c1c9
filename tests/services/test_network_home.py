"""A pool whose folder is on a network file system. A FUSE mount is the one kind that we can make."""

import shutil
import signal
import subprocess

import psutil
import pytest

from glidepool.pool.ledger import working_copy

from support import until
from support.lab import GLIDEPOOL, Lab, site


@pytest.fixture
def services():
    """None is needed."""


@pytest.fixture
def lab(htcondor, tmp_path, monkeypatch):
    lab = Lab(home="home/pool")
    mount = lab.root / "home"
    mount.mkdir()
    with subprocess.Popen(["bindfs", "-f", tmp_path, mount]) as server:
        try:
            until(mount.is_mount)
            lab.enter(monkeypatch)
            lab.configure(site())
            yield lab
        finally:
            try:
                lab.close()
            finally:
                server.terminate()
    shutil.rmtree(lab.root)


def databases(lab):
    """The ledger's files that the factory has open."""
    opened = psutil.Process(lab.factory_pid()).open_files()
    return {file.path for file in opened if "ledger.db" in file.path}


def tasks(lab):
    return [summary.task for summary in lab.pool.past().tasks]


def test_a_plain_up_works_on_a_local_ledger_and_never_on_an_empty_one(lab):
    lab.cli("up")
    assert lab.run("echo fine") == ["fine"]
    lab.cli("site", "pause", "here")  # Only the ledger knows of this.
    copy = working_copy.find(lab.home.ledger)
    assert databases(lab) == {f"{copy}{suffix}" for suffix in ("", "-wal", "-shm")}
    assert not [*lab.home.path.rglob("*-wal"), *lab.home.path.rglob("*-shm")]
    assert str(copy) in " ".join(diagnosis.text for diagnosis in lab.pool.doctor())
    lab.cli("backup", "pool.tgz")

    # A cleaner of /var/tmp comes by.
    shutil.rmtree(copy.parent)
    until(lambda: "wrote it out again" in lab.home.factory_log.read_text())
    lab.cli("backup", "again.tgz")

    # And after a crash.
    lab.stop_factory(signal.SIGKILL)
    away = copy.parent.rename(f"{copy.parent}.away")
    assert f"{copy}, which was deleted" in lab.cli("up", status=1).stderr
    assert ("ledger", "failed") in [(each.topic, each.verdict) for each in lab.pool.doctor()]
    away.rename(copy.parent)

    lab.cli("down")
    assert not (copy.parent.exists() or lab.home.ledger.is_symlink())
    assert (tasks(lab), len(lab.rows("pauses"))) == ([1], 1)

    lab.home.ledger.unlink()
    assert "not on this machine" in lab.cli("up", status=1).stderr
    lab.configure(f'[pool]\nledger = "{lab.root}/new.db"', site())
    assert "not on this machine" in lab.cli("up", status=1).stderr

    shutil.rmtree(lab.home.path)
    lab.cli("restore", "pool.tgz")
    lab.launched.append(subprocess.Popen([GLIDEPOOL, "factory"]))
    until(lab.factory_pid)
    assert str(working_copy.find(lab.home.ledger)) in databases(lab)
    assert (tasks(lab), len(lab.rows("pauses"))) == ([1], 1)


def test_doctor_and_status_tell_what_is_in_use_from_what_waits_for_a_restart(lab):
    lab.configure('[pool]\nlisten = "0.0.0.0"', site())
    doubt = "address under [pool] is not set"
    assert doubt in " ".join(lab.cli("up").stderr.split())
    assert doubt in " ".join(each.text for each in lab.pool.doctor())

    lab.configure('[pool]\naddress = "127.0.0.3"\nlisten = "127.0.0.1"', site())
    found = {each.topic: each for each in lab.pool.doctor()}
    assert found["ports"].text.endswith("on 0.0.0.0 answer; workers call 127.0.0.1")
    restart = "Run: glidepool down, then glidepool up"
    assert (found["settings"].verdict, found["settings"].next) == ("warning", restart)
    until(lambda: restart in " ".join(lab.cli("status").stdout.split()))
    assert "Mend" not in lab.cli("status").stdout
