"""Running HTCondor's own condor_submit on a submit file, and putting what it says into our words."""

import re
from collections.abc import Sequence
from pathlib import Path

from glidepool.frontend.submission import queue_statements, submit_text
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.frontend.submission.paths import Folders
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files.store import STAND_IN_TASK

_FOLDER_KEYS = r"initial_?dir|iwd"
_LATE = re.compile(
    r"^[ \t]*(max_idle|max_materialize|materialize_max_idle)[ \t]*=.*$",
    re.IGNORECASE | re.MULTILINE,
)


class CondorSubmit:
    def __init__(self, tools: Tools, given: Source, scratch: Path, start: Path = Path()) -> None:
        """Relative paths begin in the folder `start`."""
        self._tools, self._given, self._scratch, self._start = tools, given, scratch, start
        self._text, queue = queue_statements.prepare(given, scratch, start)
        self._queue = ["-queue", queue] if queue else []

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
        missing = set(self._dry_run(renamed(self._text), more)[0].strings("GlidepoolFolder")) - {""}
        folders.make(str(self._start / folder) for folder in missing)
        return self._dry_run(self._text, self._given.assignments)

    def submit(self, defaults: Sequence[str], overrides: Sequence[str]) -> int:
        """The file's own lines come after the `defaults`, and before the `overrides`."""
        text = queue_statements.with_lines_before(self._text, overrides)
        said, _ = self._run(text, [*defaults, *self._given.assignments])
        return int(re.findall(r"^(\d+)\.\d+ - ", said, re.MULTILINE)[0])

    def _dry_run(self, text: str, assignments: Sequence[str]) -> tuple[DryRun, list[str]]:
        ads = self._scratch / "ads"
        ads.unlink(missing_ok=True)
        # Jobs that the schedd is to make later are made now, so that their files are checked too.
        options = [
            f"-dry-run:cluster={STAND_IN_TASK}",
            str(ads),
            "-maxjobs",
            str(submit_text.MOST_JOBS),
        ]
        _, warnings = self._run(
            _LATE.sub("", text), [*options, *(a for a in assignments if not _LATE.match(a))]
        )
        jobs = DryRun(ads.read_text(errors="surrogateescape") if ads.exists() else "")
        if not len(jobs):
            raise GlidepoolError(
                f"{self._given.name} queues no job: it needs a queue statement with at least one item"
            )
        return jobs, warnings

    def _run(self, text: str, more: Sequence[str]) -> tuple[str, list[str]]:
        name, file = (
            self._given.name,
            self._scratch / "submit" / (Path(self._given.name).name or "job"),
        )
        file.parent.mkdir(exist_ok=True)
        file.write_text(text + "\n", encoding="utf-8", errors="surrogateescape")
        words = ("-terse", *more, str(file), *self._queue)
        done = self._tools.run("condor_submit", *words, cwd=self._start, timeout=None, check=False)
        stderr = re.sub(r"(?s)Warning: Use of multiple queue.*?statements\n", "", done.stderr)
        stderr = re.sub(r"https://\S+", "", stderr) if "multiple queue" in done.stderr else stderr
        said = [
            " ".join(part.split())
            for part in re.split(r"(?=ERROR|WARNING)", stderr)
            if part.strip()
        ]
        if done.returncode:
            raise GlidepoolError(
                f"{name}: {_in_our_words(said, file, text) or done.stdout.strip()}"
            )
        return done.stdout, [
            line.removeprefix("WARNING: ") for line in said if line.startswith("WARNING")
        ]


def _in_our_words(said: list[str], file: Path, text: str) -> str:
    errors = [
        line for line in said if "Failed to commit" not in line and not line.startswith("WARNING")
    ]
    words = "; ".join(
        dict.fromkeys(re.sub(r"^ERROR:? *", "", line) for line in errors or said)
    ).replace(str(file), "submit file")
    words = re.sub(r"on Line (\d+) of submit file:(;?)", r"line \1:\2", words).replace(
        ":;", ": not submit language;"
    )
    words = re.sub(r"Can't open (\".*?\") with flags \d+ \((.*?)\)", r"cannot open \1: \2", words)
    if unread := re.match(r"Parse error in expression: \S+ = (.+?)(;|$)", words):
        numbers = [
            number
            for number, line in enumerate(text.split("\n"), 1)
            if unread[1] in " ".join(line.split())
        ]
        words = f"line {numbers[0]}: {words}" if numbers else words
    return re.sub(r"; Failed to parse command file.*", "", words)
