"""The demo's two tasks, and the same sums done here to check them.

The jobs use awk, which every node has.
"""

import random
from pathlib import Path
from typing import NamedTuple

JOBS = 30  # of each task
SPAN = 80_000  # numbers that one job searches for primes
BASES = 300_000  # in one job's piece of genome

# No check finds what is wrong with north-3, and every job fails there at once.
_START = """#!/bin/sh
if [ "$GLIDEPOOL_NODE" = north-3 ]; then echo "Illegal instruction" >&2; exit 132; fi
sleep 1  # or all would be over before there is anything to watch
"""
_PRIMES = """\
awk -v part="$1" -v span=%d 'BEGIN {
    for (n = part * span; n < (part + 1) * span; n++) {
        prime = n == 2 || (n > 2 && n %% 2)
        for (d = 3; prime && d * d <= n; d += 2) prime = n %% d != 0
        found += prime
    }
    print found
}' > "primes-$1.out"
"""
_CPG = """\
awk '{ for (i = 1; i < length($0); i++) found += substr($0, i, 2) == "CG" } END { print found }' \\
    "genome-$1.txt" > "cpg-$1.out"
"""


class Checked(NamedTuple):
    """What the jobs' outputs come to."""

    findings: list[str]
    wrong: list[str]
    """The output files that are missing or wrong."""


def write(folder: Path) -> list[Path]:
    """Write programs, inputs and submit files, and return the submit files."""
    dice = random.Random(1)
    for part in range(JOBS):
        bases = "".join(dice.choices("ACGT", k=BASES))
        (folder / f"genome-{part}.txt").write_text(bases + "\n")
    genome = "transfer_input_files = genome-$(Process).txt\n"
    return [
        _write_task(folder, "primes", _PRIMES % SPAN, user="alice"),
        _write_task(folder, "cpg", _CPG, user="bob", more_lines=genome),
    ]


def _write_task(folder: Path, name: str, program: str, user: str, more_lines: str = "") -> Path:
    script = folder / f"{name}.sh"
    script.write_text(_START + program)
    script.chmod(0o755)
    submit_file = folder / f"{name}.sub"
    submit_file.write_text(
        f"executable = {script}\n"
        "arguments = $(Process)\n"
        f"initialdir = {folder}\n"
        f"{more_lines}"
        f"accounting_group_user = {user}\n"
        f"queue {JOBS}\n"
    )
    return submit_file


def check(folder: Path) -> Checked:
    """Compare each job's output with the same sum done here."""
    sieve = _sieve(JOBS * SPAN)
    totals = {"primes": 0, "cpg": 0}
    wrong = []
    for part in range(JOBS):
        right = {
            "primes": sum(sieve[part * SPAN : (part + 1) * SPAN]),
            "cpg": (folder / f"genome-{part}.txt").read_text().count("CG"),
        }
        for name, value in right.items():
            output = folder / f"{name}-{part}.out"
            if output.exists() and output.read_text().strip() == str(value):
                totals[name] += value
            else:
                wrong.append(output.name)
    findings = [
        f"maths found {totals['primes']:,} primes below {JOBS * SPAN:,}",
        f"biology found {totals['cpg']:,} CpG sites in {JOBS * BASES:,} random bases",
    ]
    return Checked(findings, wrong)


def _sieve(limit: int) -> bytearray:
    """For each number below the limit, 1 if it is a prime and 0 if not."""
    sieve = bytearray([0, 0]) + bytearray([1]) * (limit - 2)
    for number in range(2, int(limit**0.5) + 1):
        if sieve[number]:
            multiples = range(number * number, limit, number)
            sieve[multiples.start :: number] = bytes(len(multiples))
    return sieve
