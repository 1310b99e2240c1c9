"""Attempts, as HTCondor records each one's beginning and end."""

import errno
import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from glidepool.pilot import protocol
from glidepool.pool.condor import history_file, hold_codes


class Blame(StrEnum):
    """Whose an attempt's ending is."""

    NOBODY = "ordinary"  # success, walltime, pre-emption, removal
    APPLICATION = "application"
    NODE = "node"
    SITE = "site"
    DATA = "data"


@dataclass(frozen=True, slots=True)
class AttemptRecord:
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
    """False if the pilot turned the job down after all. Such a one is not kept."""
    resumed: bool = False
    """After a schedd's restart HTCondor counts a new run, though it only looks for the one that was under way."""


_LINES = history_file.lines_of(
    *(
        "ClusterId",
        "ProcId",
        "NumShadowStarts",
        "EpochAdType",
        "ShadowBday",
        "EpochWriteDate",
        "Glidepool(?:VO|User)",
    ),
    *(
        "MachineAttrGlidepool(?:Site|Node|Pilot|Hardware)0",
        "Exit(?:Code|BySignal|Signal)",
        "JobSuccessExitCode",
    ),
    *(
        "VacateReason(?:Code|SubCode)?",
        "GlidepoolProbe",
        "JobCurrentStartExecutingDate",
        "Remote(?:User|Sys)Cpu",
    ),
    *(
        "ResidentSetSize(?:_RAW)?",
        "MachineAttrCpus0",
        "ChirpGlidepool(?:Peak|Cpu)(?:Run)?",
        "JobCurrentStartDate",
    ),
    "HoldReasonCode",
)
# HTCondor's codes for why an attempt was cut short.
NEVER_BEGAN = frozenset({1003, 1006, *range(1026, 1037)})
_OUTPUT, _INPUT, _AT_WALLTIME = 12, 13, 1011
_BLAMES = {
    **dict.fromkeys(
        (6, 7, 8, _OUTPUT), Blame.APPLICATION
    ),  # it would not start, or did not make its output
    **dict.fromkeys((1002, 1007, 1012, 1024), Blame.NODE),  # an HTCondor daemon broke down
    _INPUT: Blame.DATA,
    1008: Blame.SITE,  # the connection was lost for good
}
_ON_SLOT = re.compile(r"^Error from slot\S+: ")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EFBIG)


def outcome(ad: Any) -> tuple[int | None, Blame, str]:
    """The exit code, blame and reason of an attempt that has ended."""
    if isinstance(ad.get("VacateReason"), str):
        code, reason = ad.get("VacateReasonCode"), str(ad["VacateReason"])
        at_node = (
            "failure at execution point" in reason and ad.get("VacateReasonSubCode") in _DISK_ERRORS
        )
        blame = (
            Blame.NODE if code in (_INPUT, _OUTPUT) and at_node else _BLAMES.get(code, Blame.NOBODY)
        )
        if code == _OUTPUT and ("failure at access point" in reason or "using protocol" in reason):
            blame = Blame.DATA
        return (
            None,
            blame,
            "cut short by its pilot's walltime"
            if code == _AT_WALLTIME
            else _ON_SLOT.sub("", reason),
        )
    if ad.get("ExitBySignal"):
        return None, Blame.APPLICATION, f"killed by signal {ad.get('ExitSignal')}"
    code = ad.get("ExitCode")
    return code, Blame.NOBODY if code == ad.get("JobSuccessExitCode", 0) else Blame.APPLICATION, ""


def attempt(record: bytes) -> AttemptRecord | None:
    ad = history_file.parse(record, _LINES)
    if ad.get("EpochAdType") not in ("SPAWN", "EPOCH") or "MachineAttrGlidepoolPilot0" not in ad:
        return None
    over = ad["EpochAdType"] == "EPOCH"
    exit_code, blame, reason = outcome(ad) if over else (None, None, "")
    # A shadow that reconnects to a running job is younger than the attempt.
    start = _number(ad, "JobCurrentStartDate") or _number(ad, "ShadowBday")
    resumed = _number(ad, "ShadowBday") > start
    if resumed and reason.endswith("not found at execution machine"):
        blame, reason = Blame.NOBODY, "it ended while the schedd was down"
    executing = _number(ad, "JobCurrentStartExecutingDate")
    ran = over and executing >= int(start)  # if not, the figures are an earlier attempt's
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
        end=_number(ad, "EpochWriteDate") if over else None,
        exit_code=exit_code if type(exit_code) is int else None,
        blame=blame,
        reason=reason,
        executing=executing if ran else None,
        cpu=max(_number(ad, "RemoteUserCpu") + _number(ad, "RemoteSysCpu"), _from_pilot(ad, "Cpu"))
        if ran
        else None,
        memory=_peak_memory(ad) if ran else None,
        cores=int(_number(ad, "MachineAttrCpus0")) or 1,
        hardware=str(ad.get("MachineAttrGlidepoolHardware0", "")),
        began=ad.get("VacateReasonCode") not in NEVER_BEGAN
        and ad.get("HoldReasonCode") != hold_codes.BY_HOOK,
        resumed=resumed,
    )


def _peak_memory(ad: Any) -> int:
    """HTCondor looks seldom, and the pilot every second."""
    ours = _from_pilot(ad, "Peak")
    # A job that is held for its memory may be killed before its starter has passed the peak on.
    is_over_memory = ad.get("VacateReasonSubCode") == hold_codes.OVER_MEMORY
    if is_over_memory and (used := protocol.megabytes_used(str(ad.get("VacateReason")))):
        return used
    return math.ceil(
        ours or (_number(ad, "ResidentSetSize_RAW") or _number(ad, "ResidentSetSize")) / 1024
    )


def _from_pilot(ad: Any, name: str) -> float:
    """Nothing if the figure is an earlier attempt's."""
    is_current = ad.get(f"ChirpGlidepool{name}Run") == ad.get("NumShadowStarts")
    return _number(ad, f"ChirpGlidepool{name}") if is_current else 0


def _number(ad: Any, name: str) -> float:
    value = ad.get(name)
    return float(value) if type(value) in (int, float) and 0 <= value < 1e15 else 0
