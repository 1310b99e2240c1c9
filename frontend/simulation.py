"""Setting up a replay of a trace: which sites, with which queues, under which policies."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
LOCAL_DELAY = 3


@dataclass(frozen=True)
class Simulation:
    trace: Path
    settings: Path | None = None
    """Unset, the reference grid."""
    policies: Sequence[str] = ()
    """Unset, all."""
    cores: Sequence[int] = ()
    delays: Mapping[str, float] = field(default_factory=dict)
    """By site, the mean seconds for which its pilots are queued."""
    max_pilots: int | None = None
    wide: float = 0
    """The part of the jobs that is given 8 cores."""
    seed: int = 1

    def run(
        self, home: Home, note: Callable[[str], None], progress: Callable[[str, int, int], None]
    ) -> list[Result]:
        for policy in self.policies:
            if policy not in POLICIES:
                raise GlidepoolError(f"there is no policy {policy!r}; {nearest(policy, POLICIES)}")
        where = self._grid(home)
        progress("Reading the trace", 0, 0)
        jobs, unknown = trace.read(self.trace)
        jobs, notes = where.fit(grid.widen(jobs, self.wide, 8, self.seed))
        queues = ", ".join(
            f"{name} {units.duration(queue.least + queue.mean)}"
            for name, queue in where.queues.items()
        )
        note(
            f"{units.count(len(jobs), 'job')} on {self.settings or 'the built-in grid'}. Mean queue waits: {queues}."
        )
        for text in notes + [f"{unknown:,} jobs have no run time and are left out."] * bool(
            unknown
        ):
            note(text)

        def show(policy: str, done: int) -> None:
            progress(f"Replaying {policy}", done, len(jobs))

        return [
            sim.simulate(jobs, where, name, self.seed, partial(show, name))
            for name in self.policies or POLICIES
        ]

    def _grid(self, home: Home) -> grid.Grid:
        where = grid.reference()
        if self.settings:
            settings, learnt = sites.load_settings(self.settings), _learnt(home)
            usual = {
                name: LOCAL_DELAY if site.kind == "local" else USUAL_DELAY
                for name, site in settings.sites.items()
            }
            where = grid.Grid(
                settings,
                {
                    name: grid.Queue.averaging(max(learnt.get(name, usual[name]), LOCAL_DELAY))
                    for name in usual
                },
            )
        for name in self.delays:
            where.settings.site(name)
        given = {name: grid.Queue.averaging(seconds) for name, seconds in self.delays.items()}
        where = grid.Grid(where.settings, {**where.queues, **given})
        changes = {"cores": tuple(sorted(set(self.cores))), "max_pilots": self.max_pilots}
        return where.with_sites(**{key: value for key, value in changes.items() if value})


def _learnt(home: Home) -> dict[str, float]:
    with suppress(GlidepoolError):
        known = (site for site in client.ask(home, GetStatus())["sites"] if site["start_delay"])
        return {site["name"]: min(site["start_delay"].values()) for site in known}
    return {}
