"""Submitting 100,000 jobs, beside condor_submit; and the commands that people wait for, with them in the queue."""

import subprocess
import time
from pathlib import Path

from bench import GLIDEPOOL, pool, report, spread

JOBS, RUNS = 100_000, 5
PAUSED = '[sites.here]\nkind = "local"\nmax_cores = 0\n'
FILE = "executable = /bin/echo\narguments = $(Process)\noutput = out/$(Process)\nerror = err/$(Process)\nqueue {}\n"
WAYS = {"condor_submit": ("exec", "condor_submit", "-terse"), "glidepool submit": ("submit",)}


def timed(*words: str, status: int = 0) -> float:
    began = time.monotonic()
    done = subprocess.run([GLIDEPOOL, *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return time.monotonic() - began


if __name__ == "__main__":
    for name, command in WAYS.items():
        with pool(PAUSED) as ours:
            for file, count in (
                ("large.sub", JOBS),
                ("small.sub", 100),
                ("too-large.sub", 2_000_000),
            ):
                Path(file).write_text(FILE.format(count))
            report(f"{name}: {JOBS:,} jobs (s)", f"{timed(*command, 'large.sub'):.1f}")
            while not ours.reasons():
                time.sleep(1)
            report(
                f"{name}: 100 more (s)", spread([timed(*command, "small.sub") for _ in range(RUNS)])
            )
            if name == "glidepool submit":
                for words in (("q",), ("status",), ("why", "1"), ("why", f"1.{JOBS - 1}")):
                    report(f"{' '.join(words)} (s)", spread([timed(*words) for _ in range(RUNS)]))
                report(
                    "Refusing 2,000,000 jobs (s)",
                    f"{timed('submit', 'too-large.sub', status=1):.2f}",
                )
