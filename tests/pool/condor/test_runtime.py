"""Getting HTCondor. The official tarball's layout is served from here, with real programs in it."""

import hashlib
import http.server
import platform
import subprocess
import sys
import tarfile
import threading
from functools import partial

import pytest

from glidepool.pool.condor import runtime
from glidepool.pool.condor.runtime import bundle, sources, versions
from glidepool.pool.errors import GlidepoolError

from support import until

NAME = f"condor-{versions.TESTED}-{platform.machine()}_AlmaLinux8-stripped.tar.gz"


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def release(htcondor, tmp_path_factory):
    top = tmp_path_factory.mktemp("downloads")
    folder = top / "25.x" / versions.TESTED / "release"
    folder.mkdir(parents=True)
    with tarfile.open(folder / NAME, "w:gz", compresslevel=1) as archive:
        for name in (*bundle.PILOT_PROGRAMS, *bundle.POOL_PROGRAMS, "condor_version"):
            archive.add(
                htcondor / "real" / name,
                f"condor-25/{'usr/sbin' if 'master' in name else 'usr/bin'}/{name}",
            )
        archive.add(htcondor / "lib", "condor-25/usr/lib64")
    digest = hashlib.sha256((folder / NAME).read_bytes()).hexdigest()
    (folder / "sha256sum.txt").write_text(f"{'0' * 64}  other.tar.gz\n{digest}  {NAME}\n")
    (folder / "other.tar.gz").write_text("not what the list says")
    return top


@pytest.fixture
def server(release, tmp_path, monkeypatch):
    """Counts downloads, and holds them up while `flowing` is clear."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            if self.path.endswith(NAME):
                served.downloads += 1
                target.write(source.read(1 << 20))
                served.flowing.wait()
            super().copyfile(source, target)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=release)
    ) as served:
        served.downloads = 0
        served.flowing = threading.Event()
        served.flowing.set()
        served.top = f"http://127.0.0.1:{served.server_port}"
        served.url = f"{served.top}/25.x/{versions.TESTED}/release/{NAME}"
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.flowing.set()
        served.shutdown()


def test_the_official_tarball_is_fetched_once_and_a_pool_keeps_its_copy(
    server, tmp_path, monkeypatch
):
    """The server lacks this system's own build, so that of Enterprise Linux 8 is taken."""
    monkeypatch.setattr(sources, "OFFICIAL", server.top)
    monkeypatch.setattr(sources, "installed", lambda: None)
    monkeypatch.setattr(
        platform, "freedesktop_os_release", lambda: {"ID": "rocky", "VERSION_ID": "9.4"}
    )
    steps = []
    runtime.install(tmp_path / "first", None, lambda *step: steps.append(step))
    runtime.install(tmp_path / "second", None, quiet)
    assert server.downloads == 1
    assert any(what.startswith("Downloading") and 0 < done < total for what, done, total in steps)
    subprocess.run(["rm", "-r", tmp_path / "cache"], check=True)
    runtime.install(tmp_path / "first", None, quiet)
    assert (server.downloads, sources.version_at(tmp_path / "first")[:3]) == (1, "25.")


def test_an_interrupted_fetch_and_two_at_once_leave_one_whole_runtime(server):
    program = (
        "from glidepool.pool.condor import runtime\n"
        f"print(runtime.find({server.url!r}, lambda *_: None))"
    )
    fetch = [sys.executable, "-c", program]
    server.flowing.clear()
    with subprocess.Popen(fetch) as interrupted:
        until(lambda: server.downloads == 1)
        interrupted.kill()
    both = [subprocess.Popen(fetch, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    until(lambda: server.downloads == 2)
    server.flowing.set()
    printed = {process.communicate()[0].strip() for process in both}
    found = runtime.find(server.url, quiet)
    assert printed == {str(found)}
    assert server.downloads == 2
    assert sorted(path.name for path in found.parent.iterdir()) == [found.name, "lock"]
    assert sources.version_at(found).startswith("25.")


def test_a_source_that_cannot_serve_is_refused_by_its_cause(server, release, tmp_path, monkeypatch):
    for named, cause in {
        server.url.replace(NAME, "other.tar.gz"): "does not match its checksum",
        server.url.replace(NAME, "missing.tar.gz"): "404",
        str(next(release.rglob("other.tar.gz"))): "not a whole tarball",
        str(release): "no compiled condor_startd there",
        "/no/such/prefix": "does not exist",
    }.items():
        with pytest.raises(GlidepoolError, match=cause):
            runtime.find(named, quiet)
    monkeypatch.setattr(versions, "MAJORS", ("26",))
    with pytest.raises(GlidepoolError, match=r"HTCondor 25\..* does not work"):
        runtime.find(server.url, quiet)
    assert server.downloads == 0, "its name tells its version"
    with pytest.raises(GlidepoolError, match=r"HTCondor 25\..* does not work"):
        runtime.find(str(next(release.rglob(NAME))), quiet)
    assert [path.name for path in (tmp_path / "cache/glidepool").iterdir()] == ["lock"]


def test_the_long_term_series_and_the_next_major_are_accepted():
    for version in ("25.0.13", "25.14.1", "26.0.1"):
        versions.require_usable(version)
    for version in ("24.12.4", "27.0.1", "250.1.0", "unknown"):
        with pytest.raises(GlidepoolError, match=rf"{version} does not.*25 or 26.*pool.htcondor"):
            versions.require_usable(version)
