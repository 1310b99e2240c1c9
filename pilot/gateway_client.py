"""The calls that a pilot makes of the gateway. Each raises ConnectionError once its patience is over."""

from __future__ import annotations

import http.client
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from . import protocol
from .endings import Ended
from .protocol import FileRow, Leave, NodeFacts, Orders, ProcessRow, Staging, Terms

if TYPE_CHECKING:
    from .bootstrap import Gateway

DATA_PATIENCE = 600  # seconds for the factory to come back while a job waits for its files


class NodeOffer(TypedDict):
    """What the pilot has found that it can give. Its times are by the node's clock."""

    cores: int
    memory: int
    disk: int
    gpus: int
    now: float
    end: float
    warning: str
    no_sandbox: str


class PartRequest(TypedDict):
    """The part of a dataset that a job is about to run on."""

    ticket: str
    part: int
    cache: str
    """The name of the pilot's cache."""
    user: str


class ReplicaNote(TypedDict):
    """What has been learnt of a replica."""

    number: int
    place: str
    location: str
    problem: str
    no_folder: bool


class StagingReport(TypedDict):
    """How a part's files came. `local`, `cached` and `fetched` are bytes."""

    task: int
    group: str
    local: int
    cached: int
    fetched: int
    found: list[ReplicaNote]
    unstaged: bool


class Answer(TypedDict, total=False):
    """To a user's question about a job."""

    problem: str
    elsewhere: bool
    data: str
    offset: int
    processes: list[ProcessRow]
    files: list[FileRow]
    upload_failure: str


class GatewayClient:
    """It calls through the launcher's `Gateway`, which may be of an earlier release."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.patience = gateway.patience
        self.address = gateway.address
        self.port = gateway.port

    def found(self, facts: NodeFacts) -> None:
        """Tell all that a probe has found on its node so far."""
        self._call("found", {"facts": _clipped(facts)}, patience=0, timeout=10)

    def enrol(self, offer: NodeOffer) -> Terms | Leave:
        answer: Terms | Leave = self._call("enrol", offer, self.patience)
        return answer

    def await_orders(self, known: Orders) -> Orders:
        """Wait until the orders differ from these, or for about a minute."""
        body = {"order": known["order"], "config": known["config"], "hidden": known["hidden"]}
        orders: Orders = self._call("orders", body, patience=600, timeout=120)
        return orders

    def answer(self, question: str, answer: Answer) -> None:
        self._call("answer", {"id": question, **answer}, patience=10)

    def idle(self, seconds: float) -> float:
        """Returns the seconds to stay before asking again, or 0 to leave."""
        return float(self._call("idle", {"idle": seconds}, patience=0, timeout=5)["wait"])

    def unwell(self, failure: Ended) -> None:
        self._call("unwell", {"step": failure.step, "detail": failure.detail}, patience=10)

    def goodbye(self, ended: Ended, log: str) -> float:
        """Returns the seconds to keep the node before saying it again, or 0 to go."""
        body = {
            "ending": ended.ending.value,
            "step": ended.step,
            "detail": ended.detail[-2000:],
            "log": log,
        }
        patience = 10 if ended.ending.is_failure else 0
        return float(self._call("goodbye", body, patience, timeout=10)["wait"])

    def printed(self, bell: str, streams: Mapping[str, str], patience: float) -> None:
        """Send the ends of a stopped job's streams, in base 64."""
        self._call("printed", {"bell": bell, **streams}, patience, timeout=10)

    def stage(self, part: PartRequest) -> Staging:
        staging: Staging = self._call("stage", part, DATA_PATIENCE)
        return staging

    def staged(self, part: PartRequest, report: StagingReport) -> None:
        self._call("staged", {**part, **report}, DATA_PATIENCE)

    def lease(self, source: str, holder: str, wanted: bool) -> bool:
        """Ask for a turn at a source, renew it, or give it back. Returns whether the holder has it."""
        body = {"source": source, "holder": holder, "wanted": wanted}
        return bool(self._call("lease", body, DATA_PATIENCE if wanted else 0)["granted"])

    def open_file(self, part: PartRequest, number: int, location: str) -> http.client.HTTPResponse:
        """Ask once for a file that lies on the pool's own machine."""
        body = {**part, "number": number, "location": location, "protocol": protocol.VERSION}
        return self._gateway.open("origin", body)

    def _call(
        self, verb: str, body: Mapping[str, object], patience: float, timeout: float = 30
    ) -> Any:
        return self._gateway.call(verb, {**body, "protocol": protocol.VERSION}, patience, timeout)


def _clipped(value: object) -> object:
    """The value with its texts cut short, and rid of bytes that are no UTF-8, as the gateway wants."""
    if isinstance(value, dict):
        return {name: _clipped(item) for name, item in value.items()}
    if isinstance(value, str):
        return value[: protocol.FACT_LENGTH].encode(errors="replace").decode()
    return value
