"""The user's side: every call is put to the pool's machine, and files are sent and fetched."""

import base64
import glob
import http.client
import json
import re
import secrets
import ssl
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, cast

from glidepool.factory.protocol import wire
from glidepool.factory.protocol.calls import Ping
from glidepool.factory.protocol.wire import Call, Result
from glidepool.frontend.calls import Submit
from glidepool.frontend.remote import fetching
from glidepool.frontend.remote.transfers import DiscardResults, FetchResults, SubmitWithFiles
from glidepool.frontend.submission import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import files, walking
from glidepool.pool.errors import GlidepoolError, Unreachable
from glidepool.pool.home import Home
from glidepool.pool.security import user_tokens
from glidepool.pool.task_files.store import INBOXES

MOST_SENT = 4 << 30  # bytes, as the pool has it
PATIENCE = 600  # seconds of silence; a large submission is long in being answered


def log_in(home: Home, token: str) -> str:
    if home.condor_config.exists():
        raise GlidepoolError(
            f"{home.path} has a pool of its own. Set $GLIDEPOOL_HOME to another folder first"
        )
    client = RemoteBackend("".join(token.split()))
    client.ask(Ping())
    home.make()
    files.write(home.login, "".join(token.split()), 0o600)
    return f"{client.token['user']} at {client.token['address']}"


class RemoteBackend:
    """What `Pool` puts its calls to when it is logged in to another machine."""

    def __init__(self, token: str) -> None:
        try:
            self.token = json.loads(
                base64.urlsafe_b64decode(token.removeprefix(user_tokens.PREFIX))
            )
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._tls.check_hostname = False  # it trusts the one certificate
            self._tls.load_verify_locations(cadata=self.token["certificate"])
        except (ValueError, KeyError, TypeError, ssl.SSLError) as error:
            raise GlidepoolError(
                "that is not a whole token, as glidepool token prints it"
            ) from error

    def ask(self, call: Call[Result]) -> Result:
        if isinstance(call, Submit):
            return cast(Result, self._submit(call.given))
        return self._put(call)

    def _submit(self, given: Source) -> Task:
        """What the text names outright goes first. The pool's dry run then tells what else its jobs read."""
        stage = secrets.token_hex(8)
        answer = self._put(SubmitWithFiles(given, stage, is_last=False), _named_in(given))
        if absent := [
            path for path in answer.missing if not (_is_below(path) and Path(path).exists())
        ]:
            raise GlidepoolError(
                f"{given.name}: cannot find {absent[0]} under the current folder. Nothing is queued."
            )
        if answer.missing:
            answer = self._put(SubmitWithFiles(given, stage, is_last=True), answer.missing)
        assert answer.task
        return answer.task

    def fetch(self, task: int, to: Path, remove: bool, home: Home) -> list[str]:
        pool = f"{zlib.crc32(self.token['certificate'].encode()):08x}"
        with (
            self._exchange(FetchResults(task)) as (rules, rest),
            tarfile.open(fileobj=rest, mode="r|") as archive,
            fetching.open_record(home, pool, task, rules.kind, to) as record,
        ):
            names = fetching.unpack(archive, record, rules)
            rest.read()  # an answer that was cut off is an error here
        if remove:
            self._put(DiscardResults(task))
        return names

    def _put(self, call: Call[Result], paths: Iterable[str] = ()) -> Result:
        with self._exchange(call, paths) as (result, _):
            return result

    @contextmanager
    def _exchange(
        self, call: Call[Result], paths: Iterable[str] = ()
    ) -> Iterator[tuple[Result, http.client.HTTPResponse]]:
        """Send the call with these files. Yields its result, and the response from which more may be read."""
        address, port = self.token["address"], self.token["port"]
        line = http.client.HTTPSConnection(
            address, port, context=self._tls, timeout=PATIENCE, blocksize=1 << 16
        )
        with tempfile.TemporaryFile() as body, closing(line):
            body.write(wire.encode_call(call))
            _pack(body, list(paths))
            who = f"Bearer {self.token['user']}:{self.token['secret']}"
            headers = {"Authorization": who, "Content-Length": str(body.tell())}
            body.seek(0)
            try:
                line.connect()
            except OSError as error:
                raise Unreachable(
                    f"no answer from the pool at {address}:{port} ({error}). Is it up?"
                ) from error
            try:
                with suppress(
                    BrokenPipeError, ConnectionResetError
                ):  # it may have refused, and then says why
                    line.request("POST", "/user", body, headers)
                response = line.getresponse()
                if response.status != 200:
                    raise GlidepoolError(
                        f"the pool at {address} refuses: {response.read(500).decode(errors='replace')}"
                    )
                if not (first := response.readline()):
                    raise Unreachable("the pool failed to answer; tell its operator")
                yield wire.decode_answer(call, first), response
            except (
                ConnectionError,
                TimeoutError,
                ssl.SSLError,
                http.client.HTTPException,
                tarfile.TarError,
            ) as error:
                raise Unreachable(
                    f"no whole answer from the pool at {address}:{port} ({error}). Is it up?"
                ) from error


def _pack(body: Any, paths: list[str]) -> None:
    below = [
        found
        for path in paths
        for found in walking.walk(Path(path), skip=lambda name: name == INBOXES)
    ]
    if sum(found.size for found in below) > MOST_SENT:
        raise GlidepoolError(f"a task from here sends at most {MOST_SENT >> 30} GB; use URLs")
    with tarfile.open(fileobj=body, mode="w|", dereference=True) as archive:
        for found in below:
            archive.add(found.path, recursive=False)


def _named_in(given: Source) -> list[str]:
    """The files that HTCondor reads in order to make the jobs at all."""
    text = "\n".join((given.text, *given.assignments, f"queue {given.queue or ''}"))
    before = (
        r"(?:executable|x509userproxy|software)[ \t]*=",
        r"include\b[^:\n]*:",
        r"queue\b.*?\bfrom\b(?:[ \t]*\[.*?\])?",
    )
    keys = rf"(?im)^[ \t]*(?:{'|'.join(before)})(.*)$"
    names = [
        re.sub(r"\\\$\\\(.*?\\\)|\$\(.*?\)", "*", glob.escape(name.strip()))
        for name in re.findall(keys, text)
    ]
    names += [
        word
        for rest in re.findall(r"(?im)^[ \t]*queue\b.*?\bmatching\b(.*)$", text)
        for word in re.split(r"[\s,()]+", rest)
    ]
    return sorted(
        {
            str(path)
            for name in names
            if _is_below(name) and name != "*"
            for path in Path().glob(name)
        }
    )


def _is_below(path: str) -> bool:
    return (
        bool(PurePath(path).parts) and not path.startswith("/") and ".." not in PurePath(path).parts
    )
