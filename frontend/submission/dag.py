"""Submitting a DAG as one task, once its nodes have had the checks that can be made ahead."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from glidepool.frontend.submission import judging, paths, queueing, submit_text
from glidepool.frontend.submission.condor_submit import CondorRefused, CondorSubmit
from glidepool.frontend.submission.judging import JudgedJobs
from glidepool.frontend.submission.paths import MissingInputs, NewFolders
from glidepool.frontend.submission.queueing import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import TaskKind

NODES_CHECKED = 100  # each is a dry run; `why` tells of any further ones
DEEPEST = 20  # files within files
_ALL_NODES = "ALL_NODES"
# Submit language that stands in the DAG itself, between { and } or between @=TAG and @TAG.
_INLINE = re.compile(
    r"(?ims)^(?P<head>[ \t]*(?:job|node|final|submit[-_]description)[ \t]+(?P<name>\S+)[ \t]+)"
    r"(?:\{|@=(?P<tag>\w+))[ \t]*\n(?P<text>.*?)^[ \t]*(?:\}|@(?P=tag))"
)
_VARS_LINE = re.compile(r"(?im)^[ \t]*vars[ \t]+(\S+)(.*)$")
_VARIABLE = re.compile(r'(\+?[\w.]+)\s*=\s*"((?:\\.|[^"\\])*)"')


class DagNode(NamedTuple):
    """A node of a DAG that submits jobs."""

    name: str
    start: Path
    """The folder in which its relative paths begin."""
    file: str
    text: str | None
    """Its submit language, if the DAG has that in place of a file."""
    variables: tuple[str, ...]
    comes_later: bool
    """Whether a script or another node runs before it, and may make its files."""


class _Checked(NamedTuple):
    """What the check of a node has found."""

    warnings: list[str]
    kinds: list[JudgedJobs]


def submit(tools: Tools, file: Path, force: bool, dry_run: bool) -> Task:
    """Check a DAG, and queue its DAGMan.

    After a failure DAGMan leaves a rescue file, by which the same command runs only what is left.
    """
    if not re.search(r"(?im)^\s*(job|node|subdag|splice|include|final)\s", submit_text.read(file)):
        raise GlidepoolError(f"{file} names no JOB")
    nodes = list(_nodes(file, Path(), comes_later=False, depth=0))
    warnings = []
    refused = []
    for node in _in_order_of_checking(nodes)[:NODES_CHECKED]:
        checked = _check(tools, file, node)
        if not force and not dry_run:
            judging.refuse_the_impossible(checked.kinds, f"{file}: node {node.name}")
        for text in checked.warnings + judging.warnings(checked.kinds):
            warnings.append(f"node {node.name}: {text}")
        refused += [kind for kind in checked.kinds if kind["refusal"]]
    checker = tools.run("condor_dag_checker", file, check=False)
    if checker.returncode:
        words = (checker.stdout + checker.stderr).replace("=", " ").split()
        raise GlidepoolError(" ".join(words)[-400:])
    if dry_run:
        return Task(0, len(nodes), tuple(warnings), refused)
    return Task(_queue_dagman(tools, file), len(nodes), tuple(warnings))


def _queue_dagman(tools: Tools, file: Path) -> int:
    """Returns the task's number."""
    if Path(f"{file}.lock").exists():
        raise GlidepoolError(f"{file} is running already. If it is not, delete {file}.lock")
    has_rescue_file = any(file.parent.glob(f"{file.name}.rescue*"))
    overwriting = "-update_submit" if has_rescue_file else "-force"
    tools.run("condor_submit_dag", overwriting, "-no_submit", file, tools_on_path=True)
    with queueing.new_store(tools, TaskKind.DAG, str(Path.cwd()), owns_folder=False) as store:
        # DAGMan inherits the PATH, and finds condor_submit_dag for a SUBDAG by it.
        done = tools.run(
            "condor_submit", queueing.naming(store), f"{file}.condor.sub", tools_on_path=True
        )
        number = int(re.findall(r"to cluster (\d+)", done.stdout)[-1])
        stores.adopt(store, number)
    return number


def _in_order_of_checking(nodes: list[DagNode]) -> list[DagNode]:
    """First one node of each submit file, and then the others."""
    first_by_file = {(node.start, node.file): node for node in reversed(nodes)}
    return list(dict.fromkeys([*reversed(first_by_file.values()), *nodes]))


