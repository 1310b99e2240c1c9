"""The sites of a simulation: their settings, which a policy may read, and their queues, which it may not."""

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


class Queue(NamedTuple):
    """A pilot waits for the least time, then for an exponential draw with that mean, and then for free cores."""

    least: float
    mean: float
    capacity: float = math.inf
    """The cores that the site really gives, if the settings allow more."""
    grants: tuple[float, ...] = (1,)
    """The parts of its cores that a pilot may turn out to get."""

    @classmethod
    def averaging(cls, seconds: float) -> "Queue":
        return cls(min(seconds, LEAST_WAIT), max(0, seconds - LEAST_WAIT))


LEAST_WAIT = 30
_REFERENCE = {
    "a": (2000, 60),
    "b": (1200, 300),
    "c": (800, 900),
    "d": (600, 3600),
    "e": (400, 14400),
}


@dataclass(frozen=True)
class Grid:
    settings: Settings
    queues: Mapping[str, Queue]

    def with_sites(self, **keys: object) -> "Grid":
        sites = {name: site.model_copy(update=keys) for name, site in self.settings.sites.items()}
        return replace(self, settings=self.settings.model_copy(update={"sites": sites}))

    def sizes(self, site: str, vo: str) -> list[int]:
        """The pilots that the VO could ever have there, smallest first."""
        settings, most = self.settings.sites[site], self.settings.vos[vo].max_cores
        limit = min(
            settings.max_cores,
            settings.caps.get(vo, settings.max_cores),
            1 << 40 if most is None else most,
        )
        return sorted(
            cores for cores in settings.cores if cores <= limit and vo in (settings.vos or [vo])
        )

    def fit(self, jobs: Sequence[Job]) -> tuple[list[Job], list[str]]:
        """Give each job a VO and make it fit some pilot; and say what that took."""
        sites, vos = self.settings.sites, list(self.settings.vos)
        # The trace's groups, busiest first, are dealt to the VOs in turn.
        groups = Counter(job.group for job in jobs).most_common()
        vo_of = {group: vos[index % len(vos)] for index, (group, _) in enumerate(groups)}
        pilots = {
            vo: [
                (max(sizes), site_terms.usable(s.walltime))
                for n, s in sites.items()
                if (sizes := self.sizes(n, vo))
            ]
            for vo in vos
        }
        fitted, shortened = [], 0
        for job in jobs:
            vo = vo_of[job.group]
            if lives := [life for cores, life in pilots[vo] if cores >= job.cores]:
                longest = max(lives) * tuning.SHORTENED * tuning.SHORTENED
                shortened += job.runtime > longest
                fitted.append(job._replace(vo=vo, runtime=min(job.runtime, longest)))
        notes = [
            f"{vo} can have no pilot at any site, so its jobs are left out."
            for vo in vos
            if not pilots[vo]
        ]
        if not fitted:
            raise GlidepoolError(
                "no job of the trace fits a pilot. Choose --cores between its jobs' and max_cores"
            )
        if too_wide := sum(bool(pilots[vo_of[job.group]]) for job in jobs) - len(fitted):
            notes.append(f"{too_wide:,} jobs need more cores than any pilot has, and are left out.")
        return fitted, notes + [
            f"{shortened:,} jobs are too long for any pilot and are shortened."
        ] * bool(shortened)


def reference() -> Grid:
    """Five sites and one VO, with our default settings otherwise."""
    keys = {
        name: {"kind": "simulated", "max_cores": cores, "walltime": "72 h"}
        for name, (cores, _) in _REFERENCE.items()
    }
    settings = Settings(sites={name: Site.model_validate(site) for name, site in keys.items()})
    return Grid(settings, {name: Queue(LEAST_WAIT, mean) for name, (_, mean) in _REFERENCE.items()})


def widen(jobs: Sequence[Job], part: float, cores: int, seed: int) -> list[Job]:
    draw = random.Random(seed).random
    return [job._replace(cores=cores) if draw() < part else job for job in jobs]
