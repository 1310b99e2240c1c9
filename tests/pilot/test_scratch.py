"""Where a pilot makes its folder, given a real disk and a real tmpfs."""

import tempfile
from pathlib import Path

import pytest

from glidepool.pilot import scratch
from glidepool.pilot.endings import Ended


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def memory(monkeypatch):
    """A node whose only usual place, $TMPDIR, is in memory."""
    monkeypatch.setattr(scratch, "PLACES", [name for name in scratch.PLACES if name[0] == "$"])
    for name in scratch.PLACES:
        monkeypatch.delenv(name[1:], raising=False)
    # Some machines let no program run from /dev/shm.
    monkeypatch.setattr("os.ST_NOEXEC", 0)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def test_a_disk_goes_before_memory_unless_the_site_names_that(disk, memory, monkeypatch):
    assert scratch._choose(None, 1) == memory
    monkeypatch.setenv("OSG_WN_TMP", str(disk))
    assert scratch._choose(None, 1) == disk
    assert scratch._choose("$TMPDIR", 1) == memory
    monkeypatch.setenv("OSG_WN_TMP", str(disk / "missing"))
    assert scratch._choose(None, 1) == memory


def test_the_working_folder_is_taken_only_if_it_is_the_pilots_own(disk, memory, monkeypatch):
    monkeypatch.chdir(disk)
    assert scratch._choose(None, 1) == memory
    (disk / "pilot.sh").touch()
    assert scratch._choose(None, 1) == disk
    monkeypatch.setenv("HOME", str(disk.parent))
    assert scratch._choose(None, 1) == memory


def test_a_path_at_which_the_loader_would_split_is_refused(disk):
    (disk / "a:b").mkdir()
    with pytest.raises(Ended, match="sign in its name"):
        scratch._choose(str(disk / "a:b"), 1)
