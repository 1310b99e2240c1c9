"""Submitting a DAG as one task, once its nodes have had the checks that can be made ahead."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from glidepool.frontend.submission import judging, paths, queueing, submit_text
from glidepool.frontend.submission.condor_submit import CondorSubmit
from glidepool.frontend.submission.judging import JudgedJobs
from glidepool.frontend.submission.paths import Folders, MissingInputs
from glidepool.frontend.submission.queueing import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import Kind

NODES_CHECKED = 100  # each is a dry run; `why` tells of any further ones
DEEPEST = 20  # files within files
_INLINE = re.compile(
    r"(?ims)^([ \t]*(?:job|node|final|submit[-_]description)[ \t]+(\S+)[ \t]+)"
    r"(?:\{|@=(\w+))[ \t]*\n(.*?)^[ \t]*(?:\}|@\3)"
)
_NOT_THERE = re.compile(r"cannot open|No such file|does not exist", re.IGNORECASE)


class Node(NamedTuple):
    name: str
    start: Path
    file: str
    text: str | None
    """Its submit language, if the DAG has that in place of a file."""
    variables: tuple[str, ...]
    comes_later: bool
    """Whether a script or another node runs before it, and may make its files."""


def submit(tools: Tools, file: Path, force: bool, dry_run: bool) -> Task:
    """After a failure DAGMan leaves a rescue file, by which the same command runs only what is left."""
    if not re.search(r"(?im)^\s*(job|node|subdag|splice|include|final)\s", submit_text.read(file)):
        raise GlidepoolError(f"{file} names no JOB")
    nodes = list(_nodes(file, Path(), comes_later=False, depth=0))
    warnings, kinds = [], []
    # First one node of each submit file, and then the others.
    firsts = {(node.start, node.file): node for node in reversed(nodes)}.values()
    for node in list(dict.fromkeys([*reversed(firsts), *nodes]))[:NODES_CHECKED]:
        said, judged = _check(tools, file, node)
        if not force and not dry_run:
            judging.refuse_the_impossible(judged, f"{file}: node {node.name}")
        warnings += [f"node {node.name}: {text}" for text in said + judging.warnings(judged)]
        kinds += [kind for kind in judged if kind["refusal"]]
    checked = tools.run("condor_dag_checker", file, check=False)
    if checked.returncode:
        raise GlidepoolError(
            " ".join((checked.stdout + checked.stderr).replace("=", " ").split())[-400:]
        )
    if dry_run:
        return Task(0, len(nodes), tuple(warnings), kinds)
    if Path(f"{file}.lock").exists():
        raise GlidepoolError(f"{file} is running already. If it is not, delete {file}.lock")
    again = "-update_submit" if list(file.parent.glob(f"{file.name}.rescue*")) else "-force"
    tools.run("condor_submit_dag", again, "-no_submit", file, tools_on_path=True)
    with queueing.new_store(tools, Kind.DAG, str(Path.cwd()), owns_folder=False) as store:
        # DAGMan inherits the PATH, and finds condor_submit_dag for a SUBDAG by it.
        told = tools.run(
            "condor_submit", queueing.naming(store), f"{file}.condor.sub", tools_on_path=True
        ).stdout
        number = int(re.findall(r"to cluster (\d+)", told)[-1])
        stores.adopt(store, number)
    return Task(number, len(nodes), tuple(warnings))


def _check(tools: Tools, dag: Path, node: Node) -> tuple[list[str], list[JudgedJobs]]:
    """Returns warnings, and the factory's verdicts."""
    if node.text is None and not (node.start / node.file).exists():
        if re.search(r"(?im)^\s*script\s", submit_text.read(dag)) or node.comes_later:
            return [f"{node.start / node.file} is not there yet"], []
        raise GlidepoolError(f"{dag}: cannot find {node.start / node.file}. Nothing is queued.")
    text = submit_text.read(node.start / node.file) if node.text is None else f"{node.text}\nqueue"
    of_dagman = (f"JOB={node.name}", f"NODE_NAME={node.name}", "RETRY=0", "DAGManJobId=1")
    given = Source(f"{dag}: node {node.name}", text, (*of_dagman, *node.variables))
    with tempfile.TemporaryDirectory(prefix="glidepool-") as scratch, Folders() as folders:
        try:
            jobs, _ = CondorSubmit(tools, given, Path(scratch), node.start).dry_run(folders)
        except GlidepoolError as error:
            if node.comes_later and _NOT_THERE.search(str(error)):
                return [
                    f"{str(error).removeprefix(given.name + ': ')}, unless it is made first"
                ], []
            raise
        try:
            paths.check(jobs, given.name, confined=False)
        except MissingInputs as error:
            if not node.comes_later:
                raise
            programs = {Path(program).resolve() for program in jobs.strings("Cmd")}
            absent = [path for path in error.paths if Path(path).resolve() in programs]
            return [f"its executable {path} is not there yet" for path in absent], judging.judge(
                tools, jobs
            )
    return [], judging.judge(tools, jobs)


