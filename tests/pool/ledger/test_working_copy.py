"""A ledger on a network file system, which here is only an entry in the table of mounts."""

import fcntl
import os
import shutil
import socket
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy.exc import OperationalError

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import copying, database, keeper, working_copy
from glidepool.pool.ledger.store import Ledger

from support import until


@pytest.fixture
def mounts(tmp_path, monkeypatch):
    table = []

    def listed(all):
        return [SimpleNamespace(mountpoint=str(point), fstype=kind) for point, kind in table]

    monkeypatch.setattr(psutil, "disk_partitions", listed)
    table.append(("/", "ext4"))
    return table


@pytest.fixture
def file(mounts, tmp_path, monkeypatch):
    """A ledger as 0.1.0 left it. Only its write-ahead log says that the site `a` is paused."""
    (tmp_path / "local").mkdir()
    monkeypatch.setattr(working_copy, "LOCAL_FOLDERS", (tmp_path / "home", tmp_path / "local"))
    file = tmp_path / "home/ledger.db"
    with closing(Ledger(tmp_path / "open/ledger.db")) as ledger:
        ledger.set_pause("a", "")
        shutil.copytree(tmp_path / "open", file.parent)
    mounts.append((file.parent, "nfs4"))
    return file


def paused(file):
    with closing(Ledger(file)) as ledger:
        return sorted(ledger.pauses)


def has_log(file):
    return file.read_bytes()[18] == 2


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["autofs", "nfs4"], True),
        (["lustre", "xfs"], False),
        (["fuse.glusterfs"], True),
        (["fuse.fuse-overlayfs"], False),
    ],
)
def test_the_last_mount_under_the_real_path_decides(mounts, tmp_path, kinds, expected):
    mounts += [(tmp_path / "home", kind) for kind in kinds]
    (tmp_path / "link").symlink_to("home")
    assert database.is_on_network(tmp_path / "link/ledger.db") is expected
    assert not database.is_on_network(tmp_path / "homely/ledger.db")


def test_what_is_written_to_the_copy_comes_back_each_time(file, tmp_path):
    for site in "bc":
        working_copy.take(file)
        copy = working_copy.find(file)
        working_copy.take(file)  # as after a crash
        assert copy == working_copy.find(file)
        assert copy.is_relative_to(tmp_path / "local")
        # Its last write is still in the log when it is put back.
        with closing(Ledger(file)) as ledger:
            ledger.set_pause(site, "")
            assert has_log(copy)
            working_copy.put_back(file)
    assert paused(file) == ["a", "b", "c"]
    assert not has_log(file)
    assert [*file.parent.iterdir(), *(tmp_path / "local").iterdir()] == [file]


def test_a_copy_that_is_gone_is_missed_and_the_ledger_before_it_is_kept(file, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "login-2")
    working_copy.take(file)
    assert not working_copy.loss(file)
    shutil.rmtree(working_copy.find(file).parent)
    working_copy.put_back(file)
    assert f"which was deleted. {file}.moved has it as of" in working_copy.loss(file)
    monkeypatch.setattr(socket, "gethostname", lambda: "login")
    assert "not on this machine" in working_copy.loss(file)
    file.with_name("ledger.db.moved").replace(file)
    assert paused(file) == ["a"]


def test_a_copying_that_fails_loses_nothing_and_leaves_nothing(file, tmp_path, monkeypatch):
    def on_a_full_disk(source, target):
        target.write_text("half")
        raise GlidepoolError("the disk is full")

    for step in (working_copy.take, working_copy.put_back):
        before = {*tmp_path.rglob("*")}
        with monkeypatch.context() as patch, pytest.raises(GlidepoolError, match="full"):
            patch.setattr(copying, "copy", on_a_full_disk)
            step(file)
        assert {*tmp_path.rglob("*")} <= before
        step(file)
        assert paused(file) == ["a"]


def test_the_operators_own_link_to_a_local_disk_is_left_alone(file, tmp_path):
    own = tmp_path / "open/ledger.db"
    file.unlink()
    file.symlink_to(own)
    working_copy.take(file)
    working_copy.put_back(file)
    assert (file.readlink(), paused(own)) == (own, ["a"])


def test_with_no_local_folder_the_operator_must_name_a_place(file, mounts, tmp_path):
    mounts.append((tmp_path / "local", "nfs"))
    with pytest.raises(GlidepoolError, match=r"no local folder.*pool\.ledger"):
        working_copy.take(file)


