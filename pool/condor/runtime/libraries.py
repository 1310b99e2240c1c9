"""Finding all that a compiled program needs in order to run on a machine with another C library."""

import re
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from glidepool.pool import programs
from glidepool.pool.errors import GlidepoolError

# The parts of glibc that work only with the libc.so.6 of their own release. The loader lists few
# of them, and a program would then open the node's.
COMPANIONS = (
    # Before 2.34, glibc opens these to look up hosts and users. Later releases have empty ones.
    "libnss_files.so.2",
    "libnss_dns.so.2",
    "libnss_compat.so.2",
    # A node's own libraries ask for these: a GPU's driver, say, or SSSD's module.
    "libanl.so.1",
    "libdl.so.2",
    "libm.so.6",
    "libnsl.so.1",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
)
# glibc opens this to end a thread, and aborts without it.
_UNWINDER = "libgcc_s.so.1"


class CannotLoad(GlidepoolError):
    """The loader refuses a program. The message is the loader's."""


@dataclass(frozen=True)
class Finder:
    """A loader, and the folders in which it looks for libraries."""

    loader: Path
    folders: tuple[Path, ...]

    @classmethod
    def under(cls, prefix: Path) -> "Finder":
        """For the installation at `prefix`, whose own libraries come before this machine's."""
        triplet = sysconfig.get_config_var("MULTIARCH") or "none"
        names = (f"lib/{triplet}", "lib64", "lib64/condor", "lib", "lib/condor")
        tops = (prefix, Path("/usr"), Path("/"))
        folders = tuple(top / name for top in tops for name in names)
        loader = _first("ld-linux*.so.[0-9]", folders)
        if not loader:
            raise GlidepoolError("glidepool needs glibc, and this machine has no glibc loader")
        return cls(loader, folders)

    def find(self, name: str) -> Path | None:
        return _first(name, self.folders)

    def listed(self, file: Path) -> dict[str, Path]:
        """The libraries that `file` loads as it starts, by name. Raises `CannotLoad`."""
        path = ":".join(map(str, self.folders))
        listed = programs.run(
            [self.loader, "--library-path", path, "--list", file], timeout=60, check=False, env={}
        )
        if listed.returncode:
            problem = listed.stderr.strip().partition("\n")[0]
            raise CannotLoad(problem or f"{self.loader} cannot load {file}")
        pairs = re.findall(r"^\s*([^\s/]+) => (/.*) \(0x", listed.stdout, re.MULTILINE)
        return {name: Path(path) for name, path in pairs}

    def all_for(self, files: Iterable[Path]) -> dict[str, Path]:
        """What must travel with these programs and modules, by the names that it must have there.

        That is the loader, their libraries, and glibc's companions. Put them all in one folder,
        and start a program as `FOLDER/LOADER --library-path FOLDER PROGRAM`.
        """
        found = {self.loader.name: self.loader}
        for file in files:
            found |= self.listed(file)
        if libc := found.get("libc.so.6"):
            beside_libc = {name: libc.with_name(name) for name in COMPANIONS}
            found |= {name: file for name, file in beside_libc.items() if file.exists()}
        if unwinder := found.get(_UNWINDER) or self.find(_UNWINDER):
            found[_UNWINDER] = unwinder
        return found | _fips_checksums(found)


def _first(pattern: str, folders: Iterable[Path]) -> Path | None:
    matches = (file for folder in folders for file in sorted(folder.glob(pattern)))
    return next((file for file in matches if file.exists()), None)


def _fips_checksums(libraries: dict[str, Path]) -> dict[str, Path]:
    """On a node in FIPS mode, EL8's OpenSSL aborts unless it finds its checksum beside it."""
    checksums = [file.with_name(f".{name}.hmac") for name, file in libraries.items()]
    return {file.name: file for file in checksums if file.exists()}
