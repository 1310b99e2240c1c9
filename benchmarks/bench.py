"""What the benchmarks share: a throw-away pool, and a line for each figure."""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil

from glidepool.frontend.api import Pool
from glidepool.pool.condor import daemons

GLIDEPOOL = str(Path(sys.executable).with_name("glidepool"))


@contextmanager
def pool(settings: str | None) -> Iterator[Pool]:
    """A running pool. The current folder is an empty one of its own."""
    root = Path(tempfile.mkdtemp(prefix="gpb"))
    root.chmod(0o755)
    ours = Pool(root / "pool")
    ours.home.path.mkdir(mode=0o700)
    if settings is not None:
        ours.home.settings.write_text(settings)
    os.environ["GLIDEPOOL_HOME"] = str(ours.home.path)
    try:
        with chdir(root):
            ours.up()
            yield ours
    finally:
        ours.down(now=True)
        shutil.rmtree(root)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def report(name: str, figure: str) -> None:
    print(f"{name:<58} {figure}", flush=True)


def parts(ours: Pool) -> dict[str, psutil.Process]:
    """The processes that last as long as the pool does."""
    found = {"factory": psutil.Process(ours.status()["pid"])}
    for process in daemons.master(ours.home).children():
        for name in ("schedd", "collector", "negotiator"):
            if any(word.endswith(f"/condor_{name}") for word in process.cmdline()):
                found[name] = process
    return found


def memory(ours: Pool) -> str:
    """Resident megabytes."""
    return ", ".join(
        f"{name} {process.memory_info().rss >> 20}" for name, process in parts(ours).items()
    )
