"""The pages about tasks and jobs."""

import io
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import PurePath
from typing import NamedTuple

from glidepool.frontend.api import GlidepoolError, JobState, Pool
from glidepool.frontend.reports import csv_export
from glidepool.frontend.submission import submit_text
from glidepool.frontend.web import form
from glidepool.frontend.web.routing import Download, Given, GoTo, Page, Pages, text_download
from glidepool.frontend.web.task_folders import TaskFolders
from glidepool.pool import jobs, units
from glidepool.pool.errors import NotQueued, Replaced

SHOWN = 50  # tasks, jobs or files on one page
TASK = r"/tasks/{task:\d{1,9}}"
JOB = r"/jobs/{job:\d{1,9}\.\d{1,9}}"


class _Tail(NamedTuple):
    """The end of a job's standard output or error."""

    text: str = ""
    gone: str = ""
    """Why there is no text, if its file has been replaced."""


def add(pages: Pages, pool: Pool, folders: TaskFolders) -> None:
    """Add the routes of these pages."""
    _add_tasks(pages, pool, folders)
    _add_downloads(pages, pool, folders)
    _add_jobs(pages, pool, folders)
    _add_form(pages, pool, folders)


def _add_tasks(pages: Pages, pool: Pool, folders: TaskFolders) -> None:
    @pages.route("GET", "/tasks")
    def tasks(given: Given) -> Page:
        skip = _skip(given)
        # Without the factory, each look at the history would copy the whole ledger.
        pool.ping()
        # The history is asked for first, since that brings the ledger up to date.
        ended = pool.past(most=skip + SHOWN + 1, causes=False).tasks
        in_queue = pool.tasks()
        queued = {row.task: row for row in reversed(in_queue.tasks)}
        rows = [*queued.values(), *(row for row in reversed(ended) if row.task not in queued)]
        values = {
            "age": in_queue.age,
            "tasks": rows[skip : skip + SHOWN],
            "skip": skip,
            "step": SHOWN,
            "more": len(rows) > skip + SHOWN,
        }
        return Page("tasks", values)

    @pages.route("GET", TASK)
    def task(given: Given) -> Page | GoTo:
        number = int(given["task"])
        skip = _skip(given)
        state = next((state for state in JobState if state == given.get("state")), None)
        pool.ping()
        # Most of a page's time goes on waiting for the factory or the schedd, so it asks at once.
        with ThreadPoolExecutor() as threads:
            asked_why = threads.submit(pool.why, number)
            asked_overview = threads.submit(pool.tasks, number)
            asked_past = threads.submit(pool.past, number)
            asked_queued = threads.submit(_queued, pool, number, state)
            asked_ended = threads.submit(
                pool.history, number, state=state, most=SHOWN + 1, skip=skip
            )
        why = asked_why.result()
        rows = asked_overview.result().tasks
        causes = asked_past.result().causes
        queued = asked_queued.result()
        ended = asked_ended.result()
        if not rows:
            # The number is that of a node of a DAG, which is no task of its own.
            return GoTo(f"/jobs/{number}.0")
        summary = rows[0]
        folders.fetch(number, ended=summary.succeeded + summary.failed)
        listed = ended[:SHOWN]
        if not skip:
            # Only ended jobs are paged. Those in the queue are on the first page.
            listed = queued + listed
        values = {
            "task": summary,
            "why": why,
            "causes": causes,
            "queued": queued,
            "jobs": sorted(listed, key=jobs.order),
            "state": state or "",
            "warnings": folders.warnings(number),
            "skip": skip,
            "step": SHOWN,
            "more": len(ended) > SHOWN,
            "results": folders.results(number, SHOWN + 1),
        }
        return Page("task", values)


