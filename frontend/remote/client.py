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
from typing import IO, TypedDict, cast

from glidepool.factory.protocol import wire
from glidepool.factory.protocol.calls import Ping
from glidepool.factory.protocol.wire import Call, Result
from glidepool.frontend.calls import Submit
from glidepool.frontend.remote import fetching
from glidepool.frontend.remote.transfers import DiscardResults, FetchResults, SubmitWithFiles
from glidepool.frontend.submission import Task, queue_statements
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import files, network, walking
from glidepool.pool.errors import GlidepoolError, NotQueued, Unreachable
from glidepool.pool.home import Home
from glidepool.pool.security import user_tokens
from glidepool.pool.task_files.store import INBOXES

MOST_SENT = 4 << 30  # bytes, as the pool has it
PATIENCE = 600  # seconds of silence; a large submission is long in being answered
# The lines of submit language, besides queue statements, that end in a file's name.
_NAMES_A_FILE = re.compile(
    r"(?im)^[ \t]*(?:(?:executable|x509userproxy|software)[ \t]*=|include\b[^:\n]*:)(.*)$"
)
_MACRO = re.compile(r"\\\$\\\(.*?\\\)|\$\(.*?\)")
_BROKEN_OFF = (
    ConnectionError,
    TimeoutError,
    ssl.SSLError,
    http.client.HTTPException,
    tarfile.TarError,
)


class Token(TypedDict):
    """What a user's token holds: where the pool is, how to recognise it, and who the user is."""

    address: str
    port: int
    certificate: str
    user: str
    secret: str


def log_in(home: Home, token: str) -> str:
    """Try the token, and keep it for later commands. Returns who is now logged in, and where."""
    if home.condor_config.exists():
        raise GlidepoolError(
            f"{home.path} has a pool of its own. Set $GLIDEPOOL_HOME to another folder first"
        )
    token = "".join(token.split())  # It may have been wrapped when it was copied.
    client = RemoteBackend(token)
    client.ask(Ping())
    home.make()
    files.write(home.login, token, 0o600)
    return f"{client.token['user']} at {client.token['address']}"


class RemoteBackend:
    """What `Pool` puts its calls to when it is logged in to another machine."""

    def __init__(self, token: str) -> None:
        try:
            contents = base64.urlsafe_b64decode(token.removeprefix(user_tokens.PREFIX))
            self.token: Token = json.loads(contents)
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._tls.check_hostname = False  # Only the token's certificate is trusted.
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
        """Send the files that the text names outright, and then those that the pool lacks.

        The pool's dry run tells what else the jobs read.
        """
        stage = secrets.token_hex(8)
        answer = self._put(SubmitWithFiles(given, stage, is_last=False), _named_in(given))
        for path in answer.missing:
            if not (_is_below(path) and Path(path).exists()):
                raise NotQueued(
                    given.name, f"cannot find {path} under the current folder. Nothing is queued."
                )
        if answer.missing:
            answer = self._put(SubmitWithFiles(given, stage, is_last=True), answer.missing)
        assert answer.task
        return answer.task

    def fetch(self, task: int, to: Path, remove: bool, home: Home) -> list[str]:
        """Bring a task's results into the folder `to`, and return their names."""
        pool = f"{zlib.crc32(self.token['certificate'].encode()):08x}"
        with (
            self._exchange(FetchResults(task)) as (rules, rest),
            tarfile.open(fileobj=rest, mode="r|") as archive,
            fetching.open_record(home, pool, task, rules.kind, to) as record,
        ):
            names = fetching.unpack(archive, record, rules)
            rest.read()  # This raises an error if the answer was cut off.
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
        """Send the call with these files. Yields its result, and the rest of the response."""
        address = self.token["address"]
        port = self.token["port"]
        place = network.host_port(address, port)
        connection = http.client.HTTPSConnection(
            address, port, context=self._tls, timeout=PATIENCE, blocksize=1 << 16
        )
        with tempfile.TemporaryFile() as body, closing(connection):
            body.write(wire.encode_call(call))
            _pack(body, list(paths))
            who = f"Bearer {self.token['user']}:{self.token['secret']}"
            headers = {"Authorization": who, "Content-Length": str(body.tell())}
            body.seek(0)
            try:
                connection.connect()
            except OSError as error:
                raise Unreachable(
                    f"no answer from the pool at {place} ({error}). Is it up?"
                ) from error
            try:
                # The pool may refuse before it has read the body. Its response then says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request("POST", "/user", body, headers)
                response = connection.getresponse()
                if response.status != 200:
                    reason = response.read(500).decode(errors="replace")
                    raise GlidepoolError(f"the pool at {address} refuses: {reason}")
                answer = response.readline()
                if not answer:
                    raise Unreachable("the pool failed to answer; tell its operator")
                yield wire.decode_answer(call, answer), response
            except _BROKEN_OFF as error:
                raise Unreachable(
                    f"no whole answer from the pool at {place} ({error}). Is it up?"
                ) from error


def _pack(body: IO[bytes], paths: list[str]) -> None:
    """Append a tar archive of these files and folders."""
    entries: list[walking.Found] = []
    for path in paths:
        entries += walking.walk(Path(path), skip=lambda name: name == INBOXES)
    if sum(entry.size for entry in entries) > MOST_SENT:
        raise GlidepoolError(f"a task from here sends at most {MOST_SENT >> 30} GB; use URLs")
    with tarfile.open(fileobj=body, mode="w|", dereference=True) as archive:
        for entry in entries:
            archive.add(entry.path, recursive=False)


def _named_in(given: Source) -> list[str]:
    """The files that HTCondor reads in order to make the jobs at all."""
    text = f"{given.with_assignments()}\n{given.queue_line()}"
    names = _NAMES_A_FILE.findall(text) + queue_statements.item_sources(text)
    # A macro in a name could stand for anything, so all files that might be meant are sent.
    patterns = [_MACRO.sub("*", glob.escape(name.strip())) for name in names]
    patterns += queue_statements.file_patterns(text)
    found: set[str] = set()
    for pattern in patterns:
        if _is_below(pattern) and pattern != "*":
            found.update(map(str, Path().glob(pattern)))
    return sorted(found)


def _is_below(path: str) -> bool:
    parts = PurePath(path).parts
    return bool(parts) and not path.startswith("/") and ".." not in parts
