"""Following the file in which HTCondor records each attempt's beginning and end, across its rotations."""

import errno
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple


class Blame(StrEnum):
    """Whose an attempt's ending is."""

    NOBODY = "ordinary"  # success, walltime, pre-emption, removal
    APPLICATION = "application"
    NODE = "node"
    SITE = "site"
    DATA = "data"


@dataclass(frozen=True, slots=True)
class Attempt:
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
    began: bool = True
    """False if the pilot turned the job down after all. Such a one is not kept."""


CHUNK = 16 << 20  # bytes read at a time
_WANTED = (
    *("ClusterId", "ProcId", "NumShadowStarts", "EpochAdType", "ShadowBday", "EpochWriteDate", "Glidepool(?:VO|User)"),
    *("MachineAttrGlidepool(?:Site|Node|Pilot)0", "Exit(?:Code|BySignal|Signal)", "JobSuccessExitCode"),
    *("VacateReason(?:Code|SubCode)?", "GlidepoolProbe"),
)
_LINE = re.compile(rf"^(?:{'|'.join(_WANTED)}) = .*$".encode(), re.MULTILINE)
_BANNER = re.compile(rb"^\*\*\* .*\n", re.MULTILINE)
# HTCondor's codes for why an attempt was cut short.
NEVER_BEGAN = frozenset({1003, 1006, *range(1026, 1037)})
_OUTPUT, _INPUT, _AT_WALLTIME = 12, 13, 1011
_BLAMES = {
    **dict.fromkeys((6, 7, 8, _OUTPUT), Blame.APPLICATION),  # it would not start, or did not make its output
    **dict.fromkeys((1002, 1007, 1012, 1024), Blame.NODE),  # an HTCondor daemon broke down
    _INPUT: Blame.DATA,
    1008: Blame.SITE,  # the connection was lost for good
}
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EFBIG)


class Cursor(NamedTuple):
    inode: int = 0
    offset: int = 0


def read(spool: Path, cursor: Cursor) -> tuple[list[Attempt], Cursor]:
    """Some of the whole records after `cursor`, and the place after them."""
    paths = [*sorted(spool.glob("epoch_history.*")), spool / "epoch_history"]
    inodes = {path.stat().st_ino: path for path in paths if path.exists()}
    order = list(inodes)
    for inode in order[order.index(cursor.inode) :] if cursor.inode in inodes else order:
        offset = cursor.offset if inode == cursor.inode else 0
        with inodes[inode].open("rb") as file:
            file.seek(offset)
            data = file.read(CHUNK)
        *records, rest = _BANNER.split(data)
        if records:
            return list(filter(None, map(_attempt, records))), Cursor(inode, offset + len(data) - len(rest))
    return [], cursor


def outcome(ad: Any) -> tuple[int | None, Blame, str]:
    """The exit code, blame and reason of an attempt that has ended."""
    if "VacateReason" in ad:
        code, reason = ad.get("VacateReasonCode"), str(ad["VacateReason"])
        at_node = "failure at execution point" in reason and ad.get("VacateReasonSubCode") in _DISK_ERRORS
        blame = Blame.NODE if code in (_INPUT, _OUTPUT) and at_node else _BLAMES.get(code, Blame.NOBODY)
        if code == _OUTPUT and ("failure at access point" in reason or "using protocol" in reason):
            blame = Blame.DATA
        return None, blame, "cut short by its pilot's walltime" if code == _AT_WALLTIME else reason
    if ad.get("ExitBySignal"):
        return None, Blame.APPLICATION, f"killed by signal {ad.get('ExitSignal')}"
    code = ad.get("ExitCode")
    return code, Blame.NOBODY if code == ad.get("JobSuccessExitCode", 0) else Blame.APPLICATION, ""


def _attempt(record: bytes) -> Attempt | None:
    import classad2  # slow to import, and commands need only `outcome`

    lines = b"\n".join(_LINE.findall(record)).decode(errors="replace")
    ad: Any = next(classad2.parseAds(lines, classad2.Parser.Old), {})
    if ad.get("EpochAdType") not in ("SPAWN", "EPOCH") or "MachineAttrGlidepoolPilot0" not in ad:
        return None
    over = ad["EpochAdType"] == "EPOCH"
    exit_code, blame, reason = outcome(ad) if over else (None, None, "")
    return Attempt(
        task=ad["ClusterId"],
        number=ad["ProcId"],
        run=ad.get("NumShadowStarts", 0),
        vo=str(ad.get("GlidepoolVO", "")),
        user=str(ad.get("GlidepoolUser", "")),
        site=str(ad.get("MachineAttrGlidepoolSite0")),
        node=str(ad.get("MachineAttrGlidepoolNode0")),
        pilot=str(ad["MachineAttrGlidepoolPilot0"]),
        start=float(ad.get("ShadowBday", 0)),
        end=float(ad.get("EpochWriteDate", 0)) if over else None,
        exit_code=exit_code if type(exit_code) is int else None,
        blame=blame,
        reason=reason,
        began=ad.get("VacateReasonCode") not in NEVER_BEGAN,
    )
