"""Reading a job's ad, from the queue or from HTCondor's history, as a `Job`."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from glidepool.pilot import outbox
from glidepool.pool import jobs
from glidepool.pool.condor import attempt_records, hold_codes
from glidepool.pool.jobs import HoldCause, Job, JobState
from glidepool.pool.queue.selection import JobStatus, Universe
from glidepool.pool.task_files import hook

Ad = Mapping[str, Any]

_SITE = "MachineAttrGlidepoolSite0"
_NODE = "MachineAttrGlidepoolNode0"
_EXIT = ("ExitCode", "ExitBySignal", "ExitSignal")
ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlidepoolTask", "GlidepoolVO", "GlidepoolUser", "JobUniverse"),
    *(
        "JobStatus",
        "LastJobStatus",
        "QDate",
        "EnteredCurrentStatus",
        "NumJobStarts",
        "NumShadowStarts",
    ),
    *(
        "Cmd",
        "Args",
        "Arguments",
        "GlidepoolCommand",
        "JobBatchName",
        "DAGNodeName",
        "GlidepoolDag",
    ),
    *("Iwd", "Out", "Err", _SITE, _NODE, *_EXIT, "JobSuccessExitCode"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "GlidepoolGivenUp", "RemoveReason"),
    *("VacateReason", "VacateReasonCode", "ChirpGlidepoolStep", "ChirpGlidepoolStepRun"),
)
_STATES = {
    JobStatus.IDLE: JobState.WAITING,
    JobStatus.REMOVED: JobState.REMOVED,
    JobStatus.HELD: JobState.HELD,
}
_HOLD_CAUSES = {
    (hold_codes.BY_STARTD, hold_codes.OVER_MEMORY): HoldCause.MEMORY,
    (hold_codes.OUT_OF_RESOURCES, hold_codes.OVER_MEMORY): HoldCause.MEMORY,
    (hold_codes.BY_STARTD, hold_codes.OVER_DISK): HoldCause.DISK,
    (hold_codes.OUT_OF_RESOURCES, hold_codes.OVER_DISK): HoldCause.DISK,
    (hold_codes.BY_SYSTEM_POLICY, hold_codes.OUTLIVED_PILOTS): HoldCause.WALLTIME,
    (hold_codes.BY_HOOK, hook.INPUT_CHANGED): HoldCause.INPUT,
    (hold_codes.TRANSFER_OF_OUTPUT, hold_codes.PLUGIN_FAILED): HoldCause.UPLOAD,
}
_FAILED_URL = re.compile(
    r"(?:Details: |\|Error: )(?P<error>[^|]*?)(?: \(with environment: [^|]*)?"
    r" \( URL file = (?P<url>.*?) \)\|"
)
# HTCondor wraps what our own programs have told it. These unwrap it, for people to read.
_IN_OUR_WORDS = {
    r"^Error from slot\S+: | \(by user \S+\)$": "",
    r"^SHADOW_PREPARE_JOB \S+ failed \(reported status \d+\): ": "",
    rf"^.*/{outbox.RESULTS}/{outbox.MISSING}/(.*?): \(errno 13\).*$": r"it ended without making its output \1",
    rf"^.*/{outbox.RECEIPT}\b.*$": "its results could not be put in their places",
}


def read(ad: Ad) -> Job:
    state, exit_code, reason = _outcome(ad)
    has_place = state is not JobState.WAITING
    is_dagman = ad.get("JobUniverse") == Universe.SCHEDULER and _text(ad, "Cmd").endswith(
        "/condor_dagman"
    )
    # Within a sub-DAG a node's name follows that DAG's own.
    dag_node = _text(ad, "GlidepoolDag") + ("" if is_dagman else _text(ad, "DAGNodeName"))
    return Job(
        id=f"{ad['ClusterId']}.{ad['ProcId']}",
        task=_integer(ad, "GlidepoolTask", ad["ClusterId"]),
        state=state,
        vo=_text(ad, "GlidepoolVO"),
        user=_text(ad, "GlidepoolUser"),
        command=_command(ad, is_dagman, dag_node),
        submitted=jobs.moment(ad.get("QDate")),
        since=jobs.moment(ad.get("EnteredCurrentStatus")),
        site=(_text(ad, _SITE) or None) if has_place else None,
        node=(_text(ad, _NODE) or None) if has_place else None,
        exit_code=exit_code,
        reason=reason,
        output=_stream(ad, "Out"),
        error=_stream(ad, "Err"),
        step=_failed_step(ad),
        dag_node=dag_node,
        starts=_integer(ad, "NumJobStarts", 0),
        is_dagman=is_dagman,
        hold=_hold_cause(ad) if state is JobState.HELD else None,
    )


def _outcome(ad: Ad) -> tuple[JobState, int | None, str]:
    """The job's state, its exit code, and the reason for that state."""
    status = ad["JobStatus"]
    # Removing a job that has ended only clears it away.
    was_cleared = status == JobStatus.REMOVED and ad.get("LastJobStatus") == JobStatus.COMPLETED
    if status == JobStatus.COMPLETED or was_cleared:
        return _ending(ad)
    state = _STATES.get(status, JobState.RUNNING)
    reason = ""
    was_cut_short = _text(ad, "VacateReason") and ad.get("VacateReasonCode") != hold_codes.BY_PERSON
    if state is JobState.WAITING and was_cut_short:
        _, _, reason = attempt_records.outcome(ad)
    elif state is JobState.HELD and _hold_cause(ad) is HoldCause.UPLOAD:
        reason = _failed_uploads(_text(ad, "HoldReason"))
    elif state is JobState.HELD:
        reason = _text(ad, "GlidepoolGivenUp") or _in_our_words(_text(ad, "HoldReason"))
    elif state is JobState.REMOVED:
        reason = _in_our_words(_text(ad, "RemoveReason"))
    return state, None, reason


