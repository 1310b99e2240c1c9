"""How far each VO is behind its due at a site, and what changing pilots costs there."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import PilotView, SiteView
from glidepool.pool.ledger.records import State


class Turns:
    """What is remembered between plans about the VOs that take turns at one site.

    What one plan saw is taken to have lasted until the next.
    """

    def __init__(self, now: float) -> None:
        self.lags: dict[str, float] = {}
        """By VO, the seconds of its due that it is owed; less than 0 if it has had more.

        A VO that is new has no entry.
        """
        self.promised: Mapping[str, Sequence[int]] = {}
        """By VO, the cores of each pilot that room is being made for."""
        self._dues: dict[str, float] = {}
        self._lag_rates: dict[str, float] = {}
        """By VO, how much its lag grows in a second."""
        self._idle_cores = 0.0
        self._idle_core_seconds = 0.0
        self._cores_retired = 0.0
        self._draining: set[str] = set()
        """Tags of the pilots that the planner has retired, and that are still there."""
        self._advanced_to = now

    @property
    def drain(self) -> float:
        """The seconds for which a core has lately been idle when its pilot was retired."""
        return self._idle_core_seconds / self._cores_retired if self._cores_retired else 0

    def advance(self, now: float) -> None:
        seconds = max(0, now - self._advanced_to)
        self._advanced_to = now
        self._idle_core_seconds += self._idle_cores * seconds
        for vo, rate in self._lag_rates.items():
            self.lags[vo] += rate * seconds

    def observe(
        self,
        site: SiteView,
        pilots: Sequence[PilotView],
        dues: Mapping[str, float],
        retired: Container[str],
    ) -> None:
        """Take in a plan's dues, and the tags of the pilots that it retires."""
        self._watch_drains(site, pilots, retired)
        # A VO begins to take turns when its first job runs.
        taking_turns = self.lags.keys() | {pilot.vo for pilot in pilots if pilot.jobs}
        dues = {vo: due for vo, due in dues.items() if due and vo in taking_turns}
        dues = _in_granted_cores(site, dues)

        # A VO with no due keeps its lag while it has pilots beside the others, or is in debt.
        present = {pilot.vo for pilot in pilots} if dues else set()
        without_due = {
            vo: lag
            for vo, lag in self.lags.items()
            if vo not in dues and (vo in present or _is_in_debt(site, vo, lag))
        }
        # A lag is in seconds of the due. Unless it were scaled down, a debt that was small would
        # grow with the VO's due.
        for vo in dues.keys() & self._dues.keys():
            self.lags[vo] = self.lags.get(vo, 0) * min(1, self._dues[vo] / dues[vo])
        self._dues = dues

        # Only differences count. With a mean of 0, a VO that joins is level with the others.
        total_due = sum(dues.values()) or 1
        mean = sum(self.lags.get(vo, 0) * due for vo, due in dues.items()) / total_due
        self.lags = without_due | {vo: self.lags.get(vo, 0) - mean for vo in dues}

        # A VO falls behind while it has a smaller part of its due than all have of theirs.
        cores = _useful_cores(pilots)
        filled = sum(cores[vo] for vo in dues) / total_due
        self._lag_rates = {vo: filled - cores[vo] / due for vo, due in dues.items()}
        # A VO with no due pays off its debt by waiting.
        self._lag_rates |= {vo: 1 for vo, lag in without_due.items() if lag < 0}

    def _watch_drains(
        self, site: SiteView, pilots: Sequence[PilotView], retired: Container[str]
    ) -> None:
        """Count the cores that are idle because the planner itself has retired pilots."""
        if cores := sum(pilot.size.cores for pilot in pilots if pilot.tag in retired):
            self._idle_core_seconds *= tuning.DRAIN_RECALLED
            self._cores_retired = self._cores_retired * tuning.DRAIN_RECALLED + cores
        idle_in_pilots = sum(
            pilot.free.cores
            for pilot in pilots
            if pilot.tag in self._draining and pilot.state is State.RETIRING
        )
        self._draining = {
            pilot.tag for pilot in pilots if pilot.tag in retired or pilot.tag in self._draining
        }
        # Cores that are kept free for a wide pilot are idle too.
        free = max(0, site.max_cores - sum(site.held.values()))
        promised = sum(sum(sizes) for sizes in self.promised.values())
        self._idle_cores = idle_in_pilots + min(free, promised)


def _useful_cores(pilots: Sequence[PilotView]) -> Counter[str]:
    """By VO, the cores that its jobs use or could."""
    cores: Counter[str] = Counter()
    for pilot in pilots:
        if pilot.state is State.RUNNING and pilot.cores:
            cores[pilot.vo] += pilot.size.cores
        elif pilot.state is State.RETIRING and pilot.cores:
            # A retiring pilot's idle cores are nobody's gain.
            cores[pilot.vo] += pilot.size.cores - pilot.free.cores
    return cores


def _in_granted_cores(site: SiteView, dues: Mapping[str, float]) -> dict[str, float]:
    """The same total of dues, divided as the cores that pilots really get should be."""
    granted = {vo: due * site.vos[vo].granted for vo, due in dues.items()}
    total_due = sum(dues.values())
    total_granted = sum(granted.values())
    return {vo: cores * total_due / total_granted for vo, cores in granted.items()}


def _is_in_debt(site: SiteView, vo: str, lag: float) -> bool:
    """Whether a VO that has left must still wait for a turn that ran long, should it come back."""
    if lag >= 0 or vo not in site.vos:
        return False
    own = site.vos[vo]
    competing = [other for name, other in site.vos.items() if name == vo or site.held.get(name)]
    total_usage = sum(other.usage for other in competing)
    total_share = sum(other.share for other in competing)
    return own.usage / own.share > total_usage / total_share
