"""The cache, bundles, and what a node publishes of its software."""

import io
import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from glidepool.pilot import data_bundles, node_software
from glidepool.pilot.data_cache import PIN, Cache


def key(number):
    return f"{number:064x}"


def add(cache, number, size, holder="job"):
    return cache.add(key(number), size, holder, lambda path: path.write_bytes(bytes(size)))


def size_of(number):
    return 10 + 3 * number


@pytest.mark.parametrize("eviction", ["lru", "fifo", "random"])
@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_the_quota_and_the_pins_hold(tmp_path, eviction, seed):
    draw = random.Random(seed)
    quota = 100
    now = 0
    pin_ends = {}  # by the entry's number and the holder

    def clock():
        return now

    def pinned():
        return {number for (number, _), until in pin_ends.items() if until > now}

    caches = [Cache(tmp_path, quota, eviction, clock) for _ in range(2)]
    for _ in range(250):
        cache = draw.choice(caches)
        number = draw.randrange(12)
        holder = draw.choice("abc")
        action = draw.random()
        if action < 0.6:
            fits = sum(map(size_of, pinned() | {number})) <= quota
            found = cache.use(key(number), holder) or add(cache, number, size_of(number), holder)
            assert bool(found) == fits
            if found:
                pin_ends[number, holder] = now + PIN
        elif action < 0.8:
            cache.renew([], ended=[holder])
            pin_ends = {(n, who): until for (n, who), until in pin_ends.items() if who != holder}
        else:
            now += draw.choice([1, PIN / 2, PIN])
        assert sum(path.stat().st_size for path in tmp_path.glob("0*")) <= quota
        assert all((tmp_path / key(number)).exists() for number in pinned())


@pytest.mark.parametrize(("eviction", "kept"), [("lru", 0), ("fifo", 1)])
def test_the_eviction_policy_chooses_which_entry_goes(tmp_path, eviction, kept):
    clock = iter(range(0, 10**9, 2 * PIN))
    cache = Cache(tmp_path, 20, eviction, lambda: next(clock))
    assert add(cache, 0, 10)
    assert add(cache, 1, 10)
    assert cache.use(key(0), "job")
    assert add(cache, 2, 10)
    assert sorted(path.name for path in tmp_path.glob("0*")) == [key(kept), key(2)]


def test_of_pilots_that_want_the_same_entry_at_once_one_fetches(tmp_path):
    def had_to_fetch(holder):
        cache = Cache(tmp_path, 100, "lru")
        with cache.filling(key(1)):
            if cache.use(key(1), holder):
                return False
            return add(cache, 1, 60, holder) is not None

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(had_to_fetch, "abcdefgh")).count(True) == 1


def test_a_failed_fetch_leaves_no_file_and_gives_its_room_back(tmp_path):
    def write_half(path):
        path.write_text("half")
        raise ConnectionError

    cache = Cache(tmp_path, 100, "lru")
    assert add(cache, 1, 60)
    with pytest.raises(ConnectionError):
        cache.add(key(2), 40, "job", write_half)
    assert add(cache, 3, 40)
    assert sorted(path.name for path in tmp_path.glob("0*")) == [key(1), key(3)]


def test_a_bundle_writes_nothing_outside_its_folder(tmp_path):
    def unpack(folder, *members):
        with tarfile.open(tmp_path / "bundle", "w") as archive:
            for name, link in members:
                member = tarfile.TarInfo(name)
                member.type = tarfile.SYMTYPE if link else tarfile.REGTYPE
                member.linkname = link
                member.mode = 0o4755
                archive.addfile(member, io.BytesIO())
        data_bundles.unpack(tmp_path / "bundle", tmp_path / folder)

    unpack("fine", ("bin/tool", ""), ("tool", "bin/tool"))
    assert (tmp_path / "fine/tool").stat().st_mode & 0o7777 == 0o755
    with pytest.raises(tarfile.TarError):
        unpack("up", ("../escaped", ""))
    with pytest.raises(OSError):
        unpack("through", ("door", str(tmp_path)), ("door/escaped", ""))
    assert not (tmp_path / "escaped").exists()


def test_only_repositories_that_can_be_read_are_published(tmp_path):
    (tmp_path / "sft.cern.ch/lcg").mkdir(parents=True)
    (tmp_path / "empty.example.org").mkdir()
    published = node_software.cvmfs(["absent.example.org"], os.environ, tmp_path)
    assert published == "HAS_CVMFS_sft_cern_ch = true\nPILOT_ATTRS = HAS_CVMFS_sft_cern_ch\n"
