"""The sites of a simulation. A policy may read their settings, but not their queues."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.planner import site_terms
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import Settings, Site
from glidepool.sim.trace import Job

LEAST_WAIT = 30


class Queue(NamedTuple):
    """How a simulated site treats pilots.

    A pilot waits for the least time, then for an exponential draw with that mean, and then for
    free cores.
    """

    least: float
    mean: float
    capacity: float = math.inf
    """The cores that the site really gives, if the settings allow more."""
    grants: tuple[float, ...] = (1,)
    """The parts of its cores that a pilot may turn out to get."""

    @classmethod
    def averaging(cls, seconds: float) -> "Queue":
        return cls(min(seconds, LEAST_WAIT), max(0, seconds - LEAST_WAIT))


class _ReferenceSite(NamedTuple):
    """A site of the built-in grid."""

    cores: int
    mean_wait: float


_REFERENCE = {
    "a": _ReferenceSite(2000, 60),
    "b": _ReferenceSite(1200, 300),
    "c": _ReferenceSite(800, 900),
    "d": _ReferenceSite(600, 3600),
    "e": _ReferenceSite(400, 14400),
}


class _LargestPilot(NamedTuple):
    """The most that a job of some VO can have at one site."""

    cores: int
    lifetime: float


@dataclass(frozen=True)
class Grid:
    """A pool's settings, and the queue of each of its sites."""

    settings: Settings
    queues: Mapping[str, Queue]

    def with_sites(self, **keys: object) -> "Grid":
        sites = {name: site.model_copy(update=keys) for name, site in self.settings.sites.items()}
        return replace(self, settings=self.settings.model_copy(update={"sites": sites}))

    def sizes(self, site: str, vo: str) -> list[int]:
        """The cores of the pilots that the VO could ever have at the site, smallest first."""
        settings = self.settings.sites[site]
        vo_cap = self.settings.vos[vo].max_cores
        if settings.vos and vo not in settings.vos:
            return []
        limit = min(settings.max_cores, settings.caps.get(vo, settings.max_cores))
        if vo_cap is not None:
            limit = min(limit, vo_cap)
        return sorted(cores for cores in settings.cores if cores <= limit)

    def fit(self, jobs: Sequence[Job]) -> tuple[list[Job], list[str]]:
        """Give each job a VO and make it fit some pilot. Returns the jobs, and notes on changes."""
        vos = list(self.settings.vos)
        # The trace's groups, busiest first, are dealt to the VOs in turn.
        groups = Counter(job.group for job in jobs).most_common()
        vo_of = {group: vos[index % len(vos)] for index, (group, _) in enumerate(groups)}
        pilots = {vo: self._largest_pilots(vo) for vo in vos}

        fitted = []
        shortened = 0
        too_wide = 0
        for job in jobs:
            vo = vo_of[job.group]
            lifetimes = [pilot.lifetime for pilot in pilots[vo] if pilot.cores >= job.cores]
            if lifetimes:
                longest = max(lifetimes) * tuning.SHORTENED * tuning.SHORTENED
                if job.runtime > longest:
                    shortened += 1
                fitted.append(job._replace(vo=vo, runtime=min(job.runtime, longest)))
            elif pilots[vo]:
                too_wide += 1
        if not fitted:
            raise GlidepoolError(
                "no job of the trace fits a pilot. Choose --cores between its jobs' and max_cores"
            )

        notes = [
            f"{vo} can have no pilot at any site, so its jobs are left out."
            for vo in vos
            if not pilots[vo]
        ]
        if too_wide:
            notes.append(f"{too_wide:,} jobs need more cores than any pilot has, and are left out.")
        if shortened:
            notes.append(f"{shortened:,} jobs are too long for any pilot and are shortened.")
        return fitted, notes

    def _largest_pilots(self, vo: str) -> list[_LargestPilot]:
        return [
            _LargestPilot(max(sizes), site_terms.usable(site.walltime))
            for name, site in self.settings.sites.items()
            if (sizes := self.sizes(name, vo))
        ]


def reference() -> Grid:
    """Five sites and one VO, with our default settings otherwise."""
    sites = {}
    queues = {}
    for name, site in _REFERENCE.items():
        keys = {"kind": "simulated", "max_cores": site.cores, "walltime": "72 h"}
        sites[name] = Site.model_validate(keys)
        queues[name] = Queue(LEAST_WAIT, site.mean_wait)
    return Grid(Settings(sites=sites), queues)


def widen(jobs: Sequence[Job], part: float, cores: int, seed: int) -> list[Job]:
    """Give a random part of the jobs so many cores."""
    draw = random.Random(seed).random
    return [job._replace(cores=cores) if draw() < part else job for job in jobs]