def _ending(ad: Ad) -> tuple[JobState, int | None, str]:
    code, _, reason = attempt_records.outcome({name: ad[name] for name in _EXIT if name in ad})
    exit_code = code if type(code) is int else None
    if code == ad.get("JobSuccessExitCode", 0):
        return JobState.SUCCEEDED, exit_code, ""
    return JobState.FAILED, exit_code, reason or f"exit code {code}"


def _hold_cause(ad: Ad) -> HoldCause:
    if _text(ad, "GlidepoolGivenUp"):
        return HoldCause.DATA
    code = _integer(ad, "HoldReasonCode", 0)
    if code in (hold_codes.BY_PERSON, hold_codes.AT_SUBMISSION):
        return HoldCause.PERSON
    return _HOLD_CAUSES.get((code, _integer(ad, "HoldReasonSubCode", 0)), HoldCause.OTHER)


def _failed_uploads(reason: str) -> str:
    """The URLs and errors in HTCondor's words, which are kept whole if they have another form."""
    failures = [f"{found['url']} ({found['error']})" for found in _FAILED_URL.finditer(reason)]
    return f"its output could not be sent to {', nor to '.join(failures) or f'its URL: {reason}'}"


def _in_our_words(reason: str) -> str:
    for theirs, ours in _IN_OUR_WORDS.items():
        reason = re.sub(theirs, ours, reason)
    return reason


def _command(ad: Ad, is_dagman: bool, dag_node: str) -> str:
    if shown := _text(ad, "GlidepoolCommand"):
        return shown
    if is_dagman:
        return _text(ad, "JobBatchName").partition("+")[0]
    program = PurePath(_text(ad, "Cmd")).name
    command = f"{program} {_text(ad, 'Arguments') or _text(ad, 'Args')}".strip()
    return f"{dag_node}: {command}" if dag_node else command


def _stream(ad: Ad, attribute: str) -> str:
    path = PurePath(_text(ad, "Iwd"), _text(ad, attribute) or "/dev/null")
    return str(path).replace("/dev/null", "")


def _failed_step(ad: Ad) -> str:
    """What glidepool-step has reported, unless that was in an earlier attempt."""
    if ad.get("ChirpGlidepoolStepRun") != ad.get("NumShadowStarts"):
        return ""
    return _text(ad, "ChirpGlidepoolStep").replace("\t", "\n")


def _text(ad: Ad, name: str) -> str:
    """The attribute if it is text: users can set most attributes to anything."""
    value = ad.get(name)
    return value if isinstance(value, str) else ""


def _integer(ad: Ad, name: str, default: int) -> int:
    value = ad.get(name)
    return value if type(value) is int else default
