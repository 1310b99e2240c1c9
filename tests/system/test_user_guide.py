"""The user guide, word for word."""

import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs/user-guide.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


def test_a_newcomer_gets_from_nothing_to_a_retried_task_and_the_example_runs(lab):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = re.sub(r"(?m)^(.*?) +# exits with 1.*", r"\1 && exit 9", "".join(blocks("sh")))
    done = subprocess.run(
        ["sh", "-ec", script], env=env, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("\nhello\n" in done.stdout, "| expr: " in done.stdout, done.stdout[-3:]) == (
        True,
        True,
        "\n7\n",
    )
    assert [len(job.attempts) for job in lab.pool.history(2)] == [1, 2, 1]
    (example,) = blocks("python")
    printed = subprocess.check_output([sys.executable, "-c", example], text=True, timeout=240)
    assert re.fullmatch(r"succeeded 20\nfailed 3\.1 failed on here/.*: exit code 2\.\n", printed)
    assert "complete" in lab.cli("completion", "bash").stdout
