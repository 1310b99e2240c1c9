"""The record of usage as the pool runs, and how it stands against the shares."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.planner import shares
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import Snapshot
from glidepool.factory.planner.usage import Key, Usage
from glidepool.pool.demand import Account, Demand
from glidepool.pool.ledger import usage
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.settings import Settings


class Fairness:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.usage = Usage(*usage.load(ledger.engine), settings.costs.half_life)
        self._ledger = ledger
        self._rates: dict[Key, float] = {}
        self._saved = 0.0

    def record(self, demand: Demand, staged: deque[tuple[str, Account, int]], settings: Settings, now: float) -> None:
        """What ran at the last look is taken to have run until this one."""
        self.usage.half_life = settings.costs.half_life
        self.usage.rename(settings.vo_names())
        self.usage.advance(now, self._rates, min(now - self.usage.at, 2 * tuning.REST))
        while staged:
            site, account, size = staged.popleft()
            self.usage.add((site, account), size / 2**30 * settings.costs.gigabyte_staged)
        was_busy, self._rates = bool(self._rates), {}
        for tag, jobs in demand.running.items():
            if pilot := self._ledger.get(tag):
                for shape, count in jobs.items():
                    key = pilot.site, shape.account
                    self._rates[key] = self._rates.get(key, 0) + settings.costs.of(shape.need) * count
        if was_busy and (not self._rates or now - self._saved > tuning.USAGE_SAVED):
            self.save()

    def save(self) -> None:
        self._saved = self.usage.at
        usage.save(self._ledger.engine, self.usage.amounts, self.usage.at)

    def report(self, snapshot: Snapshot, dues: Mapping[Account, float]) -> list[dict[str, Any]]:
        """Targets are among those who have jobs now; with none, among all VOs."""
        running, waiting = snapshot.cores_by_account(), Counter[Account]()
        for shape, count in (snapshot.waiting or {}).items():
            waiting[shape.account] += count
        is_known = snapshot.waiting is not None
        active = {*running, *waiting}
        accounts = sorted(active | snapshot.usage.keys())
        targets = _targets(snapshot, {account.vo for account in active} or set(snapshot.vos))
        everything = sum(snapshot.usage.values()) or 1

        def row(members: list[Account], target: float, whole: float) -> dict[str, Any]:
            return {
                "target": target,
                "delivered": sum(snapshot.usage.get(account, 0) for account in members) / whole,
                "cores": sum(running[account] for account in members) if is_known else None,
                "waiting": sum(waiting[account] for account in members) if is_known else None,
            }

        rows = []
        for name, vo in snapshot.vos.items():
            ours = [account for account in accounts if account.vo == name]
            whole = sum(dues.get(account, 0) for account in ours) or 1
            parts = {account: round(dues.get(account, 0) / whole, 2) for account in ours}
            used = sum(snapshot.usage.get(account, 0) for account in ours) or 1
            users = [{"user": a.user, "group": a.group, **row([a], parts.get(a, 0), used)} for a in ours]
            rows.append({"vo": name, "share": vo.share, **row(ours, targets[name], everything), "users": users})
        return rows


def _targets(snapshot: Snapshot, active: set[str]) -> dict[str, float]:
    """Each VO's part of all sites together, were these VOs to want everything."""
    cores = dict.fromkeys(snapshot.vos, 0.0)
    for site in snapshot.sites:
        claims = {vo: Claim(way.share, way.cap, way.floor) for vo, way in site.vos.items() if vo in active}
        for vo, part in shares.divide(site.max_cores, claims).items():
            cores[vo] += part
    cores = {
        vo: min(part, math.inf if (most := snapshot.vos[vo].max_cores) is None else most) for vo, part in cores.items()
    }
    return {vo: part / (sum(cores.values()) or 1) for vo, part in cores.items()}
