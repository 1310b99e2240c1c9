"""Bringing a job its data and software. HTCondor asks, through our transfer plug-in, before it starts the job."""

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
from typing import Any

from . import data_bundles
from .data_cache import Cache
from .data_replicas import Sources, Unavailable
from .gateway_client import GatewayClient, PartRequest, StagingReport
from .job_monitor import read_ad
from .sandbox_setup import Enclosure, expand

WARM = 100  # entries of the cache that the slot publishes
_NOWHERE = Path(os.devnull)


class Stager:
    def __init__(
        self, gateway: GatewayClient, folder: Path, brief: dict[str, Any], enclosure: Enclosure
    ) -> None:
        self._enclosure = enclosure
        self._gateway, self._folder, self._tag, data = gateway, folder, brief["tag"], brief["data"]
        self._stores = {
            place: expand(path, brief) for place, path in data["stores"].items() if path
        }
        self._holders: set[str] = set()
        self.warning = ""
        terms = data["quota"] << 20, data["eviction"]
        try:
            self.cache = Cache(
                Path(expand(data["cache"] or str(folder / "cache"), brief), data["vo"]), *terms
            )
        except OSError as error:
            self.warning = f"its pilots cannot use the cache, and keep their own: {error}"
            self.cache = Cache(folder / "cache" / data["vo"], *terms)

    def start(self) -> None:
        door, handle = socket.socket(socket.AF_UNIX), os.open(self._folder, os.O_PATH)
        door.bind(f"/proc/self/fd/{handle}/stager")  # a socket's path may have only 108 bytes
        door.listen(128)
        threading.Thread(target=self._serve, args=(door,), daemon=True).start()

    def tend(self) -> str:
        """Keep running jobs' pins, and return the configuration that publishes what is in the cache."""
        known = set(self._holders)
        ended = {
            holder for holder in known if not (self._folder / "x" / holder.split()[1]).exists()
        }
        self._holders -= ended
        keys = self.cache.renew(known - ended, ended)[:WARM]
        return f'GlidepoolWarm = "{",".join(sorted(key[:12] for key in keys))}"\n' * bool(keys)

    def _serve(self, door: socket.socket) -> None:
        while True:
            threading.Thread(target=self._answer, args=(door.accept()[0],), daemon=True).start()

    def _answer(self, line: socket.socket) -> None:
        with line, line.makefile("rw") as stream:
            try:
                asked = json.loads(stream.readline())
                self._stage(asked["url"], Path(asked["scratch"]))
                problem = ""
            except Exception as error:  # noqa: BLE001 - whatever it was, the job is told
                problem = str(error) or repr(error)
            with suppress(OSError):
                print(json.dumps(problem), file=stream, flush=True)

    def _stage(self, url: str, scratch: Path) -> None:
        named = re.fullmatch(r"glidepool://([0-9a-f]+)/(\d+)/\w+", url)
        if not named or scratch.resolve().parents[1] != (self._folder / "x").resolve():
            raise Unavailable(f"{url} is none of ours")
        ad = read_ad(scratch / ".job.ad")
        part: PartRequest = {
            "ticket": named[1],
            "part": int(named[2]),
            "cache": self.cache.name,
            "user": _text(ad, "user"),
        }
        orders: Any = self._gateway.stage(part)
        holder = f"{self._tag} {scratch.parent.name}"
        self._holders.add(holder)
        for file in (*orders["files"], *orders["ahead"]):
            file["dataset"] = orders["dataset"]
        sources, problems = Sources(self._gateway, part, self._may_read), []
        try:
            for file in orders["files"]:
                try:  # each is tried, so that all that are missing are known at once
                    self._do(orders["purpose"], file, sources, scratch, holder, _text(ad, "near"))
                except Unavailable as problem:
                    problems.append(str(problem))
        finally:
            self._report(sources, ad, unstaged=bool(problems))
        if problems:
            raise Unavailable("; ".join(problems[:3]))
        if orders["ahead"]:
            ahead = Sources(self._gateway, {**part, "part": orders["ahead_part"]}, self._may_read)
            threading.Thread(
                target=self._fetch_ahead, args=(orders["ahead"], ahead, ad), daemon=True
            ).start()

    def _may_read(self, path: str) -> bool:
        """Not what is hidden from jobs, but for the files in a store that are no other VO's copies."""
        real = Path(path)
        for store in (Path(os.path.realpath(store)) for store in self._stores.values()):
            if real.is_relative_to(store) and not real.is_relative_to(
                os.path.realpath(self.cache.folder.parent)
            ):
                is_copy = re.fullmatch(
                    r"[^/]+/[0-9a-f]{2}/[0-9a-f]{64}.*", str(real.relative_to(store))
                )
                if not real.is_relative_to(self._folder.parent):
                    return not is_copy or real.is_relative_to(store / self.cache.folder.name)
        return not any(
            real.is_relative_to(os.path.realpath(folder)) for folder in self._enclosure.closed
        )

    def _do(
        self,
        purpose: str,
        file: dict[str, Any],
        sources: Sources,
        scratch: Path,
        holder: str,
        place: str,
    ) -> None:
        if purpose == "read":
            (scratch / "data" / file["name"]).parent.mkdir(parents=True, exist_ok=True)
            self._bring(file, sources, scratch / "data" / file["name"], holder)
        elif purpose == "software":
            data_bundles.provide(
                file, sources, self.cache, scratch, holder, sandboxed=not self._enclosure.no_sandbox
            )
        elif purpose == "keep":
            self._keep(file, sources, place)
        else:
            for replica in (replica for replica in file["replicas"] if replica[0] == place):
                with suppress(Unavailable):
                    sources.read(file, replica, _NOWHERE)

    def _bring(self, file: dict[str, Any], sources: Sources, target: Path, holder: str) -> None:
        if sources.get(file, target, near=True):
            return
        with self.cache.filling(file["key"]):
            if (kept := self.cache.use(file["key"], holder)) and sources.is_intact(
                kept, target, file
            ):
                sources.moved["cached"] += file["size"]
                return
            kept = self._fetch(file, sources, holder)
        if not (kept and sources.is_intact(kept, target, file)):
            with closing(sources):
                sources.get(file, target, near=False)

    def _fetch(self, file: dict[str, Any], sources: Sources, holder: str) -> Path | None:
        """A turn at a source is given back with the lock: whoever has one may be waiting for the other."""
        with closing(sources):
            write = partial(sources.get, file, near=False)
            return self.cache.add(file["key"], file["size"], holder, write, label=file["dataset"])

    def _keep(self, file: dict[str, Any], sources: Sources, place: str) -> None:
        if place not in self._stores:
            raise Unavailable(f"this pilot cannot keep files at {place}")
        path = Path(self._stores[place], self.cache.folder.name, file["sha256"][:2], file["sha256"])
        path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        if not sources.is_intact(path, _NOWHERE, file):
            draft = path.with_suffix(f".{secrets.token_hex(4)}")
            try:
                if sources.get(file, draft, near=True) or sources.get(file, draft, near=False):
                    draft.chmod(0o444)
                    draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        sources.note(file, place, str(path), "")

    def _fetch_ahead(
        self, files: list[dict[str, Any]], sources: Sources, ad: dict[str, str]
    ) -> None:
        """Nobody renews these pins."""
        with suppress(Unavailable, OSError):
            for file in (
                file
                for file in files
                if not any(place and not bad for place, _, bad in file["replicas"])
            ):
                with self.cache.filling(file["key"]):
                    if not self.cache.use(file["key"], "ahead"):
                        self._fetch(file, sources, "ahead")
            self._report(sources, ad)

    def _report(self, sources: Sources, ad: dict[str, str], unstaged: bool = False) -> None:
        sources.close()
        moved, step = sources.moved, 40  # so that each stays within the gateway's limit
        for start in range(0, max(1, len(sources.found)), step):
            report = StagingReport(
                task=int(ad["clusterid"]),
                group=_text(ad, "group"),
                local=moved["local"],
                cached=moved["cached"],
                fetched=moved["fetched"],
                found=sources.found[start : start + step],
                unstaged=unstaged,
            )
            self._gateway.staged(sources.part, report)
            moved = dict.fromkeys(moved, 0)


def _text(ad: dict[str, str], name: str) -> str:
    return ad.get(f"glidepool{name}", "").strip('"')
