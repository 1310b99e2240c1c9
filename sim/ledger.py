"""The simulated pilots and their jobs, as a factory's ledger and queue would show them."""

from collections.abc import Callable
from functools import cache

from glidepool.factory.planner import site_terms
from glidepool.pool.demand import RunningJobs, Shape
from glidepool.pool.ledger import records
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import Resources
from glidepool.sim.world import Kind, Pilot, World


class SimulatedLedger:
    """`listener` is given a pilot's row whenever its state has changed."""

    def __init__(self, world: World, listener: Callable[[records.Pilot], None]) -> None:
        self.pilots: dict[str, Pilot] = {}
        """By tag, those that have not ended."""
        self.running = RunningJobs()
        self._world = world
        self._listener = listener
        self._states: dict[str, State] = {}
        self._size = cache(lambda site, cores: site_terms.asked(world.settings.sites[site], cores))

    def catch_up(self) -> None:
        """Take in what has happened since the last call."""
        changed = self._world.changed
        for number in sorted(changed):
            self._update(changed[number])
        changed.clear()

    def _update(self, pilot: Pilot) -> None:
        name = tag(pilot)
        self._count_jobs(name, pilot)
        state = _state(pilot)
        if state is not self._states.get(name):
            self._listener(self._row(name, pilot, state))
        if pilot.gone:
            self.pilots.pop(name, None)
            self._states.pop(name, None)
        else:
            self.pilots[name] = pilot
            self._states[name] = state

    def _count_jobs(self, name: str, pilot: Pilot) -> None:
        differences = {like: -count for like, count in self.running.on.get(name, {}).items()}
        for _, kind, _ in pilot.jobs.values():
            like = shape(kind)
            differences[like] = differences.get(like, 0) + 1
        for like, difference in differences.items():
            if difference:
                self.running.add(name, like, difference)

    def _row(self, name: str, pilot: Pilot, state: State) -> records.Pilot:
        """A pilot joins the pool in the moment that it starts."""
        has_started = pilot.started is not None
        return records.Pilot(
            tag=name,
            site=pilot.site,
            vo=pilot.vo,
            asked=self._size(pilot.site, pilot.cores),
            walltime=self._world.settings.sites[pilot.site].walltime,
            created=pilot.created,
            state=state,
            started=pilot.started,
            joined=pilot.started,
            granted=self._size(pilot.site, pilot.granted) if has_started else None,
            deadline=pilot.deadline if has_started else None,
        )


def tag(pilot: Pilot) -> str:
    """Tags sort as their pilots were sent."""
    return f"{pilot.number:012}"


@cache
def shape(kind: Kind) -> Shape:
    """A trace's jobs are limited by cores alone."""
    runtime = kind.asks or None
    return Shape(
        kind.vo,
        "user",
        Resources(kind.cores, 0, 0),
        runtime,
        "[Requirements = true]",
        declared=runtime,
    )


def _state(pilot: Pilot) -> State:
    if pilot.gone:
        return State.ENDED
    if pilot.started is None:
        return State.QUEUED
    return State.RETIRING if pilot.retiring else State.RUNNING
