"""What sites behind a schedd share: pilots are HTCondor jobs, marked with their tag."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import classad2

from glidepool.factory.sites.adapter import Adapter, Condition, Request, Seen
from glidepool.pool import files
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Line, matching

SubmitLines = dict[
    Annotated[str, matching(r"\+?[A-Za-z_][\w.]*", "a submit command or +Attribute")], Line | int
]
# The seconds for which a job may wait for its files. It would wait for ever if we died while
# sending them.
SPOOL_PATIENCE = 300
_SPOOLING = 16  # the HoldReasonCode of a job that waits for its files

# Values of JobStatus.
_IDLE = 1
_HELD = 5
_ENDED = (3, 4)  # removed, completed
_ON_A_NODE = (2, 6, 7)  # running, transferring output, suspended

_ATTRIBUTES = (
    *("GlidepoolTag", "ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus"),
    *("HoldReason", "HoldReasonCode", "RemoveReason", "GridResourceUnavailableTime"),
)


class ViaSchedd(Adapter):
    """Submits pilots to a schedd. A subclass says how to reach it, and what a pilot asks for."""

    @abstractmethod
    def tool(self, name: str, *arguments: str, stdin: str = "", check: bool = True) -> str:
        """Run an HTCondor tool against the schedd."""

    @abstractmethod
    def lines(self, request: Request) -> dict[str, object]:
        """The submit commands that this kind adds. Pilots with the same ones are sent together."""

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """The folder that holds each pilot's launcher and output, for as long as we work in it."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield self.folder

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        with self.stage() as folder:
            files.write(folder / "pilot.sh", '#!/bin/sh\nexec /bin/sh "$1"\n', 0o755)
            for request in requests:
                files.write(folder / f"{request.pilot.tag}.sh", request.launcher, 0o600)
        groups: dict[str, list[str]] = {}
        for request in requests:
            groups.setdefault(self._description(request, folder), []).append(request.pilot.tag)
        for description, tags in groups.items():
            submit_file = f"{description}queue tag in ({' '.join(tags)})\n"
            said = self.tool("condor_submit", "-terse", "-", stdin=submit_file)
            made = re.search(r"^(?P<cluster>\d+)\.0 - ", said, re.MULTILINE)
            if not made:
                raise GlidepoolError(f"condor_submit gave no job id: {said[-300:]}")
            for process, tag in enumerate(tags):
                yield tag, f"{made['cluster']}.{process}"

    def _description(self, request: Request, folder: Path) -> str:
        """A pilot's submit file, but for the `queue` line, which sets `$(tag)`."""
        lines = {
            "executable": folder / "pilot.sh",
            "arguments": "$(tag).sh",
            "initialdir": folder,
            "launcher": folder / "$(tag).sh",
            "transfer_input_files": "$(launcher)",
            "transfer_output_files": '""',
            "should_transfer_files": "YES",
            "output": "$(tag).out",
            "error": "$(tag).err",
            "+GlidepoolTag": '"$(tag)"',
            # It stays in the queue until we have seen it end.
            "leave_in_queue": "JobStatus == 4 && time() - EnteredCurrentStatus < 7 * 86400",
        } | self.lines(request)
        return "".join(f"{key} = {value}\n" for key, value in lines.items() if value is not None)

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        has_prefix = f"substr(GlidepoolTag, 0, {len(self.prefix)}) == {classad2.quote(self.prefix)}"
        # A CE's job router makes a copy of each job, which has the same tag.
        ours = f"{has_prefix} && RoutedBy is undefined"
        attributes = ",".join(_ATTRIBUTES)
        said = self.tool(
            "condor_q", "-allusers", "-constraint", ours, "-json", "-attributes", attributes
        )
        ads = json.loads(said.strip() or "[]", strict=False)
        return {ad["GlidepoolTag"]: _seen(ad) for ad in ads}

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        self.tool("condor_rm", "-constraint", among(pilots), check=False)

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        self.cancel(pilots)
        texts = {}
        with self.stage() as folder:
            for pilot in pilots:
                if pilot.tag in outputs:
                    output = files.tail(folder / f"{pilot.tag}.out")
                    errors = files.tail(folder / f"{pilot.tag}.err")
                    texts[pilot.tag] = f"{output}\n{errors}".strip()
                for path in folder.glob(f"{pilot.tag}.*"):
                    path.unlink()
        return texts


def among(pilots: Iterable[Pilot]) -> str:
    """A constraint that picks these pilots' jobs.

    It goes by tag, because a schedd that was set up anew may have given their ids to other jobs.
    """
    tags = classad2.quote(",".join(pilot.tag for pilot in pilots))
    return f"stringListMember(GlidepoolTag, {tags}) && RoutedBy is undefined"


def _seen(ad: dict[str, Any]) -> Seen:
    site_id = f"{ad['ClusterId']}.{ad['ProcId']}"
    status = ad["JobStatus"]
    waited = time.time() - ad.get("EnteredCurrentStatus", 0)
    is_spooling = ad.get("HoldReasonCode") == _SPOOLING and waited < SPOOL_PATIENCE
    if status == _HELD and not is_spooling:
        return Seen(site_id, Condition.ERROR, f"held: {ad.get('HoldReason')}")
    if status == _IDLE and isinstance(ad.get("GridResourceUnavailableTime"), int):
        words = "HTCondor's gridmanager finds the resource down, or wrongly named"
        return Seen(site_id, Condition.ERROR, words)
    if status in _ENDED:
        return Seen(site_id, Condition.ENDED, ad.get("RemoveReason") or "")
    return Seen(site_id, Condition.RUNNING if status in _ON_A_NODE else Condition.QUEUED)
