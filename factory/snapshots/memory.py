"""What one plan leaves for the next. The factory can do without it after a restart."""

from collections import defaultdict
from collections.abc import Container, Mapping

from glidepool.factory.planner.snapshot import PilotView, Plan, Snapshot
from glidepool.factory.planner.turns import Turns
from glidepool.pool.resources import Width


class PlannerMemory:
    """Its mappings are replaced and never changed, so a snapshot or a cycle's result may keep them."""

    def __init__(self) -> None:
        self.unwanted_since: Mapping[str, float] = {}
        """By tag, the pilots against which no waiting job is counted."""
        self.reserved: Mapping[str, Width] = {}
        """By tag, the pilots that are kept for wide jobs."""
        self._turns: dict[str, Turns] = {}

    def turns(self, site: str, now: float) -> Turns:
        if site not in self._turns:
            self._turns[site] = Turns(now)
        self._turns[site].advance(now)
        return self._turns[site]

    def remember(self, snapshot: Snapshot, plan: Plan, live: Container[str], now: float) -> None:
        unwanted = (pilot.tag for pilot in snapshot.pilots if pilot.tag not in plan.wanted)
        self.unwanted_since = {tag: self.unwanted_since.get(tag, now) for tag in unwanted}
        kept = {tag: width for tag, width in self.reserved.items() if tag in live}
        self.reserved = kept
        self.reserve(plan.reserve)
        if snapshot.waiting is not None:
            self._remember_turns(snapshot, plan, now)

    def reserve(self, widths: Mapping[str, Width]) -> None:
        """ANY_WIDTH ends a pilot's reservation."""
        if widths:
            changed = {**self.reserved, **widths}
            self.reserved = {tag: width for tag, width in changed.items() if width.cores}

    def _remember_turns(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        contested = []
        for site in snapshot.sites:
            turns = self.turns(site.name, now)
            turns.promised = plan.promised.get(site.name, {})
            if site.name in plan.site_dues or turns.lags:
                contested.append(site)
        if not contested:
            return
        pilots_at: dict[str, list[PilotView]] = defaultdict(list)
        for pilot in snapshot.all_pilots():
            pilots_at[pilot.site].append(pilot)
        for site in contested:
            dues = plan.site_dues.get(site.name, {})
            self._turns[site.name].observe(site, pilots_at[site.name], dues, plan.retire)