def _check(tools: Tools, dag: Path, node: DagNode) -> _Checked:
    """Give a node a dry run. A missing file is no error if something may yet make it."""
    file = node.start / node.file
    if node.text is None and not file.exists():
        if re.search(r"(?im)^\s*script\s", submit_text.read(dag)) or node.comes_later:
            return _Checked([f"{file} is not there yet"], [])
        raise GlidepoolError(f"{dag}: cannot find {file}. Nothing is queued.")
    text = submit_text.read(file) if node.text is None else f"{node.text}\nqueue"
    set_by_dagman = (f"JOB={node.name}", f"NODE_NAME={node.name}", "RETRY=0", "DAGManJobId=1")
    given = Source(f"{dag}: node {node.name}", text, (*set_by_dagman, *node.variables))
    with tempfile.TemporaryDirectory(prefix="glidepool-") as scratch, NewFolders() as folders:
        try:
            jobs = CondorSubmit(tools, given, Path(scratch), node.start).dry_run(folders).jobs
        except CondorRefused as refusal:
            if node.comes_later and refusal.lacks_file:
                return _Checked([f"{refusal.problem}, unless it is made first"], [])
            raise
        try:
            paths.check(jobs, given.name, confined=False)
        except MissingInputs as error:
            if not node.comes_later:
                raise
            programs = {Path(program).resolve() for program in jobs.strings("Cmd")}
            absent = [path for path in error.paths if Path(path).resolve() in programs]
            warnings = [f"its executable {path} is not there yet" for path in absent]
            return _Checked(warnings, judging.judge(tools, jobs))
    return _Checked([], judging.judge(tools, jobs))


def _nodes(file: Path, start: Path, comes_later: bool, depth: int) -> Iterator[DagNode]:
    """The nodes of a DAG and of those within it, as far as their files are there yet."""
    if depth > DEEPEST:
        raise GlidepoolError(f"{file} includes itself")
    text = submit_text.read(start / file)
    if (start / file).read_bytes().startswith(b"\xef\xbb\xbf"):
        raise GlidepoolError(
            f"{file} begins with a byte-order mark, which DAGMan cannot read; save it without one"
        )
    inline_texts = {found["name"]: found["text"] for found in _INLINE.finditer(text)}
    lines = _words_by_line(text)
    later = _later_nodes(lines)
    variables = _variables(text)
    for words in lines:
        keyword = words[0].upper()
        arguments = words[2:] if keyword == "SUBDAG" else words[1:]  # SUBDAG EXTERNAL name file
        name, path, *options = [*arguments, "", ""]
        if {"NOOP", "DONE"} & {option.upper() for option in options}:
            continue
        folder = _folder(words, start)
        is_later = comes_later or keyword == "FINAL" or name in later or _ALL_NODES in later
        if keyword in ("JOB", "NODE", "FINAL"):
            own = (*variables.get(_ALL_NODES, ()), *variables.get(name.upper(), ()))
            yield DagNode(name, folder, path, inline_texts.get(path), own, is_later)
        elif keyword in ("SUBDAG", "SPLICE") and (folder / path).is_file():
            yield from _nodes(Path(path), folder, is_later, depth + 1)
        elif keyword == "INCLUDE" and (start / name).is_file():
            # Its nodes' variables and parents may be in this file, so any of them may come later.
            yield from _nodes(Path(name), start, comes_later=True, depth=depth + 1)


def _words_by_line(text: str) -> list[list[str]]:
    """The DAG's commands. Inline submit language gives way to its name, as if that were a file."""
    commands = _INLINE.sub(r"\g<head>\g<name>", text).replace("\\\n", " ")
    return [line.split() for line in commands.split("\n") if line.split()]


def _folder(words: list[str], start: Path) -> Path:
    """The folder that follows DIR, which comes after a command's keyword, name and file."""
    upper = [word.upper() for word in words]
    if "DIR" in upper[3:-1]:
        return start / words[upper.index("DIR", 3) + 1]
    return start


def _variables(text: str) -> dict[str, list[str]]:
    """The assignments that VARS lines make, by the node's name in upper case."""
    variables: dict[str, list[str]] = {}
    for name, rest in _VARS_LINE.findall(text.replace("\\\n", " ")):
        for key, escaped in _VARIABLE.findall(rest):
            value = re.sub(r'\\(["\\])', r"\1", escaped)
            variables.setdefault(name.upper(), []).append(f"{key}={value}")
    return variables


def _later_nodes(lines: list[list[str]]) -> set[str]:
    """The names of the nodes that have a parent or a PRE script."""
    later = set()
    for words in lines:
        upper = [word.upper() for word in words]
        if "CHILD" in upper:
            later.update(words[upper.index("CHILD") + 1 :])
        elif upper[0] == "SCRIPT" and "PRE" in upper[:-1]:
            name = words[upper.index("PRE") + 1]
            later.add(_ALL_NODES if name.upper() == _ALL_NODES else name)
    return later
