"""Attempts, as HTCondor records each one's beginning and end."""

import errno
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from glidepool.pilot import protocol
from glidepool.pool.condor import history_file, hold_codes

Ad = Mapping[str, Any]


class Blame(StrEnum):
    """Who or what is at fault for the way that an attempt ended."""

    NOBODY = "ordinary"  # success, walltime, pre-emption, removal
    APPLICATION = "application"
    NODE = "node"
    SITE = "site"
    DATA = "data"


class AttemptOutcome(NamedTuple):
    """How an attempt ended."""

    exit_code: int | None
    blame: Blame
    reason: str


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    """One run of one job on a pilot, as of its beginning or of its end."""

    task: int
    number: int
    run: int
    vo: str
    user: str
    site: str
    node: str
    pilot: str
    start: float
    end: float | None
    exit_code: int | None
    blame: Blame | None
    reason: str
    executing: float | None = None
    """When its inputs had arrived, and its program started."""
    cpu: float | None = None
    memory: int | None = None
    cores: int | None = None
    hardware: str | None = None
    counted: bool = False
    """Whether its time is in the ledger's sums."""
    began: bool = True
    """False if the pilot turned the job down after all. The ledger keeps no such attempt."""
    resumed: bool = False
    """True for the new run that HTCondor counts when a restarted schedd looks for a running job."""


_LINES = history_file.lines_of(
    *("ClusterId", "ProcId", "NumShadowStarts", "EpochAdType", "ShadowBday", "EpochWriteDate"),
    *("Glidepool(?:VO|User)", "MachineAttrGlidepool(?:Site|Node|Pilot|Hardware)0"),
    *("Exit(?:Code|BySignal|Signal)", "JobSuccessExitCode", "VacateReason(?:Code|SubCode)?"),
    *("GlidepoolProbe", "JobCurrentStartExecutingDate", "Remote(?:User|Sys)Cpu"),
    *("ResidentSetSize(?:_RAW)?", "MachineAttrCpus0", "ChirpGlidepool(?:Peak|Cpu)(?:Run)?"),
    *("JobCurrentStartDate", "HoldReasonCode"),
)

# HTCondor's codes for why an attempt was cut short.
NEVER_BEGAN = frozenset({1003, 1006, *range(1026, 1037)})
_WOULD_NOT_START = (6, 7, 8)
_OUTPUT_NOT_SENT = 12
_INPUT_NOT_SENT = 13
_DAEMON_BROKE_DOWN = (1002, 1007, 1012, 1024)
_CONNECTION_LOST = 1008
_AT_WALLTIME = 1011
_USUAL_BLAME: dict[object, Blame] = {
    **dict.fromkeys(_WOULD_NOT_START, Blame.APPLICATION),
    **dict.fromkeys(_DAEMON_BROKE_DOWN, Blame.NODE),
    _OUTPUT_NOT_SENT: Blame.APPLICATION,  # the job did not make it
    _INPUT_NOT_SENT: Blame.DATA,
    _CONNECTION_LOST: Blame.SITE,
}
_WRAPPING = re.compile(r"^Error from slot\S+: | \(by user \S+\)$")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EFBIG)


def outcome(ad: Ad) -> AttemptOutcome:
    """How an attempt has ended. The schedd's version of its failure is GlidepoolFailed."""
    if isinstance(ad.get("VacateReason"), str):
        return _cut_short(ad)
    if ad.get("ExitBySignal"):
        return AttemptOutcome(None, Blame.APPLICATION, f"killed by signal {ad.get('ExitSignal')}")
    code = ad.get("ExitCode")
    has_succeeded = code == ad.get("JobSuccessExitCode", 0)
    return AttemptOutcome(code, Blame.NOBODY if has_succeeded else Blame.APPLICATION, "")


