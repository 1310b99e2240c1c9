"""Running HTCondor's own condor_submit on a submit file, and putting what it says in our words."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glidepool.frontend.submission import queue_statements, submit_text
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.frontend.submission.paths import NewFolders
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError, NotQueued
from glidepool.pool.task_files.store import STAND_IN_TASK

# The key for a job's folder, where it is set or is used as a macro.
_FOLDER_KEY = re.compile(r"(?im)(^\s*|\$\()(initial_?dir|iwd)\b")
# The keys that leave it to the schedd to make jobs later.
_LATE_JOBS = re.compile(r"(?im)^[ \t]*(max_idle|max_materialize|materialize_max_idle)[ \t]*=.*$")
# HTCondor's words for a file that is not there, as they are or as `_in_our_words` has them.
_NOT_THERE = re.compile(r"cannot open|No such file|does not exist", re.IGNORECASE)


class CondorRefused(NotQueued):
    """condor_submit has turned down a submit file. It has no codes, so its words tell why."""

    def __init__(self, name: str, complaint: str) -> None:
        super().__init__(name, complaint)
        self.lacks_folder = "No such directory" in complaint
        self.lacks_file = bool(_NOT_THERE.search(complaint))


class Trial(NamedTuple):
    """The jobs that a dry run has made, and HTCondor's warnings."""

    jobs: DryRun
    warnings: list[str]


class _Report(NamedTuple):
    """What condor_submit has printed when it succeeded."""

    stdout: str
    warnings: list[str]


class CondorSubmit:
    """Runs condor_submit on one submit file, whose relative paths begin in the folder `start`."""

    def __init__(self, tools: Tools, given: Source, scratch: Path, start: Path = Path()) -> None:
        self._tools = tools
        self._given = given
        self._scratch = scratch
        self._start = start
        prepared = queue_statements.prepare(given, scratch, start)
        self._text = prepared.text
        self._queue_option = ["-queue", prepared.queue] if prepared.queue else []

    def dry_run(self, folders: NewFolders) -> Trial:
        """Make the jobs without queueing them. Any initialdir that is missing is made first."""
        try:
            return self._dry_run(self._text, self._given.assignments)
        except CondorRefused as refusal:
            if not refusal.lacks_folder:
                raise
        folders.make(str(self._start / folder) for folder in self._initial_folders())
        return self._dry_run(self._text, self._given.assignments)

    def submit(self, defaults: Sequence[str], overrides: Sequence[str]) -> int:
        """Queue the jobs, and return their task.

        The file's own lines come after the `defaults`, and before the `overrides`.
        """
        text = queue_statements.with_lines_before(self._text, overrides)
        report = self._run(text, [*defaults, *self._given.assignments])
        return int(re.findall(r"^(\d+)\.\d+ - ", report.stdout, re.MULTILINE)[0])

    def _initial_folders(self) -> set[str]:
        """Every job's initialdir.

        HTCondor names only the first that is missing. Under another key it tells them all.
        """

        def renamed(text: str) -> str:
            return _FOLDER_KEY.sub(r"\1glidepool_folder", text)

        assignments = [renamed(assignment) for assignment in self._given.assignments]
        assignments.append('MY.GlidepoolFolder="$(glidepool_folder)"')
        trial = self._dry_run(renamed(self._text), assignments)
        return set(trial.jobs.strings("GlidepoolFolder")) - {""}

    def _dry_run(self, text: str, assignments: Sequence[str]) -> Trial:
        ads = self._scratch / "ads"
        ads.unlink(missing_ok=True)
        options = [f"-dry-run:cluster={STAND_IN_TASK}", str(ads)]
        options += ["-maxjobs", str(submit_text.MOST_JOBS)]
        # Jobs that the schedd is to make later are made now, so that their files are checked too.
        options += [assignment for assignment in assignments if not _LATE_JOBS.match(assignment)]
        report = self._run(_LATE_JOBS.sub("", text), options)
        jobs = DryRun(ads.read_text(errors="surrogateescape") if ads.exists() else "")
        if not len(jobs):
            raise GlidepoolError(
                f"{self._given.name} queues no job: "
                "it needs a queue statement with at least one item"
            )
        is_late = _LATE_JOBS.search(text) or any(map(_LATE_JOBS.match, assignments))
        if is_late and jobs.are_any_held():
            raise NotQueued(
                self._given.name,
                "hold cannot go with max_idle or max_materialize, "
                "since HTCondor would run the jobs all the same",
            )
        return Trial(jobs, report.warnings)

    def _run(self, text: str, options: Sequence[str]) -> _Report:
        file = self._scratch / "submit" / (Path(self._given.name).name or "job")
        file.parent.mkdir(exist_ok=True)
        file.write_text(text + "\n", encoding="utf-8", errors="surrogateescape")
        words = ("-terse", *options, str(file), *self._queue_option)
        done = self._tools.run("condor_submit", *words, cwd=self._start, timeout=None, check=False)
        messages = _messages(done.stderr)
        if done.returncode:
            complaint = _in_our_words(messages, file, text) or done.stdout.strip()
            raise CondorRefused(self._given.name, complaint)
        warnings = [
            message.removeprefix("WARNING: ")
            for message in messages
            if message.startswith("WARNING")
        ]
        return _Report(done.stdout, warnings)


def _messages(stderr: str) -> list[str]:
    """Each error and warning as one line, less the advice against several queue statements."""
    if "multiple queue" in stderr:
        stderr = re.sub(r"(?s)Warning: Use of multiple queue.*?statements\n", "", stderr)
        stderr = re.sub(r"https://\S+", "", stderr)
    parts = re.split(r"(?=ERROR|WARNING)", stderr)
    return [" ".join(part.split()) for part in parts if part.strip()]


def _in_our_words(messages: list[str], file: Path, text: str) -> str:
    """One line on what is wrong with `text`, which does not name our temporary `file`."""
    errors = [
        message
        for message in messages
        if "Failed to commit" not in message and not message.startswith("WARNING")
    ]
    distinct = dict.fromkeys(re.sub(r"^ERROR:? *", "", message) for message in errors or messages)
    words = "; ".join(distinct).replace(str(file), "submit file")
    words = re.sub(r"on Line (\d+) of submit file:(;?)", r"line \1:\2", words)
    words = words.replace(":;", ": not submit language;")
    words = re.sub(r"Can't open (\".*?\") with flags \d+ \((.*?)\)", r"cannot open \1: \2", words)
    # HTCondor quotes an expression that it cannot parse, but does not say on which line it is.
    if unparsed := re.match(r"Parse error in expression: \S+ = (.+?)(;|$)", words):
        for number, line in enumerate(text.split("\n"), 1):
            if unparsed[1] in " ".join(line.split()):
                words = f"line {number}: {words}"
                break
    return re.sub(r"; Failed to parse command file.*", "", words)
