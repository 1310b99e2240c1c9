"""Looking into a running job. The question goes with its pilot's orders, so no firewall is in the way."""

import os
import pwd
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.gateway.messages import Answer
from glidepool.pool import jobs
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError


class Peeks:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._open: dict[str, tuple[str, dict[str, Any], Future[Answer]]] = {}

    def ask(
        self, job: str, what: str, offset: int, caller: int, wake: Callable[[Iterable[str]], None]
    ) -> dict[str, Any]:
        """Nothing if the job does not run."""
        if jobs.parse(job)[1] is None or what not in ("output", "error", "inside"):
            raise GlidepoolError("name one job, such as 12.3")
        wanted = ("JobStatus", "Owner", "MachineAttrGlidepoolPilot0")
        ad = next(iter(self._tools.ads("condor_q", "-allusers", job, attributes=wanted)), {})
        if ad.get("JobStatus") != 2 or not (tag := ad.get("MachineAttrGlidepoolPilot0")):
            return {}
        if caller not in (0, os.getuid()) and pwd.getpwuid(caller).pw_name != ad["Owner"]:
            raise GlidepoolError(f"{job} belongs to {ad['Owner']}")
        name, answer = secrets.token_hex(8), Future[Answer]()
        self._open[name] = tag, {"id": name, "job": job, "what": what, "offset": int(offset)}, answer
        try:
            wake([tag])
            return answer.result(tuning.PEEK_PATIENCE).model_dump(exclude={"tag", "secret", "instance", "id"})
        except TimeoutError:
            raise GlidepoolError(f"the pilot of {job} does not answer; try again") from None
        finally:
            del self._open[name]

    def questions(self, tag: str) -> list[dict[str, Any]]:
        return [question for to, question, answer in list(self._open.values()) if to == tag and not answer.done()]

    def answer(self, message: Answer) -> dict[str, Any]:
        if (asked := self._open.get(message.id)) and asked[0] == message.tag and not asked[2].done():
            asked[2].set_result(message)
        return {}
