"""Running jobs again under their own ids. A failed job stays in the schedd, so that is an edit."""

import json
import time
from collections import defaultdict
from typing import NamedTuple

from glidepool.pool.queue import selection
from glidepool.pool.queue.job_ads import Ad
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import JobStatus, Selection

NOT_RETRIED = Selection("TerminationPending =!= false && GlidepoolRetried =!= true")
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
# What a job reads: by the names that the queue has it under, and those that the job was submitted with.
_AS_SUBMITTED = {
    "GlidepoolInputList": "TransferInput",
    "GlidepoolIn": "In",
    "GlidepoolSendsProgram": "TransferExecutable",
    "Cmd": "Cmd",
    "Iwd": "Iwd",
}


class NewNeeds(NamedTuple):
    """What the jobs are to ask for now. None leaves a request as it is."""

    memory: int | None = None
    """Megabytes, as is `disk`."""
    disk: int | None = None
    seconds: float | None = None

    def attributes(self) -> dict[str, str]:
        attributes = {}
        if self.disk:
            attributes["RequestDisk"] = str(self.disk * 1024)
        if self.memory:
            attributes["RequestMemory"] = str(self.memory)
            attributes["GlidepoolAskedMemory"] = "true"
        if self.seconds and int(self.seconds):
            attributes["MaxRuntime"] = str(int(self.seconds))
        return attributes

    def sample_ad(self, vo: str) -> str:
        """The ad of a job of this VO that asks for nothing else, for the factory to judge."""
        attributes = self.attributes() | {"Requirements": "true", "AcctGroup": json.dumps(vo)}
        return "[" + "; ".join(f"{name} = {text}" for name, text in attributes.items()) + "]"


def retry(schedd: Schedd, which: Selection, needs: NewNeeds, edition: int) -> None:
    """`edition` numbers the copy of their inputs that the jobs are to read."""
    changes = _AFRESH | needs.attributes()
    changes["GlidepoolInputs"] = str(edition)
    changes["EnteredCurrentStatus"] = str(int(time.time()))  # by which the history's import notices
    schedd.edit(which, changes)
    # The edition tells those that have been made ready from a job that has failed in between.
    ready = Selection(f"GlidepoolInputs =?= {edition}")
    schedd.edit(ready & selection.COMPLETED, {"JobStatus": str(JobStatus.IDLE)})
    schedd.release(ready)


def tickets(schedd: Schedd, which: Selection) -> set[str]:
    """The catalogue's keys for the parts that these jobs read."""
    ads = schedd.ads(which & Selection("isString(GlidepoolData)"), ["GlidepoolData"])
    return {ad["GlidepoolData"] for ad in ads}


def inputs_by_store(schedd: Schedd, which: Selection, owner: str) -> dict[str, list[Ad]]:
    """What each of this owner's jobs reads, as a dry run of its submission would have said."""
    wanted = ["Owner", "GlidepoolFiles", *_AS_SUBMITTED]
    by_store: dict[str, list[Ad]] = defaultdict(list)
    for ad in schedd.ads(which & Selection("isString(GlidepoolInputList)"), wanted):
        if ad["Owner"] == owner:
            submitted = {then: ad[now] for now, then in _AS_SUBMITTED.items() if now in ad}
            by_store[ad["GlidepoolFiles"]].append({"TransferExecutable": False} | submitted)
    return by_store
