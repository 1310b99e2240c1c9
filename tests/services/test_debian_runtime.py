"""Getting HTCondor with apt, from a mirror on loopback whose suite moves on to later releases."""

import hashlib
import http.server
import shutil
import subprocess
import threading
from functools import partial

import pytest

from glidepool.pool.condor import runtime
from glidepool.pool.condor.runtime import bundle, sources
from glidepool.pool.errors import GlidepoolError

from support.lab import write

ARCHITECTURE = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
# Nothing of this machine's settings is read. The mirror cannot be signed with Debian's key.
APT_SETTINGS = """
Dir::Etc "{folder}";
Acquire::http::Proxy "DIRECT";
Acquire::AllowInsecureRepositories "{unsigned}";
APT::Get::AllowUnauthenticated "{unsigned}";
"""


@pytest.fixture
def services():
    """None is needed."""


@pytest.fixture
def asked(htcondor, tmp_path, monkeypatch):
    """The paths that the mirror is asked for. It stands for HTCondor's own server too."""
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    handler = partial(Handler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        top = f"http://127.0.0.1:{server.server_port}"
        write(tmp_path / "apt", {"sources.list": f"deb {top}/debian stable main\n"})
        set_up_apt(tmp_path, unsigned=True)
        monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt/settings"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(sources, "OFFICIAL", f"{top}/tarball")
        monkeypatch.setattr(sources, "installed", lambda: None)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield paths
        server.shutdown()


def set_up_apt(tmp_path, unsigned):
    text = APT_SETTINGS.format(folder=tmp_path / "apt", unsigned=int(unsigned))
    write(tmp_path / "apt", {"settings": text})


def publish(tmp_path, version):
    """Make the folder `package` the suite's only package."""
    control = (
        f"Package: condor\nVersion: {version}\nArchitecture: {ARCHITECTURE}\n"
        "Maintainer: nobody\nDescription: HTCondor\n"
    )
    write(tmp_path / "package", {"DEBIAN/control": control})
    top = tmp_path / "mirror/debian"
    top.mkdir(parents=True, exist_ok=True)
    build = ["dpkg-deb", "-Znone", "--build", tmp_path / "package", top / "condor.deb"]
    subprocess.run(build, check=True)
    content = (top / "condor.deb").read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    packages = f"{control}Filename: condor.deb\nSize: {len(content)}\nSHA256: {digest}\n"
    write(top, {f"dists/{sources.DEBIAN_SUITE}/main/binary-{ARCHITECTURE}/Packages": packages})


def find():
    return runtime.find(None, lambda *_: None)


def test_the_next_major_is_taken(asked, htcondor, tmp_path):
    """Its programs are today's, with another number in them."""
    usr = tmp_path / "package/usr"
    shutil.copytree(htcondor / "lib", usr / "lib64")
    (usr / "sbin").mkdir()
    for name in (*bundle.PILOT_PROGRAMS, *bundle.POOL_PROGRAMS, "condor_version"):
        shutil.copy(htcondor / "real" / name, usr / "sbin")
    today = sources.version_at(htcondor)
    later = f"26{today[2:]}"
    old, new = (f"CondorVersion: {version}".encode() for version in (today, later))
    for file in usr.glob("*/*condor_*"):
        file.write_bytes(file.read_bytes().replace(old, new))
    publish(tmp_path, f"1:{later}+dfsg-1")
    assert runtime.check(find()) == later


def test_a_later_one_is_passed_over_without_a_download(asked, tmp_path):
    publish(tmp_path, "27.0.1+dfsg-1")
    with pytest.raises(GlidepoolError, match=r"forky has HTCondor 27\.0\.1; .* has no tarball"):
        find()
    assert not [path for path in asked if path.endswith(".deb")]


def test_a_mirror_that_debian_has_not_signed_is_refused(asked, tmp_path):
    publish(tmp_path, "25.14.1-1")
    set_up_apt(tmp_path, unsigned=False)
    with pytest.raises(GlidepoolError, match="apt-get failed"):
        find()
    assert not [path for path in asked if path.endswith(".deb")]
