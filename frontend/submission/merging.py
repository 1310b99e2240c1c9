"""The last job of a task over a dataset, which merges the outputs of the parts."""

import re
import shlex
from pathlib import Path

from glidepool.frontend.submission import from_command, shell, software, submit_text
from glidepool.frontend.submission.paths import MissingInputs
from glidepool.pool.demand import AFTER_PARTS
from glidepool.pool.errors import GlidepoolError

MERGED = "glidepool-merged"  # the merge's output, as it is named on the node
PART_STREAMS = ("output = task-$(Cluster)/$(part).out", "error = task-$(Cluster)/$(part).err")
# A program whose reader has had enough, as head may, ends with 141 and has not failed.
_STOP_AT_FAILURE = 'for s in "${PIPESTATUS[@]}"; do case $s in 0|141) ;; *) exit "$s";; esac; done'
_END = "s=$?; exit $((s == 141 ? 0 : s))"
_QUOTED_OR_ESCAPED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""")
_SHELL_OPERATOR = re.compile(r"[|;&<>#`]|\$\(")
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*]")


def job_lines(merge: str, output: str, text: str, parts: int, has_software: bool) -> list[str]:
    """Queue the shell command `merge`, which gets the parts' outputs in the order of the parts.

    These lines follow the user's `text`, so they undo what that has set for the parts.
    """
    if re.search(r'[";=\\]', output):
        raise GlidepoolError(
            f"the merge's output can have no quote, backslash, ; or = in its name: {output}"
        )
    script = _script(merge, output)
    job = from_command.row(["sh", "-c", script], _inputs(merge), merge, find_files=False)
    inputs = f"{job.inputs}, {software.INPUT}" if has_software else job.inputs
    # The script's $0 is added inside the closing quote, where its macro is still expanded.
    arguments = job.words.removesuffix('"') + ' task-$(Cluster)"'
    cleared = [
        f"{key} ="
        for key in ("transfer_output_files", "output_destination")
        if submit_text.last_value(text, key)
    ]
    return [
        "arguments =",
        *cleared,
        "executable = /usr/bin/env",
        "transfer_executable = false",
        f"MY.Arguments = {arguments}",
        "MY.Args = undefined",
        f"MY.GlidepoolCommand = {job.shown}",
        f"transfer_input_files = {inputs}",
        "input = /dev/null",
        "preserve_relative_paths = true",
        f"MY.GlidepoolParts = {parts}",
        f'transfer_output_remaps = "{MERGED} = {output}"',
        "output = task-$(Cluster)/merge.log",
        "error = task-$(Cluster)/merge.err",
        f'MY.GlidepoolNear = "{AFTER_PARTS}"',
        "MY.GlidepoolPart = false",
        "queue",
    ]


def _inputs(merge: str) -> list[str]:
    """The files under the current folder that the command names."""
    try:
        program = shlex.split(merge)[0]
    except ValueError as error:
        raise GlidepoolError(f"{merge!r} is not a shell command: {error}") from error
    inputs = shell.named(["sh", "-c", merge]).inputs
    if program.startswith("./") and not Path(program).exists():
        raise MissingInputs("merge", [program])
    return inputs


def _script(merge: str, output: str) -> str:
    """The job's shell script. Its $0 is the folder that holds the parts' outputs."""
    # The output gets its name only once it is whole, so a failure leaves the user's file as it was.
    keep = f'mv "$TMPDIR/merged" {MERGED}'
    if shell.is_below(output):
        # A merge may write that file itself. What it prints is then only for its log.
        own = shlex.quote(f"./{output}")
        is_written = f'[ -f {own} ] && ! [ "$TMPDIR/began" -nt {own} ]'
        keep = f'if {is_written}; then cat "$TMPDIR/merged"; mv {own} {MERGED}; else {keep}; fi'
    return f'set -- "$0"/*.out; : > "$TMPDIR/began"; {_strict(merge)} > "$TMPDIR/merged" && {keep}'


def _strict(merge: str) -> str:
    """Shell that runs the merge on the parts' outputs, and fails if any of its commands does."""
    is_compound = _SHELL_OPERATOR.search(_QUOTED_OR_ESCAPED.sub("", merge))
    if not _ALL_ARGUMENTS.search(merge):
        if is_compound:
            raise GlidepoolError(
                'in a merge of several commands, say where the outputs go, as in: cat "$@" | sort'
            )
        merge += ' "$@"'
    if not is_compound:
        return f"({merge})"
    # In eval, a comment or a last semicolon of the merge's own does no harm.
    bash_script = f"trap {shlex.quote(_STOP_AT_FAILURE)} ERR; eval {shlex.quote(merge)}; {_END}"
    in_bash = f"bash -E -o pipefail -c {shlex.quote(bash_script)}"
    in_sh = f"sh -e -o pipefail -c {shlex.quote(merge)}"
    return f'if command -v bash > /dev/null; then {in_bash} merge "$@"; else {in_sh} merge "$@"; fi'
