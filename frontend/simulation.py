"""Setting up a replay of a trace: which sites, with which queues, under which policies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from glidepool import sim
from glidepool.factory import sites
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetStatus
from glidepool.pool import units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.settings import nearest
from glidepool.sim import grid, trace
from glidepool.sim.policies import POLICIES
from glidepool.sim.results import Result

USUAL_DELAY = 300  # seconds, for a site of which nothing is known
LOCAL_DELAY = 3  # seconds, for a site on this machine; no site is taken to be quicker
WIDE_CORES = 8


@dataclass(frozen=True)
class Simulation:
    """A trace to replay, and the sites and policies to replay it with."""

    trace: Path
    settings: Path | None = None
    """The file with the sites and VOs. With none, they are the reference grid's."""
    policies: Sequence[str] = ()
    """With none, all are compared."""
    cores: Sequence[int] = ()
    """The pilot sizes that every site offers, in place of its own."""
    delays: Mapping[str, float] = field(default_factory=dict)
    """By site, the mean seconds for which its pilots are queued."""
    max_pilots: int | None = None
    wide: float = 0
    """The part of the jobs that is given WIDE_CORES."""
    seed: int = 1

    def run(
        self, home: Home, note: Callable[[str], None], progress: Callable[[str, int, int], None]
    ) -> list[Result]:
        """Replay the trace under each policy. `note` is told what has been assumed."""
        for policy in self.policies:
            if policy not in POLICIES:
                raise GlidepoolError(f"there is no policy {policy!r}; {nearest(policy, POLICIES)}")
        site_grid = self._grid(home)
        progress("Reading the trace", 0, 0)
        traced, never_ran = trace.read(self.trace)
        widened = grid.widen(traced, self.wide, WIDE_CORES, self.seed)
        jobs, adjustments = site_grid.fit(widened)
        waits = ", ".join(
            f"{name} {units.duration(queue.least + queue.mean)}"
            for name, queue in site_grid.queues.items()
        )
        source = self.settings or "the built-in grid"
        note(f"{units.count(len(jobs), 'job')} on {source}. Mean queue waits: {waits}.")
        for adjustment in adjustments:
            note(adjustment)
        if never_ran:
            note(f"{never_ran:,} jobs have no run time and are left out.")

        def show(policy: str, done: int) -> None:
            progress(f"Replaying {policy}", done, len(jobs))

        return [
            sim.simulate(jobs, site_grid, name, self.seed, partial(show, name))
            for name in self.policies or POLICIES
        ]

    def _grid(self, home: Home) -> grid.Grid:
        """The sites, with the delays, sizes and cap that were asked for."""
        base = _grid_of(self.settings, home) if self.settings else grid.reference()
        queues = dict(base.queues)
        for name, seconds in self.delays.items():
            base.settings.site(name)  # This raises if there is no such site.
            queues[name] = grid.Queue.averaging(seconds)
        changes: dict[str, object] = {}
        if self.cores:
            changes["cores"] = tuple(sorted(set(self.cores)))
        if self.max_pilots:
            changes["max_pilots"] = self.max_pilots
        return grid.Grid(base.settings, queues).with_sites(**changes)


def _grid_of(file: Path, home: Home) -> grid.Grid:
    """The sites of a settings file, each with the delay that the pool has seen or a usual one."""
    settings = sites.load_settings(file)
    observed = _observed_delays(home)
    queues = {}
    for name, site in settings.sites.items():
        usual = LOCAL_DELAY if site.is_this_machine else USUAL_DELAY
        queues[name] = grid.Queue.averaging(max(observed.get(name, usual), LOCAL_DELAY))
    return grid.Grid(settings, queues)


def _observed_delays(home: Home) -> dict[str, float]:
    """By site, the shortest start delay of any VO. None is known unless the pool is running."""
    try:
        status = client.ask(home, GetStatus())
    except GlidepoolError:
        return {}
    return {
        site["name"]: min(site["start_delay"].values())
        for site in status["sites"]
        if site["start_delay"]
    }
