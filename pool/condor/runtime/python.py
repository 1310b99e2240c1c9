"""Turning one of this machine's Pythons into a folder that runs anywhere on its architecture.

Like HTCondor's runtime, it has its own loader and libraries. `pilot/own_python.py` names its parts.
"""

import json
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from glidepool.pilot import own_python
from glidepool.pool import programs
from glidepool.pool.condor.runtime.libraries import CannotLoad, Finder
from glidepool.pool.errors import GlidepoolError

_UNWINDER = "libgcc_s.so.1"
# With this file beside it, Python imports from there only, wherever it was installed.
_SEARCH_PATH = b"../lib/standard.zip\n../lib/modules\n"

# Of a 64-bit ELF file.
_MAGIC = b"\x7fELF\x02"
_SEGMENTS = struct.Struct("=32xQ14xHH")  # where their headers are, the size of one, and how many
_SEGMENT = struct.Struct("=I4xQ16xQ")
_SECTION_FIELDS = (slice(40, 48), slice(60, 64))
_NAMES_LOADER = 3


class _Segment(NamedTuple):
    kind: int
    offset: int
    size: int


def build(interpreter: Path) -> dict[str, bytes]:
    """The folder's files, by their paths in it."""
    script = Path(__file__).with_name("python_library.py")
    start = Path(own_python.__file__)
    # A Python from a module may need this variable.
    library_path = os.environ.get("LD_LIBRARY_PATH", "")
    with tempfile.TemporaryDirectory(prefix="glidepool-") as work:
        library = Path(work, "standard.zip")
        printed = programs.run(
            [interpreter, "-I", "-S", "-B", script, start.parent, library],
            timeout=600,
            env={"LD_LIBRARY_PATH": library_path},
        )
        files = {"lib/standard.zip": library.read_bytes()}
    parts = json.loads(printed.stdout)
    program = Path(parts["program"])
    folders = [*filter(None, library_path.split(":")), parts["libraries"]]
    finder = Finder(_loader_of(program), tuple(map(Path, folders)))
    compiled = _compiled_files(program, [Path(file) for file in parts["modules"]], finder)
    files |= {name: _without_debug_data(file.read_bytes()) for name, file in compiled.items()}
    words = " ".join(f'"{word}"' for word in own_python.command("${0%/*}/.."))
    return files | {
        f"{own_python.PROGRAM}._pth": _SEARCH_PATH,
        own_python.SCRIPT: f'#!/bin/sh\nexec {words} "$@"\n'.encode(),
        own_python.START: start.read_bytes(),
    }


def _compiled_files(program: Path, modules: list[Path], finder: Finder) -> dict[str, Path]:
    """The program, its extension modules and all that they load, by their paths in the folder."""
    files = {own_python.PROGRAM: program}
    libraries = finder.all_for([program])
    for module in modules:
        with suppress(CannotLoad):  # Then it is of no use on this machine either.
            libraries |= finder.all_for([module])
            files[f"lib/modules/{module.name}"] = module
    # Some of uv's Pythons ask for their library by a path, and the loader lists no name for that.
    for file in (program.parents[1] / "lib").glob("libpython3*.so.*"):
        if f"$ORIGIN/../lib/{file.name}".encode() in program.read_bytes():
            libraries[file.name] = file
    if _UNWINDER not in libraries and (unwinder := Finder.under(Path("/usr")).find(_UNWINDER)):
        libraries[_UNWINDER] = unwinder
    files[own_python.LOADER] = libraries.pop(finder.loader.name)
    return files | {f"lib/{name}": file for name, file in sorted(libraries.items())}


def _loader_of(program: Path) -> Path:
    content = program.read_bytes()
    for segment in _segments(content):
        if segment.kind == _NAMES_LOADER:
            name = content[segment.offset : segment.offset + segment.size]
            return Path(os.fsdecode(name.partition(b"\0")[0]))
    raise GlidepoolError(f"{program} is not a 64-bit program that uses glibc's loader")


def _without_debug_data(content: bytes) -> bytes:
    """Only what a loader reads, which is a quarter of a Python that pyenv has built.

    A file that has been stripped stays as it is, since OpenSSL in FIPS mode checks its own.
    """
    segments = _segments(content)
    if not segments or b".debug_info\0" not in content:
        return content
    kept = bytearray(content[: max(segment.offset + segment.size for segment in segments)])
    for field in _SECTION_FIELDS:
        kept[field] = bytes(field.stop - field.start)
    return bytes(kept)


def _segments(content: bytes) -> list[_Segment]:
    if not content.startswith(_MAGIC):
        return []
    first, size, count = _SEGMENTS.unpack_from(content)
    return [_Segment(*_SEGMENT.unpack_from(content, first + size * n)) for n in range(count)]