def test_starting_afresh_keeps_each_ledger_that_was_saved(file):
    for site in "bc":
        working_copy.take(file)
        shutil.rmtree(working_copy.find(file).parent)
        file.unlink()
        file.touch()
        with closing(Ledger(file)) as ledger:
            ledger.set_pause(site, "")
    working_copy.take(file)
    working_copy.put_back(file)
    assert [paused(f"{file}{end}") for end in (".moved.1", ".moved.2", "")] == [["a"], ["b"], ["c"]]


@contextmanager
def kept(file):
    """The ledger as a factory has it. Its keeper looks only when it must, or is told to."""
    working_copy.take(file)
    with closing(Ledger(file.resolve())) as ledger, pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeper, "LOOK_EVERY", 3600)
        its_keeper = keeper.Keeper(ledger.engine, file, file.parent)
        with its_keeper:
            yield ledger, its_keeper
    working_copy.put_back(file)


def paused_for_a_reader(file):
    copy = file.with_name("read.db")
    copy.unlink(missing_ok=True)
    copying.copy(file, copy)
    return paused(copy)


@pytest.mark.parametrize(
    ("is_on_network", "gone"),
    [
        *((True, name) for name in ("folder", "link", "ledger.db")),
        *((False, name) for name in ("ledger.db", "ledger.db-wal", "ledger.db-shm", "ledger.db*")),
    ],
)
def test_a_ledger_that_is_deleted_in_use_is_written_out_again(file, mounts, is_on_network, gone):
    if not is_on_network:
        mounts.pop()
    with kept(file) as (ledger, its_keeper):
        folder = file.resolve().parent

        def delete():
            if gone == "folder":
                shutil.rmtree(folder)
                return
            for each in [file] if gone == "link" else list(folder.glob(gone)):
                each.unlink()

        for before, after in ("bc", "de"):
            delete()
            ledger.set_pause(before, "")
            its_keeper.tend()
            ledger.set_pause(after, "")
            assert (its_keeper.problem, paused_for_a_reader(file)) == ("", sorted(ledger.pauses))
        delete()  # just before the factory stops
        ledger.set_pause("f", "")
    assert paused(file) == list("abcdef")
    assert {each.name for each in file.parent.iterdir()} == {"ledger.db", "read.db"}


def test_no_write_is_lost_while_the_ledger_is_written_out(file):
    stop = threading.Event()
    with kept(file) as (ledger, its_keeper):

        def write(name):
            while not stop.wait(0.001):
                with suppress(OperationalError):  # a write may be refused, but not forgotten
                    ledger.set_pause(f"{name}{len(ledger.pauses)}", "")

        writers = [threading.Thread(target=write, args=name) for name in "xy"]
        for writer in writers:
            writer.start()
        try:
            for _ in range(10):
                count = len(ledger.pauses)
                shutil.rmtree(file.resolve().parent)
                its_keeper.tend()
                until(lambda count=count: len(ledger.pauses) > count + 2)
        finally:
            stop.set()
            for writer in writers:
                writer.join()
    assert paused(file) == sorted(ledger.pauses)


def test_a_file_that_is_put_in_the_ledgers_place_is_not_used_but_is_kept(file, mounts):
    mounts.pop()
    with kept(file) as (ledger, _):
        file.unlink()
        file.write_text("the operator's")
        ledger.engine.dispose()  # so that the next write opens the file by its name
        ledger.set_pause("b", "")
    assert paused(file) == ["a", "b"]
    assert file.with_name("ledger.db.1").read_text() == "the operator's"


def test_a_copy_that_cannot_be_made_again_is_reported_and_saved(file):
    with kept(file) as (ledger, its_keeper):
        ledger.set_pause("b", "")
        folder = file.resolve().parent
        shutil.rmtree(folder)
        folder.touch()
        its_keeper.tend()
        assert "cannot be written out again" in its_keeper.problem
        ledger.engine.dispose()
        with pytest.raises(OperationalError, match="deleted"):
            ledger.set_pause("c", "")
    assert paused(working_copy.saved(file)) == ["a", "b"]


def test_a_copy_is_saved_as_it_changes_and_is_locked_against_ageing(file, monkeypatch):
    monkeypatch.setattr(keeper, "SAVE_EVERY", 0)
    monkeypatch.setattr(keeper, "SAVING_SHARE", float("inf"))
    with kept(file) as (ledger, its_keeper):
        for site in "bc":
            ledger.set_pause(site, "")
            its_keeper.tend()
            assert paused_for_a_reader(working_copy.saved(file)) == sorted(ledger.pauses)
            folder = os.open(file.resolve().parent, os.O_RDONLY)
            with pytest.raises(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.close(folder)
            shutil.rmtree(file.resolve().parent)