def _nodes(file: Path, start: Path, comes_later: bool, depth: int) -> Iterator[Node]:
    """At any depth, as far as the files are there yet."""
    if depth > DEEPEST:
        raise GlidepoolError(f"{file} includes itself")
    text = submit_text.read(start / file)
    if (start / file).read_bytes().startswith(b"\xef\xbb\xbf"):
        raise GlidepoolError(
            f"{file} begins with a byte-order mark, which DAGMan cannot read; save it without one"
        )
    inline = {found[2]: found[4] for found in _INLINE.finditer(text)}
    lines = [
        line.split()
        for line in _INLINE.sub(r"\1\2", text).replace("\\\n", " ").split("\n")
        if line.split()
    ]
    later = _later_nodes(lines)
    variables: dict[str, list[str]] = {}
    for name, rest in re.findall(r"(?im)^[ \t]*vars[ \t]+(\S+)(.*)$", text.replace("\\\n", " ")):
        for key, value in re.findall(r'(\+?[\w.]+)\s*=\s*"((?:\\.|[^"\\])*)"', rest):
            variables.setdefault(name.upper(), []).append(
                f"{key}=" + re.sub(r'\\(["\\])', r"\1", value)
            )
    for words in lines:
        keyword, upper = words[0].upper(), [word.upper() for word in words]
        name, path, *options = [*words[2 if keyword == "SUBDAG" else 1 :], "", ""]
        folder = start / words[upper.index("DIR", 3) + 1] if "DIR" in upper[3:-1] else start
        is_later = comes_later or keyword == "FINAL" or bool({name, "ALL_NODES"} & later)
        if {"NOOP", "DONE"} & {option.upper() for option in options}:
            continue
        if keyword in ("JOB", "NODE", "FINAL"):
            own = (*variables.get("ALL_NODES", ()), *variables.get(name.upper(), ()))
            yield Node(name, folder, path, inline.get(path), own, is_later)
        elif keyword in ("SUBDAG", "SPLICE") and (folder / path).is_file():
            yield from _nodes(Path(path), folder, is_later, depth + 1)
        elif (
            keyword == "INCLUDE" and (start / name).is_file()
        ):  # its nodes' variables and parents may be in this file
            yield from (
                node._replace(comes_later=True)
                for node in _nodes(Path(name), start, True, depth + 1)
            )


def _later_nodes(lines: list[list[str]]) -> set[str]:
    later = set()
    for words in lines:
        upper = [word.upper() for word in words]
        if "CHILD" in upper:
            later.update(words[upper.index("CHILD") + 1 :])
        elif upper[0] == "SCRIPT" and "PRE" in upper[:-1]:
            name = words[upper.index("PRE") + 1]
            later.add("ALL_NODES" if name.upper() == "ALL_NODES" else name)
    return later
