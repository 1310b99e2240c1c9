"""Changing jobs that are in the queue: hold, release, remove, and retry."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from glidepool.factory.protocol import client
from glidepool.frontend.submission import datasets, paths
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.pool import jobs
from glidepool.pool.condor import submit_dialects
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Target
from glidepool.pool.security import unix_accounts
from glidepool.pool.task_files import inputs
from glidepool.pool.task_files.store import Store

_FAILED = "JobStatus == 4 && GlidepoolFailed =?= true"
# Not by a person, and not for spooling.
_HELD_BY_FAULT = 'JobStatus == 5 && (!member(HoldReasonCode, {1, 15, 16}) || regexp("^for want of data", HoldReason))'
# What a job reads: by the names that the queue has it under, and those that the job was submitted with.
_READ = {
    "GlidepoolInputList": "TransferInput",
    "GlidepoolIn": "In",
    "GlidepoolSendsProgram": "TransferExecutable",
    "Cmd": "Cmd",
    "Iwd": "Iwd",
}
# What HTCondor remembers of the last try, and would act on.
_AFRESH = {
    "GlidepoolRetried": "true",
    "NumJobCompletions": "0",
    "CompletionDate": "0",
    "GlidepoolGivenUp": "undefined",
    "VacateReason": "undefined",
    "VacateReasonCode": "undefined",
    "TerminationPending": "false",
    "NumVacatesByReason": "undefined",
    "LastRemoteWallClockTime": "undefined",
}


def hold(tools: Tools, targets: Sequence[Target]) -> list[str]:
    return _act(
        tools,
        targets,
        "member(JobStatus, {1, 2, 6, 7})",
        "waiting or running",
        "condor_hold",
        "-reason",
        "by glidepool hold",
    )


def release(tools: Tools, targets: Sequence[Target]) -> list[str]:
    return _act(tools, targets, "JobStatus == 5", "held", "condor_release")


def remove(tools: Tools, targets: Sequence[Target]) -> list[str]:
    return _act(tools, targets, "JobStatus != 3", "in the queue", "condor_rm", "-reason", "by glidepool rm")


def retry(
    tools: Tools, targets: Sequence[Target], memory: int | None, seconds: float | None, disk: int | None
) -> list[str]:
    """Jobs that failed, and those that a fault has held, run again under their own ids."""
    named = _named(targets)
    which = f"{named} && (({_FAILED}) || ({_HELD_BY_FAULT}))"
    ids = _ids(tools, which)
    if not ids:
        return []
    # A merge that gave up for want of these parts must wait for them again.
    clusters = ", ".join({job.partition(".")[0] for job in ids})
    merges = (
        f'member(ClusterId, {{{clusters}}}) && GlidepoolNear =?= "{submit_dialects.AFTER_PARTS}" && {_HELD_BY_FAULT}'
    )
    which = f"(({which}) || ({merges}))"
    ids = _ids(tools, which)
    more = {
        "RequestDisk": disk and disk * 1024,
        "RequestMemory": memory,
        "GlidepoolAskedMemory": bool(memory),
        "MaxRuntime": seconds and int(seconds),
    }
    _refuse_the_impossible(tools, which, more)
    _require_unchanged_datasets(tools, which)
    more["GlidepoolInputs"] = _read_inputs_afresh(tools, which)
    more["EnteredCurrentStatus"] = int(time.time())  # by which the books notice
    edits = [f"{name}={value}" for name, value in (_AFRESH | {k: str(v) for k, v in more.items() if v}).items()]
    tools.run("condor_qedit", "-constraint", which, *edits, check=False)
    # Only those that have been made ready: another may fail in between.
    ready = f"{which} && GlidepoolRetried && TerminationPending =?= false"
    tools.run("condor_qedit", "-constraint", f"{ready} && JobStatus == 4", "JobStatus=1", check=False)
    tools.run("condor_release", "-constraint", ready, check=False)
    return _confirmed(tools, ids, f"{which} && TerminationPending =!= false && GlidepoolRetried =!= true")


def _require_unchanged_datasets(tools: Tools, which: str) -> None:
    parts = f"{which} && isString(GlidepoolData)"
    ads = tools.ads("condor_q", "-allusers", "-constraint", parts, attributes=["GlidepoolData"])
    for ticket in {ad["GlidepoolData"] for ad in ads}:
        if name := client.ask(tools.home, "data_name", ticket=ticket):
            datasets.require_unchanged("nothing is retried", name, tools.home)


def _read_inputs_afresh(tools: Tools, which: str) -> int:
    """Returns the new edition's number. Jobs whose stores have none by that number read their files as they start."""
    edition, by_store = time.time_ns() // 1000, defaultdict(list)
    for ad in tools.ads(
        "condor_q",
        "-allusers",
        "-constraint",
        f"{which} && isString(GlidepoolInputList)",
        attributes=["Owner", "GlidepoolFiles", *_READ],
    ):
        if ad["Owner"] == unix_accounts.account():
            by_store[ad["GlidepoolFiles"]].append(
                {"TransferExecutable": False} | {_READ[k]: ad[k] for k in _READ if k in ad}
            )
    for store, ads in by_store.items():
        readings = paths.readings(DryRun.of_queued(ads))
        read = {path for reading in readings for path in reading.paths()}
        if missing := sorted(path for path in read if not os.access(path, os.F_OK)):
            raise GlidepoolError(f"cannot find {missing[0]}. Nothing is retried.")
        if os.access(store, os.W_OK):
            inputs.keep(Store(store), edition, {reading.start for reading in readings}, read)
    return edition


def _refuse_the_impossible(tools: Tools, which: str, more: Mapping[str, float | None]) -> None:
    asked = "".join(f"{name} = {value}; " for name, value in more.items() if value)
    for job in jobs.in_schedd(tools, which, most=1) if asked else ():
        ad = f'[{asked}Requirements = true; AcctGroup = "{job.vo}"]'
        with suppress(client.FactoryDown):
            for verdict in client.ask(tools.home, "preview", ads=[(ad, job.user)]):
                if verdict["refusal"]:
                    raise GlidepoolError(f"{job.id} could then never run: {verdict['refusal']}. Nothing is changed.")


def _act(tools: Tools, targets: Sequence[Target], state: str, words: str, *command: str) -> list[str]:
    which = f"{_named(targets)} && {state}"
    ids = _ids(tools, which)
    if not ids:
        raise GlidepoolError(f"nothing of {' '.join(map(str, targets))} is {words}. See: glidepool q")
    done = tools.run(*command, "-constraint", which, check=False)
    # The tools pass over other users' jobs in silence.
    return (
        _confirmed(tools, ids, which)
        if done.returncode or set(ids.values()) != {unix_accounts.account()}
        else list(ids)
    )


def _confirmed(tools: Tools, ids: dict[str, str], unchanged: str) -> list[str]:
    if kept := [job for job in _ids(tools, unchanged) if job in ids]:
        raise GlidepoolError(f"{len(kept)} of {len(ids)} not changed: {kept[0]} belongs to {ids[kept[0]]}")
    return list(ids)


def _ids(tools: Tools, which: str) -> dict[str, str]:
    """Each with its owner."""
    listed = tools.run("condor_q", "-allusers", "-constraint", which, "-af:j", "Owner").stdout.split()
    return dict(sorted(zip(listed[::2], listed[1::2], strict=True), key=lambda pair: jobs.parse(pair[0])))


def _named(targets: Sequence[Target]) -> str:
    if not targets:
        raise GlidepoolError("name the tasks or jobs")
    return jobs.constraint(targets)
