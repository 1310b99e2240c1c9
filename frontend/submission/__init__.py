"""Handing a submit file to HTCondor: first in a dry run, whose jobs are checked, then for real."""

import os
import tempfile
from pathlib import Path

from glidepool.frontend.submission import datasets, judging, macros, paths, queueing
from glidepool.frontend.submission.condor_submit import CondorSubmit
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.frontend.submission.paths import NewFolders
from glidepool.frontend.submission.queueing import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor.tools import Tools
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.task_files import inputs, stores
from glidepool.pool.task_files.record import Record, TaskKind
from glidepool.pool.task_files.store import STAND_IN_TASK, Store

__all__ = ["Task", "submit"]

COMMANDS_SHOWN = 5
INPUTS_SHOWN = 1000  # by a dry run
# One command often follows another within a second, which is before the collector knows that the
# core is free again. So the core is kept for a moment. The schedd offers a kept core to a job at
# once only if that job is released, so the job is submitted on hold.
_KEEPING_THE_CORE = ("keep_claim_idle=2", "hold=true")
_NO_ENVIRONMENT = ("getenv = false", "environment =", "env =", 'MY.Environment = ""')


def submit(tools: Tools, given: Source, confined: bool = False) -> Task:
    """Queue all of a file's jobs, or none.

    Relative paths start from the current folder. If `confined`, no path may leave it.
    """
    given, warnings = datasets.expand(given, tools.home)
    with tempfile.TemporaryDirectory(prefix="glidepool-") as scratch, NewFolders() as folders:
        condor = CondorSubmit(tools, given, Path(scratch))
        jobs, condor_warnings = condor.dry_run(folders)
        files = paths.check(jobs, given.name, confined)
        kinds = judging.judge(tools, jobs)
        if not given.force and not given.dry_run:
            judging.refuse_the_impossible(kinds, given.name)
        warnings += condor_warnings
        warnings += macros.warn_of_undefined(given)
        warnings += judging.warnings(kinds)
        warnings += paths.shared_outputs(jobs)
        distinct_warnings = tuple(dict.fromkeys(warnings))
        commands = jobs.commands(COMMANDS_SHOWN)
        if given.dry_run:
            shown = files.shown()[:INPUTS_SHOWN]
            return Task(0, len(jobs), distinct_warnings, kinds, commands, inputs=shown)

        kind = TaskKind.RUN if given.is_run else TaskKind.SUBMIT
        has_merge = jobs.has("GlidepoolParts")
        start = next(jobs.strings("Iwd")) if has_merge else str(Path.cwd())
        is_one_command = given.is_run and len(jobs) == 1
        with queueing.new_store(tools, kind, start, owns_folder=given.is_run or has_merge) as store:
            _keep_inputs(store, files)
            hides_environment = stores.is_shared(tools.home) and _keep_environments(store, jobs)
            # A folder that has the task's number in its name can be made only once that is known.
            folders.make(path for path in files.folders if str(STAND_IN_TASK) not in path)
            defaults = [queueing.naming(store)]
            if confined or files.has_urls:
                # A job that works in place would not fetch a URL, and cannot see into the pool's
                # folder.
                defaults.append("should_transfer_files=YES")
            if is_one_command:
                defaults += _KEEPING_THE_CORE
            number = condor.submit(defaults, _NO_ENVIRONMENT if hides_environment else ())
            own_folder = stores.adopt(store, number)
            folders.make(path.replace(str(STAND_IN_TASK), str(number)) for path in files.folders)
            if is_one_command:
                Schedd(tools).release_task(number)
            folders.keep()
        folder = os.path.relpath(own_folder) if own_folder else ""
        return Task(number, len(jobs), distinct_warnings, kinds, commands, folder=folder)


def _keep_inputs(store: Store, files: paths.Files) -> None:
    """Keep the inputs as they are now, and note which of them no result may replace."""
    found = inputs.keep(store, 0, files.starts, files.read)
    with Record(store) as record, record.transaction():
        record.protect(files.protected(found))


def _keep_environments(store: Store, jobs: DryRun) -> bool:
    """Put the jobs' environments in the store, and say whether the queue can do without them."""
    environments = list(jobs.environments())
    if not any(environments):
        return False
    if not jobs.are_all_for_pilots():
        return False  # Jobs that run on this machine have no hook to bring them.
    if any("$$" in text for text in set(environments)):
        return False  # HTCondor expands $$() only in what the queue holds.
    inputs.keep_environments(store, environments)
    return True
