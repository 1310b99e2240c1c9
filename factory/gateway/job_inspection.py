"""Looking into a running job. The question goes with its pilot's orders, so no firewall is in the way."""

import base64
import os
import pwd
import secrets
from concurrent.futures import Future
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.gateway.messages import Answer
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.protocol.calls import AskPilot, Glimpse
from glidepool.pilot.protocol import FileRow, Nothing, ProcessRow, Question
from glidepool.pool import jobs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.queue.schedd import Schedd


class _OpenQuestion(NamedTuple):
    """A question on which a command's thread waits."""

    pilot: str
    question: Question
    answer: Future[Answer]


class JobInspection:
    """It carries users' questions to pilots, and the answers back."""

    def __init__(self, schedd: Schedd, contacts: Contacts) -> None:
        self._schedd = schedd
        self._contacts = contacts
        self._open: dict[str, _OpenQuestion] = {}

    def ask(self, call: AskPilot, caller: int) -> Glimpse | None:
        _, number = jobs.parse(call.job)
        if number is None:
            raise GlidepoolError("name one job, such as 12.3")
        claim = self._schedd.claim_of(call.job)
        if not claim:
            return None
        if caller not in (0, os.getuid()) and pwd.getpwuid(caller).pw_name != claim.owner:
            raise GlidepoolError(f"{call.job} belongs to {claim.owner}")
        question = Question(
            id=secrets.token_hex(8), job=call.job, what=call.what, offset=call.offset
        )
        asked = self._open[question["id"]] = _OpenQuestion(claim.pilot, question, Future())
        try:
            self._contacts.wake([claim.pilot])
            return _glimpse(asked.answer.result(tuning.PEEK_PATIENCE))
        except TimeoutError:
            raise GlidepoolError(f"the pilot of {call.job} does not answer; try again") from None
        finally:
            del self._open[question["id"]]

    def questions(self, tag: str) -> list[Question]:
        asked = list(self._open.values())
        return [question for pilot, question, answer in asked if pilot == tag and not answer.done()]

    def answer(self, pilot: Pilot | None, message: Answer) -> Nothing:
        asked = self._open.get(message.id)
        if asked and asked.pilot == message.tag and not asked.answer.done():
            asked.answer.set_result(message)
        return {}


def _glimpse(answer: Answer) -> Glimpse:
    return Glimpse(
        problem=answer.problem,
        elsewhere=answer.elsewhere,
        data=base64.b64decode(answer.data),
        offset=answer.offset,
        processes=[
            ProcessRow(cpu_seconds=p.cpu_seconds, memory=p.memory, command=p.command)
            for p in answer.processes
        ],
        files=[FileRow(name=file.name, size=file.size) for file in answer.files],
        upload_failure=answer.upload_failure,
    )
