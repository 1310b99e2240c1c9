"""The sites' threads: one for each site, and one more for each VO that has its own identity there."""

import time
from typing import NamedTuple

from glidepool.factory import sites, tuning
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.pilots.site_thread import SiteThread, SiteThreadContext
from glidepool.factory.sites.adapter import Adapter, Place
from glidepool.factory.sites.manual import Manual
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.settings import Settings, Site
from glidepool.pool.setup import Setup

BY_HAND = "by hand"  # the identity of pilots that somebody starts; no VO can have this name


class SiteIdentity(NamedTuple):
    """Under whose name a site is used."""

    site: str
    identity: str = ""
    """A VO's name; nothing for the site's own identity."""


class SiteThreads:
    """The table of threads is replaced and never changed, so any thread may look in it."""

    def __init__(self, setup: Setup, context: SiteThreadContext) -> None:
        self._setup = setup
        self._context = context
        self._threads: dict[SiteIdentity, SiteThread] = {}

    def configure(self, settings: Settings) -> None:
        """A site that has left the settings keeps its threads, which still have pilots to see off."""
        before = self._threads
        for name, site in settings.sites.items():
            earlier = {key.identity for key in before if key.site == name} - {BY_HAND}
            for vo in {"", *site.per_vo, *earlier}:
                self._provide(SiteIdentity(name, vo), sites.adapter(site.kind), site.for_vo(vo))
        for name in {pilot.site for pilot in self._context.ledger.live()} - self._names():
            self._provide(SiteIdentity(name), Manual, Site(kind="removed"))
        for name in self._names():
            self._provide(SiteIdentity(name, BY_HAND), Manual, Site(kind=BY_HAND))
            self.recover(name)  # the change may be the cure
        # Only now, when each knows which pilots are its own.
        for key in self._threads.keys() - before.keys():
            self._threads[key].start()

    def stop(self) -> None:
        for thread in self._threads.values():
            thread.stop()
        deadline = time.monotonic() + tuning.STOP_PATIENCE
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))

    def of(self, pilot: Pilot) -> SiteThread:
        return self._thread(pilot.site, BY_HAND if pilot.origin is Origin.HAND else pilot.vo)

    def adapter(self, site: str, vo: str = "") -> Adapter:
        return self._thread(site, vo).adapter

    def backoff(self, site: str, vo: str) -> SiteBackoff:
        return self._thread(site, vo).backoff

    def known_nodes(self, site: str) -> tuple[str, ...] | None:
        return self.adapter(site).nodes()

    def chooses_nodes(self, site: str) -> bool:
        return self.adapter(site).excludes_nodes

    def secrets(self) -> list[str]:
        """The files and folders of all sites that no job may see."""
        return sorted(
            {path for thread in self._threads.values() for path in thread.adapter.secrets()}
        )

    def recover(self, site: str) -> None:
        """Forget the site's failures, and look at it again now."""
        for thread in self._threads.values():
            if thread.site == site:
                thread.recover()

    def pilot_changed(self, pilot: Pilot) -> None:
        if pilot.state in (State.PLANNED, State.LEAVING):
            self.of(pilot).pilot_changed(pilot)

    def pilot_hung_up(self, tag: str) -> None:
        """The pilot may have died, which its site will know."""
        if pilot := self._context.ledger.get(tag):
            self.of(pilot).pilot_hung_up(tag)

    def _names(self) -> set[str]:
        return {key.site for key in self._threads}

    def _thread(self, site: str, identity: str) -> SiteThread:
        threads = self._threads
        return threads.get(SiteIdentity(site, identity)) or threads[SiteIdentity(site)]

    def _provide(self, key: SiteIdentity, kind: type[Adapter], site: Site) -> None:
        """See that this identity has a thread, with an adapter for these settings."""
        thread = self._threads.get(key)
        if thread and thread.adapter.settings == site:
            return
        home = self._setup.home
        folder = home.sites / ".".join(filter(None, key))
        adapter = kind(Place(site, home, folder, self._setup.identity.tag_prefix))
        if thread:
            thread.adapter = adapter
        else:
            thread = SiteThread(
                key.site, adapter, lambda pilot: self.of(pilot) is thread, self._context
            )
            self._threads = self._threads | {key: thread}
