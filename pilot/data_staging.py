"""Bringing a job its data and software.

HTCondor asks for them, through our transfer plug-in, before it starts the job.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import socket
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from . import data_bundles
from .data_cache import Cache
from .data_replicas import BytesMoved, ReplicaReader, Unavailable, replicas_of
from .gateway_client import GatewayClient, PartRequest, StagingReport
from .job_monitor import read_ad
from .node_network import Network
from .protocol import Brief, ListedFile, Staging
from .sandbox_setup import JobSandbox, expand

MOST_PUBLISHED = 100
"""Labels of the cache's entries that the slot publishes."""
NOTES_PER_REPORT = 40
"""Notes on replicas in one report, so that it stays within the gateway's limit."""
_AHEAD_HOLDER = "ahead"
"""The holder of the pins on files that are fetched ahead. Nobody renews those pins."""
_COPY_IN_STORE = r"[^/]+/[0-9a-f]{2}/[0-9a-f]{64}.*"
"""The path of a lasting copy within a store: its VO, the start of its checksum, its checksum."""
_NOWHERE = Path(os.devnull)


class _Job(NamedTuple):
    """The job for which a part is staged."""

    scratch: Path
    holder: str
    """The name under which it pins entries of the cache."""
    task: int
    group: str
    place: str
    """Where it is to keep or verify copies, if that is its purpose."""


