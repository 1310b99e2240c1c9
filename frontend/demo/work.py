"""The demo's two tasks, and the same sums done here to check them. Jobs use awk, which every node has."""

import random
from pathlib import Path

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


def write(folder: Path) -> list[Path]:
    """Write programs, inputs and submit files, and return the submit files."""
    dice = random.Random(1)
    for part in range(JOBS):
        (folder / f"genome-{part}.txt").write_text("".join(dice.choices("ACGT", k=BASES)) + "\n")
    genome = "transfer_input_files = genome-$(Process).txt\n"
    for name, program, user, inputs in (
        ("primes", _PRIMES % SPAN, "alice", ""),
        ("cpg", _CPG, "bob", genome),
    ):
        (folder / f"{name}.sh").write_text(_START + program)
        (folder / f"{name}.sh").chmod(0o755)
        (folder / f"{name}.sub").write_text(
            f"executable = {folder}/{name}.sh\narguments = $(Process)\ninitialdir = {folder}\n{inputs}"
            f"accounting_group_user = {user}\nqueue {JOBS}\n"
        )
    return [folder / "primes.sub", folder / "cpg.sub"]


def check(folder: Path) -> tuple[list[str], list[str]]:
    """The findings, and the output files that are missing or wrong."""
    sieve = bytearray([0, 0]) + bytearray([1]) * (JOBS * SPAN - 2)
    for n in range(2, int(len(sieve) ** 0.5) + 1):
        if sieve[n]:
            sieve[n * n :: n] = bytes(len(range(n * n, len(sieve), n)))
    totals, wrong = {"primes": 0, "cpg": 0}, []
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
    return findings, wrong
