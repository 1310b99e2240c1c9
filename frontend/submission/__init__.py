"""Handing a submit file to HTCondor's own parser: first in a dry run, whose jobs are checked, and then for real."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glidepool.frontend.submission import datasets, source
from glidepool.frontend.submission.dry_run import STAND_IN_TASK, DryRun
from glidepool.frontend.submission.paths import Folders, check_paths, shared_outputs
from glidepool.frontend.submission.source import Source
from glidepool.pool import control, owner, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.tools import Tools

KINDS_JUDGED = 200  # of the jobs of one submission; `why` tells of any further ones
_FOLDER_KEYS = r"initial_?dir|iwd"


@dataclass(frozen=True)
class Task:
    task: int
    """0 after a dry run."""
    jobs: int
    warnings: tuple[str, ...] = ()
    kinds: list[dict[str, Any]] = field(default_factory=list)
    """Its jobs by what they need, each kind with the sites that fit it. Not known while the factory is down."""
    commands: list[str] = field(default_factory=list)
    """Of its first few jobs."""


def submit(tools: Tools, given: Source, confined: bool = False) -> Task:
    """All or nothing. Relative paths start from the current folder; if `confined`, no path may leave it."""
    given = datasets.expand(given, tools.home)
    with tempfile.TemporaryDirectory(prefix="glidepool-") as scratch, Folders() as folders:
        condor = _Condor(tools, given, Path(scratch))
        jobs, warnings = condor.dry_run(folders)
        needed = check_paths(jobs, given.name, confined)
        kinds = _judge(tools, jobs)
        refusals = [kind for kind in kinds if kind["refusal"]]
        if refusals and not given.force and not given.dry_run:
            count = units.count(sum(kind["jobs"] for kind in refusals), "job")
            why = f"{count} could never run: {refusals[0]['refusal']}"
            raise GlidepoolError(f"{given.name}: {why}.\nNothing is queued. To queue it anyway, add --force")
        warnings += source.undefined_macros(given) + [text for kind in kinds for text in kind["warnings"]]
        warnings += [f"{units.count(kind['jobs'], 'job')} can never run: {kind['refusal']}" for kind in refusals]
        warnings += shared_outputs(jobs)
        number = 0
        if not given.dry_run:
            folders.make(path for path in needed if str(STAND_IN_TASK) not in path)
            number = condor.submit()
            folders.make(path.replace(str(STAND_IN_TASK), str(number)) for path in needed)
            folders.keep()
        return Task(number, len(jobs), tuple(dict.fromkeys(warnings)), kinds, jobs.commands(5))


def submit_dag(tools: Tools, file: Path, dry_run: bool) -> Task:
    """After a failure DAGMan leaves a rescue file, by which the same command runs only what is left."""
    nodes = len(re.findall(r"^\s*(job|node|subdag|final)\s", source.read(file), re.IGNORECASE | re.MULTILINE))
    if not nodes:
        raise GlidepoolError(f"{file} names no JOB")
    if file.read_bytes().startswith(b"\xef\xbb\xbf"):
        raise GlidepoolError(f"{file} begins with a byte-order mark, which DAGMan cannot read; save it without one")
    text = source.read(file)
    inline = re.findall(r"(?im)^\s*submit[-_]description\s+(\S+)", text)
    for name, folder in re.findall(r"(?im)^\s*(?:job|node|final)\s+\S+\s+([^\s{@]\S*)(?:.*?\bdir\s+(\S+))?", text):
        # A script of the DAG's own may yet write it.
        if name not in inline and not Path(folder, name).exists() and not re.search(r"(?im)^\s*script\s", text):
            raise GlidepoolError(f"{file}: cannot find {Path(folder, name)}. Nothing is queued.")
    checked = tools.run("condor_dag_checker", file, check=False)
    if checked.returncode:
        raise GlidepoolError(" ".join((checked.stdout + checked.stderr).replace("=", " ").split())[-400:])
    if dry_run:
        return Task(0, nodes)
    if Path(f"{file}.lock").exists():
        raise GlidepoolError(f"{file} is running already. If it is not, delete {file}.lock")
    again = "-update_submit" if list(file.parent.glob(f"{file.name}.rescue*")) else "-force"
    programs = tools.home.runtime / "bin"
    tools.run("condor_submit_dag", again, "-no_submit", "-dagman", programs / "condor_dagman", file)
    said = tools.run("condor_submit", f"{file}.condor.sub").stdout
    return Task(int(re.findall(r"to cluster (\d+)", said)[-1]), nodes)


def _judge(tools: Tools, jobs: DryRun) -> list[dict[str, Any]]:
    kinds = jobs.kinds()[:KINDS_JUDGED]
    with suppress(control.FactoryDown):
        verdicts = control.ask(tools.home, "preview", ads=[(ad, user or owner.person()) for ad, user, _ in kinds])
        return [{"jobs": count, **verdict} for (*_, count), verdict in zip(kinds, verdicts, strict=False)]
    return []


class _Condor:
    def __init__(self, tools: Tools, given: Source, scratch: Path) -> None:
        self._tools, self._given, self._scratch = tools, given, scratch
        self._text = source.with_clean_lists(given.text, scratch)
        self._queue = ["-queue", source.with_clean_lists(f"queue {given.queue}", scratch)[6:]] if given.queue else []

    def dry_run(self, folders: Folders) -> tuple[DryRun, list[str]]:
        try:
            return self._dry_run(self._text, self._given.assignments)
        except GlidepoolError as error:
            if "No such directory" not in str(error):
                raise

        # HTCondor names only the first initialdir that is missing. Under another key it tells them all.
        def renamed(text: str) -> str:
            return re.sub(rf"(?im)(^\s*|\$\()({_FOLDER_KEYS})\b", r"\1glidepool_folder", text)

        more = [*map(renamed, self._given.assignments), 'MY.GlidepoolFolder="$(glidepool_folder)"']
        folders.make(set(self._dry_run(renamed(self._text), more)[0].strings("GlidepoolFolder")) - {""})
        return self._dry_run(self._text, self._given.assignments)

    def submit(self) -> int:
        said, _ = self._run(self._text, self._given.assignments)
        return int(re.findall(r"^(\d+)\.\d+ - ", said, re.MULTILINE)[0])

    def _dry_run(self, text: str, assignments: Sequence[str]) -> tuple[DryRun, list[str]]:
        ads = self._scratch / "ads"
        # Jobs that the schedd is to make later are made now, so that their files are checked too.
        late = re.compile(
            r"^[ \t]*(max_idle|max_materialize|materialize_max_idle)[ \t]*=.*$", re.IGNORECASE | re.MULTILINE
        )
        options = [f"-dry-run:cluster={STAND_IN_TASK}", str(ads), "-maxjobs", str(source.MOST_JOBS)]
        _, warnings = self._run(late.sub("", text), [*options, *(a for a in assignments if not late.match(a))])
        jobs = DryRun(ads.read_text(errors="replace") if ads.exists() else "")
        if not len(jobs):
            raise GlidepoolError(f"{self._given.name} queues no job: it needs a queue statement with at least one item")
        return jobs, warnings

    def _run(self, text: str, more: Sequence[str]) -> tuple[str, list[str]]:
        name, file = self._given.name, self._scratch / (Path(self._given.name).name or "job")
        file.write_text(text + "\n", encoding="utf-8")
        done = self._tools.run("condor_submit", "-terse", *more, file, *self._queue, timeout=None, check=False)
        stderr = re.sub(r"(?s)Warning: Use of multiple queue.*?statements\n", "", done.stderr)
        stderr = re.sub(r"https://\S+", "", stderr) if "multiple queue" in done.stderr else stderr
        said = [" ".join(part.split()) for part in re.split(r"(?=ERROR|WARNING)", stderr) if part.strip()]
        if done.returncode:
            raise GlidepoolError(f"{name}: {_in_our_words(said, file, text) or done.stdout.strip()}")
        return done.stdout, [line.removeprefix("WARNING: ") for line in said if line.startswith("WARNING")]


def _in_our_words(said: list[str], file: Path, text: str) -> str:
    errors = [line for line in said if "Failed to commit" not in line and not line.startswith("WARNING")]
    words = "; ".join(dict.fromkeys(re.sub(r"^ERROR:? *", "", line) for line in errors or said)).replace(
        str(file), "submit file"
    )
    words = re.sub(r"on Line (\d+) of submit file:(;?)", r"line \1:\2", words).replace(":;", ": not submit language;")
    words = re.sub(r"Can't open (\".*?\") with flags \d+ \((.*?)\)", r"cannot open \1: \2", words)
    if unread := re.match(r"Parse error in expression: \S+ = (.+?)(;|$)", words):
        numbers = [number for number, line in enumerate(text.split("\n"), 1) if unread[1] in " ".join(line.split())]
        words = f"line {numbers[0]}: {words}" if numbers else words
    return re.sub(r"; Failed to parse command file.*", "", words)
