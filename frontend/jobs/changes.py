"""Changing jobs that are in the queue: hold, release, remove, and retry."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import JudgeJobs
from glidepool.factory.protocol.dataset_calls import GetDatasetName
from glidepool.frontend.submission import datasets, paths
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.pool import jobs
from glidepool.pool.errors import FactoryDown, GlidepoolError
from glidepool.pool.jobs import Target
from glidepool.pool.queue import late_jobs, retrying, selection
from glidepool.pool.queue.late_jobs import LateTask
from glidepool.pool.queue.retrying import NewNeeds
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import Selection
from glidepool.pool.security import unix_accounts
from glidepool.pool.task_files import inputs
from glidepool.pool.task_files.store import Store


def hold(schedd: Schedd, targets: Sequence[Target]) -> list[str]:
    return _act(
        schedd,
        targets,
        selection.WAITING | selection.RUNNING,
        "waiting or running",
        lambda which: schedd.hold(which, "by glidepool hold"),
        takes_unmade=lambda task: not task.is_held,
    )


def release(schedd: Schedd, targets: Sequence[Target]) -> list[str]:
    return _act(
        schedd,
        targets,
        selection.HELD,
        "held",
        schedd.release,
        takes_unmade=lambda task: task.is_held,
    )


def remove(schedd: Schedd, targets: Sequence[Target]) -> list[str]:
    return _act(
        schedd,
        targets,
        ~selection.REMOVED,
        "in the queue",
        lambda which: schedd.remove(which, "by glidepool rm"),
        takes_unmade=lambda task: True,
    )


def retry(schedd: Schedd, targets: Sequence[Target], needs: NewNeeds) -> list[str]:
    """Jobs that failed, and those that a fault has held, run again under their own ids."""
    which = _named(targets) & (selection.FAILED | selection.HELD_BY_FAULT)
    owners = schedd.owners(which)
    if not owners:
        return []
    # A merge that gave up for want of these parts must wait for them again.
    clusters = {cluster for cluster, _ in map(jobs.parse, owners)}
    which |= selection.in_clusters(clusters) & selection.WAITING_MERGE & selection.HELD_BY_FAULT
    owners = schedd.owners(which)
    _refuse_the_impossible(schedd, which, needs)
    _require_unchanged_datasets(schedd, which)
    retrying.retry(schedd, which, needs, edition=_read_inputs_afresh(schedd, which))
    return _confirmed(schedd, owners, unchanged=which & retrying.NOT_RETRIED)


def _refuse_the_impossible(schedd: Schedd, which: Selection, needs: NewNeeds) -> None:
    if not any(needs):
        return
    for job in schedd.find(which, most=1):
        with suppress(FactoryDown):
            for verdict in client.ask(
                schedd.home, JudgeJobs([(needs.sample_ad(job.vo), job.user)])
            ):
                if verdict["refusal"]:
                    raise GlidepoolError(
                        f"{job.id} could then never run: {verdict['refusal']}. Nothing is changed."
                    )


def _require_unchanged_datasets(schedd: Schedd, which: Selection) -> None:
    for ticket in retrying.tickets(schedd, which):
        if name := client.ask(schedd.home, GetDatasetName(ticket)):
            datasets.require_unchanged("nothing is retried", name, schedd.home)


def _read_inputs_afresh(schedd: Schedd, which: Selection) -> int:
    """Returns the new edition's number. Jobs whose stores have none by that number read their files as they start."""
    edition = time.time_ns() // 1000
    for store, ads in retrying.inputs_by_store(schedd, which, unix_accounts.account()).items():
        readings = paths.readings(DryRun.of_queued(ads))
        read = {path for reading in readings for path in reading.paths()}
        if missing := sorted(path for path in read if not os.access(path, os.F_OK)):
            raise GlidepoolError(f"cannot find {missing[0]}. Nothing is retried.")
        if os.access(store, os.W_OK):
            inputs.keep(Store(store), edition, {reading.start for reading in readings}, read)
    return edition


def _act(
    schedd: Schedd,
    targets: Sequence[Target],
    state: Selection,
    in_words: str,
    action: Callable[[Selection], bool],
    takes_unmade: Callable[[LateTask], bool],
) -> list[str]:
    """Apply the action to those of the targets' jobs that are in this state."""
    named = _named(targets)
    which = named & state
    owners = schedd.owners(which)
    for task in filter(takes_unmade, late_jobs.tasks(schedd.tools, named)):
        owners |= dict.fromkeys(task.ids(), task.owner)
    if not owners:
        raise GlidepoolError(
            f"nothing of {' '.join(map(str, targets))} is {in_words}. See: glidepool q"
        )
    has_succeeded = action(named & (selection.TASK_ITSELF | state))
    if has_succeeded and set(owners.values()) == {unix_accounts.account()}:
        return list(owners)
    return _confirmed(
        schedd, owners, unchanged=which
    )  # HTCondor passes over other users' jobs in silence


def _confirmed(schedd: Schedd, owners: dict[str, str], unchanged: Selection) -> list[str]:
    if kept := [job for job in schedd.owners(unchanged) if job in owners]:
        raise GlidepoolError(
            f"{len(kept)} of {len(owners)} not changed: {kept[0]} belongs to {owners[kept[0]]}"
        )
    return list(owners)


def _named(targets: Sequence[Target]) -> Selection:
    if not targets:
        raise GlidepoolError("name the tasks or jobs")
    return selection.named(targets)