def _add_downloads(pages: Pages, pool: Pool, folders: TaskFolders) -> None:
    @pages.route("GET", TASK + "/files/{path:.+}")
    def result(given: Given) -> Download:
        file = folders.open(int(given["task"]), given["path"])
        return Download(PurePath(given["path"]).name, file)

    @pages.route("GET", TASK + "/results.zip")
    def archive(given: Given) -> Download:
        return Download(f"task-{given['task']}.zip", folders.archive(int(given["task"])))

    @pages.route("GET", TASK + "/attempts.csv")
    def attempts(given: Given) -> Download:
        rows = csv_export.attempt_rows(pool.history(given["task"]))
        text = io.StringIO()
        csv_export.write_csv(text, csv_export.ATTEMPT_COLUMNS, rows)
        return text_download(f"task-{given['task']}.csv", text.getvalue())

    @pages.route("GET", JOB + "/{stream:output|error}")
    def stream(given: Given) -> Download:
        job = pool.job(given["job"])
        error = given["stream"] == "error"
        path = job.error if error else job.output
        return Download(PurePath(path).name, folders.stream(job, error))


def _add_jobs(pages: Pages, pool: Pool, folders: TaskFolders) -> None:
    @pages.route("GET", JOB)
    def job(given: Given) -> Page:
        name = given["job"]
        pool.ping()
        with ThreadPoolExecutor() as threads:
            asked_job = threads.submit(pool.job, name)
            why = threads.submit(pool.why, name)
            found = asked_job.result()
            output = threads.submit(_tail, pool, folders, found, error=False)
            error = threads.submit(_tail, pool, folders, found, error=True)
        values = {
            "job": found,
            "why": why.result(),
            "tails": {"output": output.result(), "error": error.result()},
            "is_mine": folders.is_mine(found.user),
        }
        return Page("job", values)

    @pages.route("POST", r"/change/{target:[\d.]{1,19}}/{verb:retry|remove|release}")
    def change(given: Given) -> GoTo:
        target = given["target"]
        if given["verb"] == "remove":
            pool.remove(target)
        elif given["verb"] == "release":
            pool.release(target)
        else:
            _retry(pool, target, given)
        return GoTo(f"/jobs/{target}" if "." in target else f"/tasks/{target}")


def _add_form(pages: Pages, pool: Pool, folders: TaskFolders) -> None:
    def form_page(typed: Given, problem: str = "") -> Page:
        with ThreadPoolExecutor() as threads:
            status = threads.submit(pool.status)
            datasets = threads.submit(pool.data.all)
        values = {
            "status": status.result(),
            "datasets": datasets.result(),
            "typed": typed,
            "problem": problem,
        }
        return Page("new", values, HTTPStatus.BAD_REQUEST if problem else HTTPStatus.OK)

    @pages.route("GET", "/new")
    def new(given: Given) -> Page:
        return form_page({})

    @pages.route("POST", "/new")
    def submit(given: Given) -> Page | GoTo:
        try:
            task = folders.submit(given["files"], lambda: form.submit(pool, given))
        except NotQueued as refusal:
            # The form has neither the command `run` nor the option --force, so it names neither.
            source = "" if refusal.source == submit_text.RUN else f"{refusal.source}: "
            return form_page(given, source + refusal.problem)
        except (GlidepoolError, ValueError) as error:
            return form_page(given, str(error))
        return GoTo(f"/tasks/{task.task}")


def _queued(pool: Pool, task: int, state: JobState | None) -> list[jobs.Job]:
    if state in jobs.ENDED:
        return []
    return pool.queue(task, state=state, most=SHOWN)


def _retry(pool: Pool, target: str, given: Given) -> None:
    memory = given.get("memory", "").strip()
    time = given.get("time", "").strip()
    megabytes = units.megabytes(memory) if memory else None
    seconds = units.seconds(time) if time else None
    if not pool.retry(target, memory=megabytes, seconds=seconds):
        raise GlidepoolError(f"nothing of {target} has failed, or is held by a fault")


def _skip(given: Given) -> int:
    text = given.get("skip", "0")
    if not (text.isdecimal() and len(text) < 10):
        raise GlidepoolError(f"{text!r} is not a number of rows to skip")
    return int(text)


def _tail(pool: Pool, folders: TaskFolders, job: jobs.Job, error: bool) -> _Tail:
    try:
        if job.state is not JobState.RUNNING:
            folders.require_own_stream(job, error)
        return _Tail(text=pool.tail(job.id, error).decode(errors="replace"))
    except Replaced as replaced:
        return _Tail(gone=str(replaced))
    except GlidepoolError:
        return _Tail()
