"""A seeded campaign of faults over three real sites. This is its short form; `make chaos` runs the full one."""

import os
import random
import re
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from support import until
from support.chaos import Chaos
from support.lab import site
from support.services.firewall import far_network
from support.services.slurm import slurm

SEEDS = os.environ.get("GLIDEPOOL_CHAOS_SEEDS", "").split()
JOBS, LONGEST_GAP, LONGEST_FAULT = (
    (2000, 30, 130) if SEEDS else (200, 8, 15)
)  # the last two in seconds
SCRIPT = """
[ ! -e {public}/hole.$GLIDEPOOL_NODE ] || exit 132
sleep 1
echo $(($1 * $1)) $GLIDEPOOL_PILOT $(sed -n 's/^JobCurrentStartDate = //p' "$_CONDOR_JOB_AD") > result.$1
"""


@pytest.fixture(scope="module", autouse=True)
def services(grid_engine, remote_schedd):
    """Only these: an idle ARC takes a fifth of a core."""


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("seed", SEEDS or ["1"])
def test_no_job_is_lost_or_doubled_and_nothing_is_left(
    lab, grid_engine, remote_schedd, keys_for, seed
):
    with far_network() as far, slurm(lab.root / "slurm", far) as cluster, ExitStack() as stack:
        stack.callback(lab.pool.down, now=True)  # while its network is there
        common = {
            "cores": 4,
            "max_cores": 8,
            "timeout": "10 s",
            "scratch": lab.scratch,
            "linger": "20 s",
        }
        sites = [site(kind, **keys_for(kind), **common) for kind in ("slurm", "sge", "htcondor")]
        lab.up(
            f'[pool]\naddress = "{far.pool_address}"\nfirst_ban = "30 s"\nlost_after = "90 s"\n',
            *sites,
        )
        # A job that is killed and then meets the black hole has failed twice, and only its own retries cover that.
        more = "log = events\nmax_retries = 2\nrequest_memory = 128 MB"
        began, task = time.monotonic(), lab.submit(SCRIPT.format(public=lab.public), JOBS, more)
        until(lambda: len({row["site"] for row in lab.rows("attempts")}) == 3, 120)
        with (
            chaos := Chaos(lab, random.Random(seed), far, grid_engine, LONGEST_GAP, LONGEST_FAULT)
        ).raging():
            until(lambda: len(list(lab.work.glob("result.*"))) >= JOBS - 10 or time.sleep(1), 1800)
        outcome = lab.pool.wait(task, timeout=600)
        took = time.monotonic() - began
        assert (outcome.counts, len(outcome.jobs)) == ({"succeeded": JOBS}, JOBS)

        # Each output is right, and is that of the one attempt which the books and HTCondor's own log call a success.
        outputs = {n: (lab.work / f"result.{n}").read_text().split() for n in range(JOBS)}
        attempts = until(
            lambda: all(row["end"] for row in lab.rows("attempts")) and lab.rows("attempts")
        )
        successes = [
            (row["number"], [row["pilot"], f"{row['start']:.0f}"])
            for row in attempts
            if row["exit_code"] == 0
        ]
        assert sorted(successes) == [(n, words[1:]) for n, words in outputs.items()]
        assert [int(words[0]) for words in outputs.values()] == [n * n for n in range(JOBS)]
        ends = re.findall(
            r"(?m)^005 \(\d+\.(\d+)\..*\n.*return value 0", (lab.work / "events").read_text()
        )
        assert set(map(int, ends)) == set(range(JOBS))
        assert [(row.succeeded, row.failed) for row in lab.pool.past(task).tasks] == [(JOBS, 0)]

        # Pilots leave by themselves. What a dead node left is cleared by the next pilot there.
        for name in ("slurm", "sge", "htcondor"):
            lab.cli("site", "test", name)
        until(lambda: len(lab.rows(state="ended")) == len(lab.rows()), 300)
        until(
            lambda: (
                not cluster.run("squeue", "--noheader", "--all")
                + grid_engine.run("qstat", "-u", "*")
            )
        )
        until(lambda: not remote_schedd.run("condor_q", "-allusers", "-af", "ClusterId"))
        assert [process for row in lab.rows() for process in lab.processes_of(row["tag"])] == []
        assert list(lab.scratch.iterdir()) == []
        assert [
            line for line in lab.home.factory_log.read_text().splitlines() if "Traceback" in line
        ] == []
        print(
            f"seed {seed}: {JOBS} jobs in {took:.0f} s, {len(attempts)} attempts, {len(lab.rows())} pilots;",
            f"faults: {dict(chaos.done)}; pilots' endings: {dict(Counter(row['ending'] for row in lab.rows()))}",
        )
