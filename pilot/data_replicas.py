"""Reading one file of a dataset from the first of its replicas that proves good."""

from __future__ import annotations

import hashlib
import http.client
import os
import random
import secrets
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .gateway_client import GatewayClient, PartRequest, ReplicaNote
from .node_network import Network
from .protocol import ListedFile

RENEW_EVERY = 20
"""Seconds between two renewals of a turn at a source. A turn lapses after three times as long."""
TRIES = 4
"""How often we try a source that may only be down for a moment."""
STALL = 60
"""Seconds without a byte, after which a try has failed."""
USER_AGENT = "glidepool"
_PASSING_ERRORS = (http.client.HTTPException, ConnectionError)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Follows redirects alike on every Python. Older ones know no 308, and turn HEAD into GET."""

    def http_error_308(self, request: Any, reply: Any, code: int, words: str, headers: Any) -> Any:
        return self.http_error_307(request, reply, 307, words, headers)

    def redirect_request(self, request: Any, *more: Any) -> Any:
        onward = super().redirect_request(request, *more)
        if onward:
            onward.method = request.get_method()
        return onward


class _Proxies(urllib.request.ProxyHandler):
    """Chooses a proxy for each request as the URL transfers do."""

    def __init__(self, network: Network) -> None:
        super().__init__({})
        self._network = network

    def default_open(self, request: urllib.request.Request) -> Any:
        proxy = self._network.proxy_for(request.full_url)
        if not proxy or request.has_proxy():
            return None
        # Without a scheme, urllib may refuse the address in an error that quotes its password.
        if not proxy.partition("://")[0].isalnum() or "://" not in proxy:
            proxy = f"http://{proxy}"
        return self.proxy_open(request, proxy, request.type)


class _Https(urllib.request.HTTPSHandler):
    """Reads the machine's authorities only once a URL needs them."""

    def __init__(self, network: Network) -> None:
        super().__init__(context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        self._network = network

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, request, context=self._network.tls)


def open_url(
    url: str, method: str = "GET", timeout: float = STALL, network: Network | None = None
) -> http.client.HTTPResponse:
    """Open a URL. The catalogue uses this too, so that a pilot can read whatever it can."""
    network = network or Network(os.environ)
    headers = {"User-Agent": USER_AGENT, "Accept": "*/*"}
    request = urllib.request.Request(url, headers=headers, method=method)
    opener = urllib.request.build_opener(_Redirects, _Proxies(network), _Https(network))
    response: http.client.HTTPResponse = opener.open(request, timeout=timeout)
    return response


class ListedReplica(NamedTuple):
    """One copy of a file."""

    place: str
    """This node or site, if the copy is here. It is empty for a remote copy."""
    location: str
    """A URL or a path. The path of a remote copy is on the pool's own machine."""
    problem: str
    """What the pool last heard to be wrong with it."""

    @property
    def is_near(self) -> bool:
        return bool(self.place)


def replicas_of(file: ListedFile) -> list[ListedReplica]:
    """A file's replicas, the best first."""
    return [ListedReplica(*listed) for listed in file["replicas"]]


@dataclass
class BytesMoved:
    """The bytes that came from near replicas, from the cache, and from remote replicas."""

    local: int = 0
    cached: int = 0
    fetched: int = 0


class Unavailable(Exception):
    """No replica gave the file."""


class _BadReplica(Exception):
    """The replica is not there, or is not the file. Trying it again is no use."""

    def __init__(self, problem: str | None, no_folder: bool = False) -> None:
        super().__init__(problem)
        self.no_folder = no_folder
        """Whether its whole folder is missing or empty, as when a file system is not mounted."""


