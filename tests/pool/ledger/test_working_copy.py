"""A ledger on a network file system, which here is only an entry in the table of mounts."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import copying, database, working_copy
from glidepool.pool.ledger.store import Ledger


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


def test_a_copy_that_is_gone_is_missed_and_the_ledger_before_it_is_kept(file):
    working_copy.take(file)
    assert not working_copy.loss(file)
    shutil.rmtree(working_copy.find(file).parent)
    working_copy.put_back(file)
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
