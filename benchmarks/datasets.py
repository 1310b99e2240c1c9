"""A task over a dataset with a bundle of software, beside the same with transfer_input_files; and splitting."""

import random
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench import pool, report

from glidepool.data import splitting
from glidepool.data.catalogue import Catalogue
from glidepool.data.files import File, Replica
from glidepool.frontend.api import Needs, Over, Pool
from glidepool.pool.condor.tools import Tools
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.places import SiteOrNode

JOBS, FILE, BUNDLE = 40, 5 << 20, 50 << 20
SITE = """[sites.farm]
kind = "local"
nodes = ["a", "b", "c", "d"]
max_cores = 4
node_disk = "{0}/disks/$GLIDEPOOL_NODE"
cache = "{0}/caches/$GLIDEPOOL_NODE"
linger = "10 min"
"""


def moving(disks: str) -> None:
    with pool(SITE.format(disks)) as ours:
        draw = random.Random(1)
        for name, size in (*((f"in/{n}", FILE) for n in range(JOBS)), ("software/library", BUNDLE)):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(draw.randbytes(size))
        ours.data.add("input", "in")
        copying, began = ours.data.replicate("input", nodes=["farm"]), time.monotonic()
        assert copying and ours.wait(copying.task).ok
        report(
            "Spreading the dataset, once",
            f"{JOBS * FILE >> 20} MB, {time.monotonic() - began:.1f} s",
        )

        def over_dataset() -> int:
            return ours.run(["cksum"], over=Over("input"), needs=Needs(software="software")).task

        def plainly() -> int:
            return ours.run(["cksum", "in/{}"], range(JOBS), inputs=["software"]).task

        for name, start in (
            ("transfer_input_files", plainly),
            ("Dataset and bundle", over_dataset),
            ("Again", over_dataset),
        ):
            began, fetched = time.monotonic(), _fetched(ours.home.ledger)
            task = start()
            assert ours.wait(task).ok
            took = time.monotonic() - began
            sent = sum(map(float, _sent(ours, task)))
            report(
                name,
                f"{(sent + _fetched(ours.home.ledger) - fetched) / 2**20:.0f} MB, {took:.1f} s",
            )


def _sent(ours: Pool, task: int) -> list[str]:
    """The bytes that HTCondor itself sent to each job."""
    time.sleep(2)
    return Tools(ours.home).run("condor_history", str(task), "-af", "BytesRecvd").stdout.split()


def _fetched(ledger: Path) -> int:
    with closing(sqlite3.connect(ledger)) as connection:
        return int(connection.execute("select total(fetched) from splits").fetchone()[0])


def split_a_million(folder: str) -> None:
    catalogue = Catalogue(Ledger(Path(folder, "ledger")).engine)
    dataset = catalogue.begin(0, "")
    for first in range(0, 1_000_000, 50_000):
        names = range(first, first + 50_000)
        catalogue.extend(
            dataset,
            first,
            [
                File(
                    f"run/{n}.root",
                    n,
                    f"{n:064x}",
                    100,
                    (Replica(SiteOrNode("s", str(n % 50)), "/x"),),
                )
                for n in names
            ],
        )
    began = time.monotonic()
    parts = splitting.split(catalogue.entries(dataset), "files", 10)
    catalogue.add_split(dataset, "read", [[entry.number for entry in part.files] for part in parts])
    report(
        f"1,000,000 files from the ledger to {len(parts):,} stored parts (s)",
        f"{time.monotonic() - began:.1f}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o1777)
        moving(scratch)
        split_a_million(scratch)
