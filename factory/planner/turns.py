"""How far each VO is behind its due at a site, and what changing pilots costs there. No clock and no I/O."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import PilotView, SiteView
from glidepool.pool.ledger.records import State


class Turns:
    """Of one site. What one plan saw is taken to have lasted until the next."""

    def __init__(self, now: float) -> None:
        self.lags: dict[str, float] = {}
        """By VO, the seconds of its due that it is owed; less than 0 if it has had more. One that is new has none."""
        self.promised: Mapping[str, Sequence[int]] = {}
        """By VO, the cores of each pilot that room is being made for."""
        self._dues: dict[str, float] = {}
        self._rates: dict[str, float] = {}
        self._idle_cores = self._idle_time = self._cores_retired = 0.0
        self._draining: set[str] = set()
        self._looked = now

    @property
    def drain(self) -> float:
        """The seconds for which a core has lately been idle when its pilot was retired."""
        return self._idle_time / self._cores_retired if self._cores_retired else 0

    def advance(self, now: float) -> None:
        seconds, self._looked = max(0, now - self._looked), now
        self._idle_time += self._idle_cores * seconds
        for vo, rate in self._rates.items():
            self.lags[vo] += rate * seconds

    def observe(
        self,
        site: SiteView,
        pilots: Sequence[PilotView],
        dues: Mapping[str, float],
        retired: Container[str],
    ) -> None:
        """`retired` has the pilots that this plan retires."""
        self._watch_drains(site, pilots, retired)
        cores: Counter[str] = Counter()
        for pilot in pilots:
            if pilot.state is State.RUNNING and pilot.cores:
                cores[pilot.vo] += pilot.size.cores
            elif pilot.state is State.RETIRING and pilot.cores:  # its idle cores are nobody's gain
                cores[pilot.vo] += pilot.size.cores - pilot.free.cores
        working = {pilot.vo for pilot in pilots if pilot.jobs}
        dues = _of_granted_cores(
            site, {vo: due for vo, due in dues.items() if due and vo in self.lags.keys() | working}
        )
        present = {pilot.vo for pilot in pilots} if dues else set()
        absent = {
            vo: lag
            for vo, lag in self.lags.items()
            if vo not in dues and (vo in present or _owes(site, vo, lag))
        }
        for vo in (
            dues.keys() & self._dues.keys()
        ):  # or a debt that was small would grow with the VO's due
            self.lags[vo] = self.lags.get(vo, 0) * min(1, self._dues[vo] / dues[vo])
        self._dues = dues
        # Only differences count. With a mean of 0, a VO that joins is level with the others.
        whole = sum(dues.values()) or 1
        mean = sum(self.lags.get(vo, 0) * due for vo, due in dues.items()) / whole
        self.lags = absent | {vo: self.lags.get(vo, 0) - mean for vo in dues}
        filled = sum(cores[vo] for vo in dues) / whole
        self._rates = {vo: filled - cores[vo] / due for vo, due in dues.items()}
        self._rates |= {vo: 1 for vo, lag in absent.items() if lag < 0}

    def _watch_drains(
        self, site: SiteView, pilots: Sequence[PilotView], retired: Container[str]
    ) -> None:
        """Only the planner's own retirements count. Cores that are kept free for a wide pilot are idle too."""
        if cores := sum(pilot.size.cores for pilot in pilots if pilot.tag in retired):
            self._idle_time *= tuning.DRAIN_RECALLED
            self._cores_retired = self._cores_retired * tuning.DRAIN_RECALLED + cores
        draining = [
            pilot
            for pilot in pilots
            if pilot.tag in self._draining and pilot.state is State.RETIRING
        ]
        self._draining = {
            pilot.tag for pilot in pilots if pilot.tag in retired or pilot.tag in self._draining
        }
        kept_free = min(
            max(0, site.max_cores - sum(site.held.values())), sum(map(sum, self.promised.values()))
        )
        self._idle_cores = sum(pilot.free.cores for pilot in draining) + kept_free


def _of_granted_cores(site: SiteView, dues: Mapping[str, float]) -> dict[str, float]:
    """The same total, divided as the cores that pilots really get should be."""
    granted = {vo: due * site.vos[vo].granted for vo, due in dues.items()}
    return {vo: cores * sum(dues.values()) / sum(granted.values()) for vo, cores in granted.items()}


def _owes(site: SiteView, vo: str, lag: float) -> bool:
    """Whether a VO that has left must still wait for a turn that ran long, should it come back."""
    if lag >= 0 or vo not in site.vos:
        return False
    rivals = [way for name, way in site.vos.items() if name == vo or site.held.get(name)]
    own = site.vos[vo]
    return own.usage / own.share > sum(way.usage for way in rivals) / sum(
        way.share for way in rivals
    )
