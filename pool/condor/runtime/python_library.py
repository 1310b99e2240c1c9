"""Packing an interpreter's standard library: python -I -S -B python_library.py PILOT ZIP.

`PILOT` is the folder with the pilot's modules. It prints, as JSON, where the interpreter's
compiled parts are. It runs alone, and may import nothing of ours.
"""

import importlib
import json
import py_compile
import sys
import sysconfig
import zipfile
from pathlib import Path

# What is large or needs a large library, and is of no use to a pilot. All else goes along, since
# the standard library imports much only when it is needed.
UNNEEDED = (
    *("asyncio", "concurrent", "multiprocessing", "unittest", "doctest", "pdb", "pydoc"),
    *("idlelib", "tkinter", "turtle", "curses", "readline", "pyrepl", "ossaudiodev", "audioop"),
    *("ensurepip", "venv", "lib2to3", "distutils", "msilib", "wsgiref"),
    *("xml", "pyexpat", "elementtree", "sqlite3", "dbm", "gdbm", "nis", "crypt", "uuid"),
    *("decimal", "pydecimal", "codecs_"),
)


def main(pilot: Path, target: Path) -> None:
    # Whatever the pilot imports goes along in any case, and is compiled here and not on the node.
    sys.path.append(str(pilot.parent))
    for file in sorted(pilot.glob("[!_]*.py")):
        importlib.import_module(f"{pilot.name}.{file.stem}")
    library = Path(json.__file__).parents[1]
    # It is not compressed, so that Python can start from it before it has zlib.
    with zipfile.ZipFile(target, "w") as archive:
        for file in _sources(library):
            name = file.relative_to(library)
            if ".".join(name.with_suffix("").parts).removesuffix(".__init__") in sys.modules:
                archive.writestr(zipfile.ZipInfo(f"{name}c"), _compiled(file, name, target))
            else:
                archive.writestr(zipfile.ZipInfo(str(name)), file.read_bytes())
    folders = [Path(folder) for folder in sys.path if folder.endswith("lib-dynload")]
    modules = [file for folder in folders for file in folder.glob("*.so") if _is_needed(file)]
    parts = {
        "program": str(Path("/proc/self/exe").readlink()),
        "modules": sorted(map(str, modules)),
        "libraries": sysconfig.get_config_var("LIBDIR"),
    }
    print(json.dumps(parts))


def _sources(library: Path) -> list[Path]:
    found: list[Path] = []
    for entry in filter(_is_needed, library.iterdir()):
        found += entry.rglob("*.py") if entry.is_dir() else [entry]
    return sorted(file for file in found if file.suffix == ".py")


def _is_needed(file: Path) -> bool:
    name = file.name.partition(".")[0]
    if name.startswith("_sysconfigdata"):
        return True
    is_wanted = name in sys.modules or not name.lstrip("_").startswith(UNNEEDED)
    return is_wanted and name in sys.stdlib_module_names


def _compiled(file: Path, name: Path, beside: Path) -> bytes:
    """Its bytecode, which holds no date, so that the same Python always gives the same archive."""
    draft = beside.with_suffix(".pyc")
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(file), str(draft), str(name), doraise=True, invalidation_mode=mode)
    return draft.read_bytes()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
