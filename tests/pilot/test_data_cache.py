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


@pytest.mark.parametrize("eviction", ["lru", "fifo", "random"])
@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_the_quota_and_the_pins_hold(tmp_path, eviction, seed):
    draw, now, pins = random.Random(seed), [0], {}
    caches = [Cache(tmp_path, 100, eviction, lambda: now[0]) for _ in range(2)]
    for _ in range(250):
        cache, number, holder, action = (
            draw.choice(caches),
            draw.randrange(12),
            draw.choice("abc"),
            draw.random(),
        )
        size = 10 + 3 * number
        if action < 0.6:
            pinned = {n for (n, _), until in pins.items() if until > now[0]}
            found = cache.use(key(number), holder) or add(cache, number, size, holder)
            assert bool(found) == (sum(10 + 3 * n for n in pinned | {number}) <= 100)
            pins.update({(number, holder): now[0] + PIN} if found else {})
        elif action < 0.8:
            cache.renew([], [holder])
            pins = {pin: until for pin, until in pins.items() if pin[1] != holder}
        else:
            now[0] += draw.choice([1, PIN / 2, PIN])
        assert sum(path.stat().st_size for path in tmp_path.glob("0*")) <= 100
        assert all((tmp_path / key(n)).exists() for (n, _), until in pins.items() if until > now[0])


@pytest.mark.parametrize(("eviction", "kept"), [("lru", 0), ("fifo", 1)])
def test_what_goes_first(tmp_path, eviction, kept):
    clock = iter(range(0, 10**9, 2 * PIN))
    cache = Cache(tmp_path, 20, eviction, lambda: next(clock))
    assert all([add(cache, 0, 10), add(cache, 1, 10), cache.use(key(0), "job"), add(cache, 2, 10)])
    assert sorted(path.name for path in tmp_path.glob("0*")) == [key(kept), key(2)]


def test_of_pilots_that_want_the_same_at_once_one_fetches_and_a_failure_leaves_nothing(tmp_path):
    def want(holder):
        cache = Cache(tmp_path, 100, "lru")
        with cache.filling(key(1)):
            return not cache.use(key(1), holder) and bool(add(cache, 1, 60, holder))

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(want, "abcdefgh")) == 1
    cache = Cache(tmp_path, 100, "lru")
    with pytest.raises(ZeroDivisionError):
        cache.add(key(2), 40, "job", lambda path: path.write_text("half") / 0)
    assert (add(cache, 3, 40) is not None, len(list(tmp_path.glob("0*")))) == (True, 2)


def test_a_bundle_writes_nothing_outside_its_folder(tmp_path):
    def unpack(folder, *members):
        with tarfile.open(tmp_path / "bundle", "w") as archive:
            for name, link in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode = (
                    tarfile.SYMTYPE if link else tarfile.REGTYPE,
                    link,
                    0o4755,
                )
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
