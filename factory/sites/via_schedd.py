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
SPOOL_PATIENCE = (
    300  # seconds for which a job may wait for its files, as it does if we died while sending them
)
_SPOOLING = 16
_ATTRIBUTES = (
    *("GlidepoolTag", "ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus"),
    *("HoldReason", "HoldReasonCode", "RemoveReason", "GridResourceUnavailableTime"),
)


class Schedd(Adapter):
    @abstractmethod
    def tool(self, name: str, *arguments: str, stdin: str = "", check: bool = True) -> str:
        """Run an HTCondor tool against the schedd."""

    @abstractmethod
    def lines(self, request: Request) -> dict[str, object]:
        """The submit commands that this kind adds. Pilots that give the same ones are submitted together."""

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
                # Its secret works once, so a pilot is not run again. It stays until we have seen it end.
                "periodic_remove": "JobStatus == 1 && NumJobStarts > 0",
                "leave_in_queue": "JobStatus == 4 && time() - EnteredCurrentStatus < 7 * 86400",
            } | self.lines(request)
            text = "".join(
                f"{key} = {value}\n" for key, value in lines.items() if value is not None
            )
            groups.setdefault(text, []).append(request.pilot.tag)
        for text, tags in groups.items():
            said = self.tool(
                "condor_submit", "-terse", "-", stdin=f"{text}queue tag in ({' '.join(tags)})\n"
            )
            if not (made := re.search(r"^(\d+)\.0 - ", said, re.MULTILINE)):
                raise GlidepoolError(f"condor_submit gave no job id: {said[-300:]}")
            yield from ((tag, f"{made[1]}.{index}") for index, tag in enumerate(tags))

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        ours = f"substr(GlidepoolTag, 0, {len(self.prefix)}) == {classad2.quote(self.prefix)} && RoutedBy is undefined"
        said = self.tool(
            "condor_q",
            "-allusers",
            "-constraint",
            ours,
            "-json",
            "-attributes",
            ",".join(_ATTRIBUTES),
        )
        return {
            ad["GlidepoolTag"]: _seen(ad) for ad in json.loads(said.strip() or "[]", strict=False)
        }

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        self.tool("condor_rm", "-constraint", among(pilots), check=False)

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        self.cancel(pilots)
        texts = {}
        with self.stage() as folder:
            for pilot in pilots:
                if pilot.tag in outputs:
                    texts[pilot.tag] = "\n".join(
                        files.tail(folder / f"{pilot.tag}.{s}") for s in ("out", "err")
                    ).strip()
                for path in folder.glob(f"{pilot.tag}.*"):
                    path.unlink()
        return texts


def among(pilots: Iterable[Pilot]) -> str:
    """By tag and not by id, which a schedd that was set up anew may have given to somebody else's job."""
    tags = classad2.quote(",".join(pilot.tag for pilot in pilots))
    return f"stringListMember(GlidepoolTag, {tags}) && RoutedBy is undefined"


def _seen(ad: dict[str, Any]) -> Seen:
    site_id, status = f"{ad['ClusterId']}.{ad['ProcId']}", ad["JobStatus"]
    waited = time.time() - ad.get("EnteredCurrentStatus", 0)
    if status == 5 and not (ad.get("HoldReasonCode") == _SPOOLING and waited < SPOOL_PATIENCE):
        return Seen(site_id, Condition.ERROR, f"held: {ad.get('HoldReason')}")
    if status == 1 and isinstance(ad.get("GridResourceUnavailableTime"), int):
        return Seen(
            site_id,
            Condition.ERROR,
            "HTCondor's gridmanager finds the resource down, or wrongly named",
        )
    if status in (3, 4):
        return Seen(site_id, Condition.ENDED, ad.get("RemoveReason") or "")
    return Seen(site_id, Condition.RUNNING if status in (2, 6, 7) else Condition.QUEUED)
