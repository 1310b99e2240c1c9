"""Handing a submit file to HTCondor's own parser: first in a dry run, whose jobs are checked, and then for real."""

import os
import tempfile
from pathlib import Path

from glidepool.frontend.submission import datasets, judging, paths, queueing, submit_text
from glidepool.frontend.submission.condor_submit import CondorSubmit
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.frontend.submission.paths import Folders
from glidepool.frontend.submission.queueing import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.task_files import inputs, stores
from glidepool.pool.task_files.record import Kind, Record
from glidepool.pool.task_files.store import STAND_IN_TASK, Store

__all__ = ["Task", "submit"]

INPUTS_SHOWN = 1000  # by a dry run
# One command often follows another within a second, which is before the collector knows that the core is free again.
# So the core is kept for a moment. The schedd offers a kept core to a job at once only if that job is released.
_KEEPING_THE_CORE = ("keep_claim_idle=2", "hold=true")
_NO_ENVIRONMENT = ("getenv = false", "environment =", "env =", 'MY.Environment = ""')


def submit(tools: Tools, given: Source, confined: bool = False) -> Task:
    """All or nothing. Relative paths start from the current folder; if `confined`, no path may leave it."""
    given, warnings = datasets.expand(given, tools.home)
    with tempfile.TemporaryDirectory(prefix="glidepool-") as scratch, Folders() as folders:
        condor = CondorSubmit(tools, given, Path(scratch))
        jobs, said = condor.dry_run(folders)
        files = paths.check(jobs, given.name, confined)
        kinds = judging.judge(tools, jobs)
        if not given.force and not given.dry_run:
            judging.refuse_the_impossible(kinds, given.name)
        warnings += (
            said
            + submit_text.undefined_macros(given)
            + judging.warnings(kinds)
            + paths.shared_outputs(jobs)
        )
        told = tuple(dict.fromkeys(warnings))
        if given.dry_run:
            return Task(0, len(jobs), told, kinds, jobs.commands(5), files.shown()[:INPUTS_SHOWN])

        merges = jobs.has("GlidepoolParts")
        start = next(jobs.strings("Iwd")) if merges else str(Path.cwd())
        with queueing.new_store(
            tools, Kind.RUN if given.is_run else Kind.SUBMIT, start, given.is_run or merges
        ) as store:
            _keep_inputs(store, files)
            hides_environment = stores.is_shared(tools.home) and _keep_environments(store, jobs)
            folders.make(path for path in files.folders if str(STAND_IN_TASK) not in path)
            # A job that works in place would not fetch a URL, and cannot see into the pool's folder.
            defaults = ["should_transfer_files=YES"] if confined or files.has_urls else []
            is_one_command = given.is_run and len(jobs) == 1
            defaults += _KEEPING_THE_CORE if is_one_command else ()
            number = condor.submit(
                [queueing.naming(store), *defaults], _NO_ENVIRONMENT if hides_environment else ()
            )
            own_folder = stores.adopt(store, number)
            folders.make(path.replace(str(STAND_IN_TASK), str(number)) for path in files.folders)
            if is_one_command:
                Schedd(tools).release_task(number)
            folders.keep()
        return Task(
            number,
            len(jobs),
            told,
            kinds,
            jobs.commands(5),
            folder=own_folder and os.path.relpath(own_folder),
        )


def _keep_inputs(store: Store, files: paths.Files) -> None:
    found = inputs.keep(store, 0, files.starts, files.read)
    with Record(store) as record, record.transaction():
        record.protect(files.protected(found))


def _keep_environments(store: Store, jobs: DryRun) -> bool:
    """Returns whether they can be left out of the queue. Jobs that run on this machine have no hook to bring them."""
    environments = list(jobs.environments())
    if (
        not any(environments)
        or not jobs.are_all_for_pilots()
        or any("$$" in text for text in set(environments))
    ):
        return False
    inputs.keep_environments(store, environments)
    return True
