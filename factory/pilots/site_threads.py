"""The factory's workers: one for each site, and one more for each VO that has its own identity there."""

import time
from typing import NamedTuple

from glidepool.factory import sites, tuning
from glidepool.factory.pilots.site_backoff import Standing
from glidepool.factory.pilots.site_thread import Office, Worker
from glidepool.factory.sites.adapter import Adapter, Place
from glidepool.factory.sites.manual import Manual
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.settings import Settings, Site
from glidepool.pool.setup import Setup

BY_HAND = "by hand"  # no VO can have this name


class Lane(NamedTuple):
    site: str
    identity: str
    """A VO's name; nothing for the site's own identity."""


class Crew:
    def __init__(self, setup: Setup, office: Office) -> None:
        self._setup, self._office = setup, office
        self._workers: dict[Lane, Worker] = {}
        office.ledger.listeners.append(self._pilot_changed)

    def configure(self, settings: Settings) -> None:
        """A site that has left the settings keeps its workers, which still have pilots to see off."""
        before = self._workers
        for name, site in settings.sites.items():
            for vo in {"", *site.per_vo, *(lane.identity for lane in before if lane.site == name)} - {BY_HAND}:
                self._employ(Lane(name, vo), sites.adapter(site.kind), site.for_vo(vo))
        for name in {pilot.site for pilot in self._office.ledger.live()} - {lane.site for lane in self._workers}:
            self._employ(Lane(name, ""), Manual, Site(kind="removed"))
        for name in {lane.site for lane in self._workers}:
            self._employ(Lane(name, BY_HAND), Manual, Site(kind=BY_HAND))
            self.recover(name)  # the change may be the cure
        # Only now, when each knows which pilots are its own.
        for lane in self._workers.keys() - before.keys():
            self._workers[lane].start()

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()
        deadline = time.monotonic() + tuning.STOP_PATIENCE
        for worker in self._workers.values():
            worker.join(max(0, deadline - time.monotonic()))

    def worker(self, site: str, vo: str = "", origin: Origin = Origin.PLANNER) -> Worker:
        own = Lane(site, BY_HAND if origin is Origin.HAND else vo)
        return self._workers.get(own) or self._workers[Lane(site, "")]

    def of(self, pilot: Pilot) -> Worker:
        return self.worker(pilot.site, pilot.vo, pilot.origin)

    def standing(self, site: str, vo: str) -> Standing:
        return self.worker(site, vo).standing

    def secrets(self) -> list[str]:
        return sorted({path for worker in self._workers.values() for path in worker.adapter.secrets()})

    def recover(self, site: str) -> None:
        """Forget the site's failures, and look at it again now."""
        for worker in self._workers.values():
            if worker.site == site:
                worker.standing.recover()
                worker.stir()

    def _employ(self, lane: Lane, kind: type[Adapter], site: Site) -> None:
        worker = self._workers.get(lane)
        if worker and worker.adapter.settings == site:
            return
        home = self._setup.home
        folder = home.sites / ".".join(filter(None, lane))
        adapter = kind(Place(site, home, folder, f"{self._setup.identity.name}-"))
        if worker:
            worker.adapter = adapter
        else:
            worker = Worker(lane.site, adapter, lambda pilot: self.of(pilot) is worker, self._office)
            self._workers = self._workers | {lane: worker}

    def _pilot_changed(self, pilot: Pilot) -> None:
        worker = self.of(pilot)
        if pilot.state in (State.PLANNED, State.LEAVING):
            worker.stir()