class Stager:
    """Serves the transfer plug-in's requests on a Unix socket, each in a thread of its own."""

    def __init__(
        self, gateway: GatewayClient, folder: Path, brief: Brief, sandbox: JobSandbox
    ) -> None:
        self._gateway = gateway
        self._folder = folder
        self._tag = brief["tag"]
        self._sandbox = sandbox
        self._network = Network(os.environ, brief["environment"])
        rules = brief["data"]
        self._stores = {
            place: expand(path, brief) for place, path in rules["stores"].items() if path
        }
        self._holders: set[str] = set()
        """The jobs that may have pins, each as the pilot's tag and the name of the job's folder."""
        self.warning = ""
        quota = rules["quota"] << 20
        own_cache = folder / "cache"
        try:
            wanted_cache = Path(expand(rules["cache"] or str(own_cache), brief))
            self.cache = Cache(wanted_cache / rules["vo"], quota, rules["eviction"])
        except OSError as error:
            self.warning = f"its pilots cannot use the cache, and keep their own: {error}"
            self.cache = Cache(own_cache / rules["vo"], quota, rules["eviction"])

    def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        # A socket's path may have only 108 bytes, so we name it through a handle on its folder.
        handle = os.open(self._folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{handle}/stager")
        listener.listen(128)
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def renew_cache(self) -> str:
        """Renew running jobs' pins, and end the others'.

        Returns the startd's configuration that publishes what is in the cache.
        """
        # We work on a copy, since other threads add to the set.
        holders = set(self._holders)
        ended = {holder for holder in holders if not self._is_running(holder)}
        self._holders -= ended
        labels = self.cache.renew(holders - ended, ended)[:MOST_PUBLISHED]
        if not labels:
            return ""
        prefixes = ",".join(sorted(label[:12] for label in labels))
        return f'GlidepoolWarm = "{prefixes}"\n'

    def _is_running(self, holder: str) -> bool:
        _tag, job_folder = holder.split(maxsplit=1)
        return (self._folder / "x" / job_folder).exists()

    def _serve(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        """Read one request, and answer with what went wrong, or with an empty string."""
        with connection, connection.makefile("rw") as stream:
            try:
                request = json.loads(stream.readline())
                self._stage(request["url"], Path(request["scratch"]))
                problem = ""
            except Exception as error:  # noqa: BLE001 - whatever it was, the job is told
                problem = str(error) or repr(error)
            with suppress(OSError):
                print(json.dumps(problem), file=stream, flush=True)

    def _stage(self, url: str, scratch: Path) -> None:
        """Stage the part that a URL names, for the job whose working folder is `scratch`."""
        named = re.fullmatch(r"glidepool://(?P<ticket>[0-9a-f]+)/(?P<part>\d+)/\w+", url)
        if not named or scratch.resolve().parents[1] != (self._folder / "x").resolve():
            raise Unavailable(f"{url} is none of ours")
        ad = read_ad(scratch / ".job.ad")
        job = _Job(
            scratch=scratch,
            holder=f"{self._tag} {scratch.parent.name}",
            task=int(ad["clusterid"]),
            group=_our_attribute(ad, "group"),
            place=_our_attribute(ad, "near"),
        )
        part = PartRequest(
            ticket=named["ticket"],
            part=int(named["part"]),
            cache=self.cache.name,
            user=_our_attribute(ad, "user"),
        )
        staging = self._gateway.stage(part)
        self._holders.add(job.holder)
        reader = ReplicaReader(self._gateway, part, self._may_read, self._network)
        problems = []
        try:
            # We go on after a failure, so that all the missing files are known at once.
            for file in staging["files"]:
                try:
                    self._stage_file(file, staging, reader, job)
                except Unavailable as problem:
                    problems.append(str(problem))
        finally:
            self._report(reader, job, unstaged=bool(problems))
        if problems:
            raise Unavailable("; ".join(problems[:3]))
        if staging["ahead"]:
            threading.Thread(
                target=self._fetch_ahead, args=(staging, part, job), daemon=True
            ).start()

    def _may_read(self, real_path: str) -> bool:
        """Whether the pilot may read a file of this node for a job.

        What is hidden from jobs is refused. Stores are hidden too, but their files may be read,
        except for other VOs' copies. A cache or a pilot's folder that lies inside a store does
        not count as part of it.
        """
        path = Path(real_path)
        vo = self.cache.folder.name
        for store in map(_resolved, self._stores.values()):
            if (
                path.is_relative_to(store)
                and not path.is_relative_to(_resolved(self.cache.folder.parent))
                and not path.is_relative_to(self._folder.parent)
            ):
                is_copy = re.fullmatch(_COPY_IN_STORE, str(path.relative_to(store)))
                return not is_copy or path.is_relative_to(store / vo)
        return not any(path.is_relative_to(_resolved(folder)) for folder in self._sandbox.forbidden)

    def _stage_file(
        self, file: ListedFile, staging: Staging, reader: ReplicaReader, job: _Job
    ) -> None:
        purpose = staging["purpose"]
        if purpose == "read":
            self._copy_to_job(file, staging["dataset"], reader, job)
        elif purpose == "software":
            sandboxed = not self._sandbox.why_unavailable
            data_bundles.provide(file, reader, self.cache, job.scratch, job.holder, sandboxed)
        elif purpose == "keep":
            self._keep(file, reader, job.place)
        else:
            _verify(file, reader, job.place)

    def _copy_to_job(
        self, file: ListedFile, dataset: str, reader: ReplicaReader, job: _Job
    ) -> None:
        """Give a job a file: from a near replica, or else from a remote one through the cache."""
        target = job.scratch / "data" / file["name"]
        target.parent.mkdir(parents=True, exist_ok=True)
        if reader.try_near(file, target):
            return
        with self.cache.filling(file["key"]):
            cached = self.cache.use(file["key"], job.holder)
            if cached and reader.copy_if_intact(cached, target, file):
                reader.moved.cached += file["size"]
                return
            cached = self._fetch_to_cache(file, dataset, reader, job.holder)
        if cached and reader.copy_if_intact(cached, target, file):
            return
        # The cache has no room, or has not kept the file whole, so the job gets its own copy.
        with closing(reader):
            reader.fetch_remote(file, target)

    def _fetch_to_cache(
        self, file: ListedFile, dataset: str, reader: ReplicaReader, holder: str
    ) -> Path | None:
        """Fetch a file into the cache, if there is room. Call this under `Cache.filling`.

        The turn at the source is given back before that lock is. Otherwise one pilot could hold
        a turn and wait for a lock, while another held the lock and waited for a turn.
        """
        with closing(reader):
            write = partial(reader.fetch_remote, file)
            return self.cache.add(file["key"], file["size"], holder, write, label=dataset)

    def _keep(self, file: ListedFile, reader: ReplicaReader, place: str) -> None:
        """Make a lasting copy of a file in the store at `place`, unless a good one is there."""
        if place not in self._stores:
            raise Unavailable(f"this pilot cannot keep files at {place}")
        vo_folder = Path(self._stores[place], self.cache.folder.name)
        path = vo_folder / file["sha256"][:2] / file["sha256"]
        vo_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        if not reader.copy_if_intact(path, _NOWHERE, file):
            draft = path.with_suffix(f".{secrets.token_hex(4)}")
            try:
                if not reader.try_near(file, draft):
                    reader.fetch_remote(file, draft)
                draft.chmod(0o444)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        reader.note(file, place, str(path), problem="")

    def _fetch_ahead(self, staging: Staging, part: PartRequest, job: _Job) -> None:
        """While the job runs, fill the cache with the files of the part that may come next."""
        next_part = part.copy()
        next_part["part"] = cast(int, staging["ahead_part"])
        reader = ReplicaReader(self._gateway, next_part, self._may_read, self._network)
        with suppress(Unavailable, OSError):
            for file in staging["ahead"]:
                if any(replica.is_near and not replica.problem for replica in replicas_of(file)):
                    continue
                with self.cache.filling(file["key"]):
                    if not self.cache.use(file["key"], _AHEAD_HOLDER):
                        self._fetch_to_cache(file, staging["dataset"], reader, _AHEAD_HOLDER)
            self._report(reader, job)

    def _report(self, reader: ReplicaReader, job: _Job, unstaged: bool = False) -> None:
        """Tell the pool how many bytes came from where, and what was learnt of the replicas."""
        reader.close()
        moved = reader.moved
        for start in range(0, max(1, len(reader.notes)), NOTES_PER_REPORT):
            report = StagingReport(
                task=job.task,
                group=job.group,
                local=moved.local,
                cached=moved.cached,
                fetched=moved.fetched,
                found=reader.notes[start : start + NOTES_PER_REPORT],
                unstaged=unstaged,
            )
            self._gateway.staged(reader.part, report)
            # Only the first report has the bytes, so that they are counted once.
            moved = BytesMoved()


def _verify(file: ListedFile, reader: ReplicaReader, place: str) -> None:
    """Read a file's replicas at `place`, only so that the reader notes what is wrong with them."""
    for replica in replicas_of(file):
        if replica.place == place:
            with suppress(Unavailable):
                reader.read(file, replica, _NOWHERE)


def _resolved(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _our_attribute(ad: dict[str, str], name: str) -> str:
    """The string in one of a job's attributes whose names begin with Glidepool."""
    return ad.get(f"glidepool{name}", "").strip('"')
