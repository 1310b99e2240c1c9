"""The operator's own options for a batch system's submit command, and those that we refuse."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

SLURM_PREFIX = "#SBATCH"
SGE_PREFIX = "#$"

_RENAMES = "a pilot is found and cancelled by the name that we give it"
_MULTIPLIES = "each pilot must be one job on one node"
_REPLACES = "the pilot's script would not run"
_WAITS = "the command would not return until the pilot had ended"
_PRETENDS = "no pilot would be submitted"
_HOLDS = "a pilot that is held is removed"
_SBATCH = {
    **dict.fromkeys(("--job-name", "-J"), _RENAMES),
    **dict.fromkeys(("--array", "-a", "--nodes", "-N"), _MULTIPLIES),
    "--wrap": _REPLACES,
    **dict.fromkeys(("--wait", "-W"), _WAITS),
    **dict.fromkeys(("--test-only", "--help", "-h", "--usage", "--version", "-V"), _PRETENDS),
    **dict.fromkeys(("--hold", "-H"), _HOLDS),
    **dict.fromkeys(("--quiet", "-Q"), "sbatch would not tell the pilot's job id"),
}
_QSUB = {
    r"-N( .*)?|-clear": _RENAMES,
    r"-t( .*)?": _MULTIPLIES,
    r"-b y(es)?": _REPLACES,
    r"-sync y(es)?": _WAITS,
    r"-verify|-help|-w [vp]": _PRETENDS,
    r"-h|-hold_jid( .*)?": _HOLDS,
}
_QSUB_SEVERAL_VALUES = ("-pe", "-binding", "-adds", "-mods", "-clears")


def words(lines: Sequence[str], prefix: str) -> list[str]:
    """A line may be pasted from a job script, with its `prefix` and a comment at its end."""
    found: list[str] = []
    for line in map(str.strip, lines):
        if line.startswith(prefix):
            pasted = shlex.split(line.removeprefix(prefix))
            found += takewhile(lambda word: not word.startswith("#"), pasted)
        else:
            found += shlex.split(line)
    return found


def check_for_sbatch(lines: Sequence[str]) -> None:
    """Raise ValueError for a directive with which we could not follow a pilot."""
    for option, *values in _options(words(lines, SLURM_PREFIX), example="--qos=long"):
        if option.startswith("--"):
            name, _, attached = option.partition("=")
        else:
            name, attached = option[:2], option[2:]
        if attached:
            values.insert(0, attached)
        if len(values) > 1:
            raise _stray(values[1], example="--qos=long")
        for refused, cause in _SBATCH.items():
            is_one_node = refused in ("--nodes", "-N") and values in (["1"], ["1-1"])
            # sbatch takes the beginning of a long option's name for the whole.
            if refused.startswith(name) and not is_one_node:
                raise ValueError(f"directives cannot have {option}: {cause}")


def check_for_qsub(lines: Sequence[str]) -> None:
    """Raise ValueError for a directive with which we could not follow a pilot."""
    for option, *values in _options(words(lines, SGE_PREFIX), example="-P physics"):
        if len(values) > 1 and option not in _QSUB_SEVERAL_VALUES:
            raise _stray(values[1], example="-P physics")
        whole = " ".join([option, *values])
        for pattern, cause in _QSUB.items():
            if re.fullmatch(pattern, whole):
                raise ValueError(f"directives cannot have {whole}: {cause}")


def _options(given: Sequence[str], example: str) -> Iterator[list[str]]:
    """Each option, with the words that follow it."""
    starts = [index for index, word in enumerate(given) if re.match(r"--?[A-Za-z@]", word)]
    if given and 0 not in starts:
        raise _stray(given[0], example)
    for start, end in pairwise([*starts, len(given)]):
        yield list(given[start:end])


def _stray(word: str, example: str) -> ValueError:
    """The command would take such a word for the script to run."""
    return ValueError(
        f'directives has {word!r}, which is no option. Write them like "{example}", '
        "and quote a value that has spaces"
    )
