"""The places that HTCondor comes from. Each gives a folder with an unpacked installation."""

import hashlib
import platform
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import requests

from glidepool.pool import programs
from glidepool.pool.condor.runtime import tarballs, versions
from glidepool.pool.errors import GlidepoolError

Progress = Callable[[str, int, int], None]
"""Told what is happening, how much of it is done, and of how much (0 if that is unknown)."""

OFFICIAL = "https://htcss-downloads.chtc.wisc.edu/tarball"
DEBIAN_SUITE = "forky"  # the first suite with HTCondor 25
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


class _NotOnServer(GlidepoolError):
    """The server answers that it has no such file."""


def named(source: str, work: Path, progress: Progress) -> Path:
    """A prefix, a tarball, or the address of a tarball."""
    if re.match("https?://", source):
        if told := re.search(r"/condor-(\d+\.\d+\.\d+)-[^/]*$", source):
            versions.require_usable(told[1])
        return _untar(_download(source, work, progress), work, progress)
    path = Path(source)
    if not path.exists():
        raise GlidepoolError(f"pool.htcondor: {source} does not exist")
    return path if path.is_dir() else _untar(path, work, progress)


def installed() -> Path | None:
    """The prefix of the HTCondor on the PATH, if that has its daemons."""
    found = shutil.which("condor_version")
    if not found:
        return None
    prefix = Path(found).resolve().parent.parent
    return prefix if (prefix / "sbin/condor_master").exists() else None


def version_at(prefix: Path) -> str:
    said = programs.run(
        [prefix / "bin/condor_version"], timeout=30, env={"CONDOR_CONFIG": "ONLY_ENV"}, check=False
    )
    found = re.search(r"CondorVersion: (\S+)", said.stdout)
    return found[1] if found else "unknown"


def official(work: Path, progress: Progress) -> Path:
    """The HTCondor project's own tarball: the best one for this machine that its server has."""
    version = versions.TESTED
    major, minor, _ = version.split(".")
    folder = f"{OFFICIAL}/{major}.{'0' if minor == '0' else 'x'}/{version}/release"
    builds = tarballs.for_this_machine()
    if not builds:
        raise GlidepoolError(f"HTCondor has no tarball for {platform.machine()}")
    for build in builds:
        with suppress(_NotOnServer):
            return named(f"{folder}/condor-{version}-{build}-stripped.tar.gz", work, progress)
    raise GlidepoolError(f"{folder} has no tarball for {' or '.join(builds)}")


def is_debian() -> bool:
    return DEBIAN_KEYRING.exists() and platform.freedesktop_os_release()["ID"] == "debian"


def debian(work: Path, progress: Progress) -> Path:
    """Debian's package and its libraries, which apt checks against Debian's keyring."""
    options = _private_apt(work)
    apt = ["apt-get", "-qq", *options]
    progress("Reading Debian's package list", 0, 0)
    programs.run([*apt, "update"], timeout=900)
    version = _debians_version(options)
    progress(f"Downloading HTCondor {version} from Debian (60 MB)", 0, 0)
    programs.run(
        [*apt, "install", "--download-only", "--no-install-recommends", "condor"], timeout=3600
    )
    archives = work / "cache/archives"
    packages = [
        file for name in ("condor_*", "lib*", "zlib*") for file in archives.glob(f"{name}.deb")
    ]
    for done, package in enumerate(packages):
        progress("Unpacking HTCondor", done, len(packages))
        programs.run(["dpkg-deb", "--extract", package, work / "root"], timeout=300)
    return work / "root"


def _debians_version(options: list[str]) -> str:
    """The release that the suite has now, if we can use it. Debian may change it at any time."""
    command = ["apt-cache", *options, "show", "--no-all-versions", "condor"]
    shown = programs.run(command, timeout=300, check=False)
    found = re.search(r"^Version: (?:\d+:)?([\d.]+)", shown.stdout, re.MULTILINE)
    if not found:
        raise GlidepoolError(f"Debian's {DEBIAN_SUITE} has no HTCondor for this machine")
    if not versions.is_usable(found[1]):
        raise GlidepoolError(f"Debian's {DEBIAN_SUITE} has HTCondor {found[1]}")
    return found[1]


def _private_apt(work: Path) -> list[str]:
    """Options with which apt keeps all of its state in `work`, and leaves the machine's alone."""
    for folder in ("lists/partial", "cache/archives/partial", "empty", "root"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    (work / "sources.list").write_text(
        f"deb [signed-by={DEBIAN_KEYRING}] {_mirror()} {DEBIAN_SUITE} main\n"
    )
    # We must not run the machine's own hooks, such as Docker's, which empties the system's cache.
    (work / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    private = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "empty",
        "Dir::Etc::Preferences": work / "status",
        "Dir::Etc::PreferencesParts": work / "empty",
        "Dir::State": work,
        "Dir::State::Lists": work / "lists",
        "Dir::State::status": work / "status",
        "Dir::Cache": work / "cache",
        "APT::Default-Release": "",
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
    }
    return [f"-c={work}/apt.conf", *(f"-o={key}={value}" for key, value in private.items())]


def _mirror() -> str:
    """The Debian archive that this machine already uses."""
    listed = programs.run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"],
        timeout=60,
    )
    codename = platform.freedesktop_os_release().get("VERSION_CODENAME")
    suites = (codename, "stable", "testing", "unstable", "sid")
    pairs = (line.split(" ", 1) for line in listed.stdout.splitlines())
    archives = [uri for suite, uri in pairs if suite in suites]
    if not archives:
        raise GlidepoolError("this machine's apt sources name no Debian archive")
    # Other publishers use the same suites' names, so an address that ends in /debian goes first.
    return min(archives, key=lambda uri: not uri.rstrip("/").endswith("/debian"))


def _download(url: str, work: Path, progress: Progress) -> Path:
    """Fetch a tarball and check it against the `sha256sum.txt` beside it."""
    folder, _, name = url.rpartition("/")
    target = work / "download"
    digest = hashlib.sha256()
    try:
        sums = requests.get(f"{folder}/sha256sum.txt", timeout=60)
        sums.raise_for_status()
        with requests.get(url, stream=True, timeout=60) as reply, target.open("wb") as file:
            reply.raise_for_status()
            for chunk in reply.iter_content(1 << 18):
                file.write(chunk)
                digest.update(chunk)
                total = int(reply.headers.get("Content-Length", 0))
                progress(f"Downloading {name}", file.tell(), total)
    except requests.HTTPError as error:
        if error.response is not None and error.response.status_code == HTTPStatus.NOT_FOUND:
            raise _NotOnServer(str(error)) from error
        raise GlidepoolError(str(error)) from error
    except requests.RequestException as error:
        raise GlidepoolError(f"the download of {url} broke off ({type(error).__name__})") from error
    if not re.search(rf"^{digest.hexdigest()} [ *]{re.escape(name)}\s*$", sums.text, re.MULTILINE):
        raise GlidepoolError(f"{name} does not match its checksum in {folder}/sha256sum.txt")
    return target


def _untar(tarball: Path, work: Path, progress: Progress) -> Path:
    progress("Unpacking HTCondor", 0, 0)
    root = work / "root"
    root.mkdir()
    command: list[str | Path] = ["tar", "--no-same-owner", "-xf", tarball, "-C", root]
    if programs.run(command, timeout=600, check=False).returncode:
        raise GlidepoolError(f"pool.htcondor: {tarball.name} is not a whole tarball")
    tops = list(root.iterdir())
    return tops[0] if len(tops) == 1 else root
