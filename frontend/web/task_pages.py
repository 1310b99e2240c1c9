"""The pages about tasks and jobs."""

import io
from pathlib import PurePath

from glidepool.frontend.api import GlidepoolError, JobState, Pool
from glidepool.frontend.reports import csv_export
from glidepool.frontend.web import form
from glidepool.frontend.web.routing import Download, Given, GoTo, Page, Pages, together
from glidepool.frontend.web.task_folders import Folders
from glidepool.pool import jobs, units
from glidepool.pool.errors import Replaced

SHOWN = 50  # tasks, jobs or files on one page
TASK, JOB = r"/tasks/{task:\d{1,9}}", r"/jobs/{job:\d{1,9}\.\d{1,9}}"


def add(pages: Pages, pool: Pool, folders: Folders) -> None:
    _add_tasks(pages, pool, folders)
    _add_downloads(pages, pool, folders)

    @pages.route("GET", JOB)
    def job(given: Given) -> Page:
        name = given["job"]
        pool.ping()
        seen = together(job=lambda: pool.job(name), why=lambda: pool.why(name))
        tails = together(
            output=lambda: _tail(pool, folders, seen["job"], False),
            error=lambda: _tail(pool, folders, seen["job"], True),
        )
        return Page("job", seen | {"tails": tails, "is_mine": folders.is_mine(seen["job"].user)})

    @pages.route("POST", r"/change/{target:[\d.]{1,19}}/{verb:retry|remove|release}")
    def change(given: Given) -> GoTo:
        target, memory, time = (
            given["target"],
            given.get("memory", "").strip(),
            given.get("time", "").strip(),
        )
        if given["verb"] != "retry":
            getattr(pool, given["verb"])(target)
        elif not pool.retry(
            target,
            memory=units.megabytes(memory) if memory else None,
            seconds=units.seconds(time) if time else None,
        ):
            raise GlidepoolError(f"nothing of {target} has failed, or is held by a fault")
        return GoTo(f"/jobs/{target}" if "." in target else f"/tasks/{target}")

    def blank(typed: Given, problem: str = "") -> Page:
        seen = together(status=pool.status, datasets=pool.data.all)
        return Page("new", seen | {"typed": typed, "problem": problem}, 400 if problem else 200)

    @pages.route("GET", "/new")
    def new(given: Given) -> Page:
        return blank({})

    @pages.route("POST", "/new")
    def submit(given: Given) -> Page | GoTo:
        try:
            task = folders.submit(given["files"], lambda: form.submit(pool, given))
        except (GlidepoolError, ValueError) as error:
            return blank(
                given,
                str(error).removeprefix("run: ").removesuffix(" To queue it anyway, add --force"),
            )
        return GoTo(f"/tasks/{task.task}")


def _add_tasks(pages: Pages, pool: Pool, folders: Folders) -> None:
    @pages.route("GET", "/tasks")
    def tasks(given: Given) -> Page:
        skip = _skip(given)
        pool.ping()  # without the factory, each look would copy the whole ledger
        ended = pool.past(
            most=skip + SHOWN + 1, causes=False
        ).tasks  # first, since it brings the books up to date
        seen = pool.tasks()
        queued = {row.task: row for row in reversed(seen.tasks)}
        rows = [*queued.values(), *(row for row in reversed(ended) if row.task not in queued)]
        return Page(
            "tasks",
            {
                "age": seen.age,
                "tasks": rows[skip:][:SHOWN],
                "skip": skip,
                "step": SHOWN,
                "more": len(rows) > skip + SHOWN,
            },
        )

    @pages.route("GET", TASK)
    def task(given: Given) -> Page | GoTo:
        number, skip = int(given["task"]), _skip(given)
        state = next((state for state in JobState if state == given.get("state")), None)
        pool.ping()
        seen = together(
            why=lambda: pool.why(number),
            rows=lambda: pool.tasks(number).tasks,
            causes=lambda: pool.past(number).causes,
            queued=lambda: (
                [] if state in jobs.ENDED else pool.queue(number, state=state, most=SHOWN)
            ),
            ended=lambda: pool.history(number, state=state, most=SHOWN + 1, skip=skip),
        )
        if not seen["rows"]:
            return GoTo(f"/jobs/{number}.0")  # a node of a DAG
        folders.fetch(number, seen["rows"][0].succeeded + seen["rows"][0].failed)
        listed = sorted([*seen["queued"] * (not skip), *seen["ended"][:SHOWN]], key=jobs.order)
        values = {
            "task": seen["rows"][0],
            "jobs": listed,
            "state": state or "",
            "warnings": folders.warnings(number),
        }
        values |= {"skip": skip, "step": SHOWN, "more": len(seen["ended"]) > SHOWN}
        return Page("task", seen | values | {"results": folders.results(number, SHOWN + 1)})


def _add_downloads(pages: Pages, pool: Pool, folders: Folders) -> None:
    @pages.route("GET", TASK + "/files/{path:.+}")
    def result(given: Given) -> Download:
        return Download(
            PurePath(given["path"]).name, folders.open(int(given["task"]), given["path"])
        )

    @pages.route("GET", TASK + "/results.zip")
    def archive(given: Given) -> Download:
        return Download(f"task-{given['task']}.zip", folders.archive(int(given["task"])))

    @pages.route("GET", TASK + "/attempts.csv")
    def attempts(given: Given) -> Download:
        text = io.StringIO()
        csv_export.write_csv(
            text, csv_export.ATTEMPT_COLUMNS, csv_export.attempt_rows(pool.history(given["task"]))
        )
        return Download(f"task-{given['task']}.csv", io.BytesIO(text.getvalue().encode()))

    @pages.route("GET", JOB + "/{stream:output|error}")
    def stream(given: Given) -> Download:
        job, error = pool.job(given["job"]), given["stream"] == "error"
        return Download(
            PurePath(job.error if error else job.output).name, folders.stream(job, error)
        )


def _skip(given: Given) -> int:
    text = given.get("skip", "0")
    if not (text.isdecimal() and len(text) < 10):
        raise GlidepoolError(f"{text!r} is not a number of rows to skip")
    return int(text)


def _tail(pool: Pool, folders: Folders, job: jobs.Job, error: bool) -> dict[str, str]:
    """The end of the stream as `text`, or why that is `gone`."""
    try:
        if job.state is not JobState.RUNNING:
            folders.require_own_stream(job, error)
        return {"text": pool.tail(job.id, error).decode(errors="replace"), "gone": ""}
    except GlidepoolError as problem:
        return {"text": "", "gone": str(problem) if isinstance(problem, Replaced) else ""}