class ReplicaReader:
    """Reads the files of one part, and gathers what the pool is to be told about that.

    The pool limits how many pilots read from a remote source at once. A reader waits for its turn,
    and keeps it from one file to the next, until it needs another source or is closed. It can be
    used again after `close`.
    """

    def __init__(
        self,
        gateway: GatewayClient,
        part: PartRequest,
        may_read: Callable[[str], bool],
        network: Network,
    ) -> None:
        """`may_read` says which of the node's files a user may name."""
        self._gateway = gateway
        self._may_read = may_read
        self._network = network
        self.part = part
        self.notes: list[ReplicaNote] = []
        self.moved = BytesMoved()
        self._holder = secrets.token_hex(8)
        self._leased_source = ""
        self._renewed_at = 0.0

    def try_near(self, file: ListedFile, target: Path) -> bool:
        """Copy a file from a replica at this node or site, and say whether there was a good one."""
        for replica in replicas_of(file):
            if replica.is_near:
                with suppress(Unavailable):
                    self.read(file, replica, target)
                    return True
        return False

    def fetch_remote(self, file: ListedFile, target: Path) -> None:
        """Copy a file from a remote replica, or raise `Unavailable`."""
        problems = []
        for replica in replicas_of(file):
            if not replica.is_near:
                try:
                    self.read(file, replica, target)
                    return
                except Unavailable as problem:
                    problems.append(str(problem))
        reasons = "; ".join(problems) or "no good copy is within reach"
        raise Unavailable(f"cannot get {file['name']}: {reasons}")

    def read(self, file: ListedFile, replica: ListedReplica, target: Path) -> None:
        """Copy one replica, or raise `Unavailable`. Notes it if it is bad, or is no longer bad."""
        for tries in range(1, TRIES + 1):
            try:
                with self._open(file, replica) as source:
                    self._copy(source, target, file)
            except _BadReplica as problem:
                # A user may have named a file that only the pilot can read, so the copy must go.
                if target.is_file():
                    target.unlink()
                self.note(file, replica.place, replica.location, str(problem), problem.no_folder)
                raise Unavailable(f"{replica.location}: {problem}") from None
            except _PASSING_ERRORS as problem:
                if tries == TRIES:
                    raise Unavailable(f"{replica.location}: {problem}") from None
                time.sleep(2**tries)
            else:
                if replica.is_near:
                    self.moved.local += file["size"]
                else:
                    self.moved.fetched += file["size"]
                if replica.problem:
                    self.note(file, replica.place, replica.location, problem="")
                return

    def copy_if_intact(self, path: Path, target: Path, file: ListedFile) -> bool:
        """Copy a path of this node to `target`, and say whether it proved to be `file`."""
        with suppress(_BadReplica, FileNotFoundError, ConnectionError), path.open("rb") as source:
            self._copy(source, target, file)
            return True
        return False

    def note(
        self, file: ListedFile, place: str, location: str, problem: str, no_folder: bool = False
    ) -> None:
        """Remember what to tell the pool of a replica. With no `problem`, the replica is good."""
        self.notes.append(
            ReplicaNote(
                number=file["number"],
                place=place,
                location=location,
                problem=problem,
                no_folder=no_folder,
            )
        )

    def close(self) -> None:
        """Give back the turn at a source, if the reader has one."""
        if self._leased_source:
            with suppress(ConnectionError):
                self._lease(self._leased_source, wanted=False)
            self._leased_source = ""

    def _copy(self, source: BinaryIO, target: Path, file: ListedFile) -> None:
        """Copy a stream, check its size and checksum, and meanwhile keep the turn at its source."""
        digest = hashlib.sha256()
        bytes_left = file["size"]
        with target.open("wb") as copy:
            # We stop as soon as the stream proves too long, since it might have no end.
            while bytes_left >= 0 and (chunk := _next_chunk(source)):
                bytes_left -= len(chunk)
                digest.update(chunk)
                copy.write(chunk)
                if self._leased_source and time.monotonic() - self._renewed_at > RENEW_EVERY:
                    self._lease(self._leased_source, wanted=True)
        # An HTTP response's `length` is what the server has promised and not sent. If any is left,
        # the connection has failed, and the replica itself may be good.
        unsent = getattr(source, "length", 0)
        if bytes_left > 0 and unsent:
            raise ConnectionError("it was cut off")
        if bytes_left or digest.hexdigest() != file["sha256"]:
            raise _BadReplica("its checksum is wrong")

    @contextmanager
    def _open(self, file: ListedFile, replica: ListedReplica) -> Iterator[BinaryIO]:
        location = replica.location
        if not replica.is_near:
            self._take_turn(urllib.parse.urlsplit(location).netloc or "the pool")
        try:
            if replica.is_near:
                source = self._open_here(location)
            elif location.startswith("/"):
                source = self._open_at_pool(file, location)
            else:
                source = open_url(location, timeout=STALL, network=self._network)
        except urllib.error.HTTPError as error:
            # A refusal by the site's proxy says nothing of the replica.
            if error.code in (403, 404, 410) and "X-Squid-Error" not in error.headers:
                raise _BadReplica(str(error)) from None
            raise ConnectionError(str(error)) from None
        except OSError as error:
            raise ConnectionError(str(error)) from None
        with closing(source):
            yield source

    def _open_here(self, path: str) -> BinaryIO:
        try:
            file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
        except OSError as error:
            no_folder = not _holds_anything(Path(path).parent)
            raise _BadReplica(error.strerror, no_folder) from None
        # We judge the file that was really opened, so that no link can be changed in between.
        if not self._may_read(os.path.realpath(f"/proc/self/fd/{file.fileno()}")):
            file.close()
            raise _BadReplica("it is not for this VO's jobs to read")
        return file

    def _open_at_pool(self, file: ListedFile, path: str) -> http.client.HTTPResponse:
        response = self._gateway.open_file(self.part, file["number"], path)
        if response.status == 200:
            return response
        problem = response.read(200).decode(errors="replace")
        if response.status == 404:
            raise _BadReplica(problem)
        raise ConnectionError(problem)

    def _take_turn(self, source: str) -> None:
        """Wait until the pool lets us read from a source."""
        if source == self._leased_source:
            return
        self.close()
        began = time.monotonic()
        while not self._lease(source, wanted=True):
            pause = min(0.5 + (time.monotonic() - began) / 10, 20)
            time.sleep(pause * random.uniform(0.5, 1.5))
        self._leased_source = source

    def _lease(self, source: str, wanted: bool) -> bool:
        self._renewed_at = time.monotonic()
        return self._gateway.lease(source, self._holder, wanted)


def _next_chunk(source: BinaryIO) -> bytes:
    """Whatever error a read meets is its source's, unlike that of a write, and so may pass."""
    try:
        return source.read(1 << 20)
    except OSError as error:
        raise ConnectionError(str(error)) from None


def _holds_anything(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
