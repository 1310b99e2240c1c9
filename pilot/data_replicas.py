"""Reading one file of a dataset from the first of its replicas that proves good."""

from __future__ import annotations

import hashlib
import http.client
import os
import random
import secrets
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from .gateway_client import GatewayClient, PartRequest, ReplicaNote

RENEW_EVERY = 20  # seconds; a turn at a source ends by itself after three times that
TRIES = 4  # of a source that may only be down for a moment
USER_AGENT = "glidepool"


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Older Pythons know no 308, and turn a HEAD into a GET."""

    def http_error_308(self, request: Any, reply: Any, code: int, words: str, headers: Any) -> Any:
        return self.http_error_307(request, reply, 307, words, headers)

    def redirect_request(self, request: Any, *more: Any) -> Any:
        if onward := super().redirect_request(request, *more):
            onward.method = request.get_method()
        return onward


def open_url(url: str, method: str = "GET", timeout: float = 60) -> http.client.HTTPResponse:
    """The catalogue reads through this too, so that what it can read, a pilot can."""
    request = urllib.request.Request(
        url, headers={"User-Agent": USER_AGENT, "Accept": "*/*"}, method=method
    )
    response: http.client.HTTPResponse = urllib.request.build_opener(_Redirects).open(
        request, timeout=timeout
    )
    return response


class Unavailable(Exception):
    """No replica gave the file."""


class _Bad(Exception):
    """The replica is not there, or is not the file."""

    no_folder = False


class Sources:
    """For one part. `found` gathers what is learnt of its replicas, and `moved` the bytes."""

    def __init__(
        self, gateway: GatewayClient, part: PartRequest, may_read: Callable[[str], bool]
    ) -> None:
        """`may_read` says which of the node's files a user may name."""
        self._gateway, self.part, self._may_read = gateway, part, may_read
        self.found: list[ReplicaNote] = []
        self.moved = {"local": 0, "cached": 0, "fetched": 0}
        self._holder, self._source, self._renewed = secrets.token_hex(8), "", 0.0

    def get(self, file: dict[str, Any], target: Path, near: bool) -> bool:
        """From those that are `near`, at this node or site, or else from the others."""
        problems = []
        for replica in (replica for replica in file["replicas"] if bool(replica[0]) == near):
            try:
                self.read(file, replica, target)
            except Unavailable as problem:
                problems.append(str(problem))
            else:
                return True
        if not near:
            raise Unavailable(
                f"cannot get {file['name']}: {'; '.join(problems) or 'no good copy is within reach'}"
            )
        return False

    def read(self, file: dict[str, Any], replica: list[str], target: Path) -> None:
        place, location, was_bad = replica
        for tries in range(1, TRIES + 1):
            try:
                with self._open(file, place, location) as source:
                    self.copy(source, target, file)
            except _Bad as problem:
                if target.is_file():  # a user may have named a file that only the pilot can read
                    target.unlink()
                self.note(file, place, location, str(problem), problem.no_folder)
                raise Unavailable(f"{location}: {problem}") from None
            except (
                urllib.error.URLError,
                http.client.HTTPException,
                ConnectionError,
                TimeoutError,
            ) as problem:
                if tries == TRIES:
                    raise Unavailable(f"{location}: {problem}") from None
                time.sleep(2**tries)
            else:
                self.moved["local" if place else "fetched"] += file["size"]
                if was_bad:
                    self.note(file, place, location, "")
                return

    def copy(self, source: Any, target: Path, file: dict[str, Any]) -> None:
        digest, left = hashlib.sha256(), file["size"]
        with target.open("wb") as copy:
            while left >= 0 and (chunk := source.read(1 << 20)):
                left -= len(chunk)
                digest.update(chunk)
                copy.write(chunk)
                if self._source and time.monotonic() - self._renewed > RENEW_EVERY:
                    self._lease(self._source, wanted=True)
        if left > 0 and getattr(source, "length", 0):
            raise ConnectionError("it was cut off")
        if left or digest.hexdigest() != file["sha256"]:
            raise _Bad("its checksum is wrong")

    def is_intact(self, path: Path, target: Path, file: dict[str, Any]) -> bool:
        """Copy what is on this node, and say whether it is the file."""
        with suppress(_Bad, FileNotFoundError), path.open("rb") as source:
            self.copy(source, target, file)
            return True
        return False

    def note(
        self, file: dict[str, Any], place: str, location: str, problem: str, no_folder: bool = False
    ) -> None:
        self.found.append(
            ReplicaNote(
                number=file["number"],
                place=place,
                location=location,
                problem=problem,
                no_folder=no_folder,
            )
        )

    def close(self) -> None:
        if self._source:
            with suppress(ConnectionError):
                self._lease(self._source, wanted=False)
            self._source = ""

    @contextmanager
    def _open(self, file: dict[str, Any], place: str, location: str) -> Iterator[Any]:
        if not place:
            self._take_turn(urllib.parse.urlsplit(location).netloc or "the pool")
        try:
            if place:
                source: Any = self._open_here(location)
            elif location.startswith("/"):
                source = self._gateway.open_file(self.part, file["number"], location)
                if source.status != 200:
                    words = source.read(200).decode(errors="replace")
                    raise _Bad(words) if source.status == 404 else ConnectionError(words)
            else:
                source = open_url(location)
        except urllib.error.HTTPError as error:
            raise _Bad(str(error)) if error.code in (403, 404, 410) else error from None
        with closing(source):
            yield source

    def _open_here(self, path: str) -> Any:
        try:
            file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
        except OSError as error:
            bad = _Bad(error.strerror)
            bad.no_folder = not _holds_anything(Path(path).parent)
            raise bad from None
        if not self._may_read(os.path.realpath(f"/proc/self/fd/{file.fileno()}")):
            file.close()
            raise _Bad("it is not for this VO's jobs to read")
        return file

    def _take_turn(self, source: str) -> None:
        if source != self._source:
            self.close()
            began = time.monotonic()
            while not self._lease(source, wanted=True):
                time.sleep(
                    min(0.5 + (time.monotonic() - began) / 10, 20) * random.uniform(0.5, 1.5)
                )
            self._source = source

    def _lease(self, source: str, wanted: bool) -> bool:
        self._renewed = time.monotonic()
        return self._gateway.lease(source, self._holder, wanted)


def _holds_anything(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