def _cut_short(ad: Ad) -> AttemptOutcome:
    """Only HTCondor's words, and not its codes, tell at which end a transfer has failed."""
    code = ad.get("VacateReasonCode")
    reason = str(ad["VacateReason"])
    is_bad_disk_on_node = (
        "failure at execution point" in reason and ad.get("VacateReasonSubCode") in _DISK_ERRORS
    )
    failed_at_destination = "failure at access point" in reason or "using protocol" in reason
    if code == _OUTPUT_NOT_SENT and failed_at_destination:
        blame = Blame.DATA
    elif code in (_INPUT_NOT_SENT, _OUTPUT_NOT_SENT) and is_bad_disk_on_node:
        blame = Blame.NODE
    else:
        blame = _USUAL_BLAME.get(code, Blame.NOBODY)
    if code == _AT_WALLTIME:
        return AttemptOutcome(None, blame, "cut short by its pilot's walltime")
    return AttemptOutcome(None, blame, _WRAPPING.sub("", reason))


def attempt(record: bytes) -> AttemptRecord | None:
    """What a record of the epoch history says, if it is of an attempt on one of our pilots."""
    ad = history_file.parse(record, _LINES)
    if ad.get("EpochAdType") not in ("SPAWN", "EPOCH") or "MachineAttrGlidepoolPilot0" not in ad:
        return None
    has_ended = ad["EpochAdType"] == "EPOCH"
    exit_code, blame, reason = outcome(ad) if has_ended else (None, None, "")
    start = _number(ad, "JobCurrentStartDate") or _number(ad, "ShadowBday")
    # A shadow that reconnects to a running job is younger than the attempt.
    resumed = _number(ad, "ShadowBday") > start
    if resumed and reason.endswith("not found at execution machine"):
        blame = Blame.NOBODY
        reason = "it ended while the schedd was down"
    executing = _number(ad, "JobCurrentStartExecutingDate")
    # If the program did not start in this attempt, the ad's figures are an earlier attempt's.
    has_run = has_ended and executing >= int(start)
    never_began = (
        ad.get("VacateReasonCode") in NEVER_BEGAN or ad.get("HoldReasonCode") == hold_codes.BY_HOOK
    )
    return AttemptRecord(
        task=ad["ClusterId"],
        number=ad["ProcId"],
        run=int(_number(ad, "NumShadowStarts")),
        vo=str(ad.get("GlidepoolVO", "")),
        user=str(ad.get("GlidepoolUser", "")),
        site=str(ad.get("MachineAttrGlidepoolSite0")),
        node=str(ad.get("MachineAttrGlidepoolNode0")),
        pilot=str(ad["MachineAttrGlidepoolPilot0"]),
        start=start,
        end=_number(ad, "EpochWriteDate") if has_ended else None,
        exit_code=exit_code if type(exit_code) is int else None,
        blame=blame,
        reason=reason,
        executing=executing if has_run else None,
        cpu=_cpu_seconds(ad) if has_run else None,
        memory=_peak_memory(ad) if has_run else None,
        cores=int(_number(ad, "MachineAttrCpus0")) or 1,
        hardware=str(ad.get("MachineAttrGlidepoolHardware0", "")),
        began=not never_began,
        resumed=resumed,
    )


def _cpu_seconds(ad: Ad) -> float:
    by_htcondor = _number(ad, "RemoteUserCpu") + _number(ad, "RemoteSysCpu")
    return max(by_htcondor, _from_pilot(ad, "Cpu"))


def _peak_memory(ad: Ad) -> int:
    """In megabytes. The pilot's figure goes first: it looks every second, and HTCondor seldom."""
    # A job that is held for its memory may be killed before its starter has passed the peak on.
    is_over_memory = ad.get("VacateReasonSubCode") == hold_codes.OVER_MEMORY
    if is_over_memory and (used := protocol.megabytes_used(str(ad.get("VacateReason")))):
        return used
    if megabytes := _from_pilot(ad, "Peak"):
        return math.ceil(megabytes)
    kilobytes = _number(ad, "ResidentSetSize_RAW") or _number(ad, "ResidentSetSize")
    return math.ceil(kilobytes / 1024)


def _from_pilot(ad: Ad, name: str) -> float:
    """A figure that the pilot has measured, or 0 if it is an earlier attempt's."""
    is_current = ad.get(f"ChirpGlidepool{name}Run") == ad.get("NumShadowStarts")
    return _number(ad, f"ChirpGlidepool{name}") if is_current else 0


def _number(ad: Ad, name: str) -> float:
    """The attribute if it is a plausible number, and otherwise 0: users can set it to anything."""
    value: Any = ad.get(name)
    return float(value) if type(value) in (int, float) and 0 <= value < 1e15 else 0
