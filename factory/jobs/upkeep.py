"""All that a cycle does to the queue and the negotiator, in order."""

from dataclasses import dataclass

from glidepool.data.sweeping import Sweeper
from glidepool.factory.fairshare.negotiator_priorities import NegotiatorPriorities
from glidepool.factory.jobs import renamed_vos
from glidepool.factory.jobs.dataset_parts import DatasetParts
from glidepool.factory.jobs.rematch import Rematch
from glidepool.factory.jobs.rerun_placement import RerunPlacement
from glidepool.factory.jobs.runtime_estimates import RuntimeEstimates
from glidepool.factory.state import CycleResult
from glidepool.pool.queue.interface import Queue
from glidepool.pool.settings import Settings


@dataclass(frozen=True, kw_only=True)
class QueueUpkeep:
    """It runs only after a cycle in which the queue could be read."""

    queue: Queue
    priorities: NegotiatorPriorities
    estimates: RuntimeEstimates
    rematch: Rematch
    reruns: RerunPlacement
    parts: DatasetParts
    sweeper: Sweeper

    def tend(self, cycle: CycleResult, settings: Settings) -> None:
        now = cycle.time
        self.priorities.steer(cycle.snapshot, cycle.plan.due, now)
        self.estimates.tend(cycle.snapshot, cycle.plan, settings.pool.default_runtime, now)
        renamed_vos.carry_over(self.queue, settings, cycle.demand)
        self.rematch.prompt_schedd(cycle.plan, cycle.demand, now)
        self.rematch.prompt_negotiator(cycle.plan, now)
        self.reruns.tend(cycle.snapshot, cycle.plan, now)
        self.parts.tend(cycle.demand, settings.pool.data_patience, now)
        self.sweeper.sweep_if_due(now)
