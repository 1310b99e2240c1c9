"""How usage stands against the shares."""

from collections import Counter
from collections.abc import Container, Mapping

from glidepool.factory.planner import shares
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import Snapshot
from glidepool.factory.protocol.status import ShareFigures, UserShare, VoShare
from glidepool.pool.demand import Account


def make(snapshot: Snapshot, dues: Mapping[Account, float]) -> list[VoShare]:
    """Targets are among those who have jobs now; with none, among all VOs."""
    running = snapshot.cores_by_account()
    waiting: Counter[Account] = Counter()
    for shape, count in (snapshot.waiting or {}).items():
        waiting[shape.account] += count
    active = {*running, *waiting}
    accounts = sorted(active | snapshot.usage.keys())
    targets = _targets(snapshot, {account.vo for account in active} or set(snapshot.vos))

    def usage_of(members: list[Account]) -> float:
        return sum(snapshot.usage.get(account, 0) for account in members)

    def figures(members: list[Account], target: float, among: list[Account]) -> ShareFigures:
        is_known = snapshot.waiting is not None
        return ShareFigures(
            target=target,
            delivered=usage_of(members) / (usage_of(among) or 1),
            cores=sum(running[account] for account in members) if is_known else None,
            waiting=sum(waiting[account] for account in members) if is_known else None,
        )

    rows: list[VoShare] = []
    for name, vo in snapshot.vos.items():
        members = [account for account in accounts if account.vo == name]
        whole_due = sum(dues.get(account, 0) for account in members) or 1
        users: list[UserShare] = []
        for account in members:
            target = round(dues.get(account, 0) / whole_due, 2)
            users.append(
                {
                    "user": account.user,
                    "group": account.group,
                    **figures([account], target, members),
                }
            )
        rows.append(
            {
                "vo": name,
                "share": vo.share,
                **figures(members, targets[name], accounts),
                "users": users,
            }
        )
    return rows


def _targets(snapshot: Snapshot, active: Container[str]) -> dict[str, float]:
    """Each VO's part of all sites together, were the active VOs to want everything."""
    cores = dict.fromkeys(snapshot.vos, 0.0)
    for site in snapshot.sites:
        claims = {
            vo: Claim(terms.share, terms.cap, terms.floor)
            for vo, terms in site.vos.items()
            if vo in active
        }
        for vo, part in shares.divide(site.max_cores, claims).items():
            cores[vo] += part
    for vo, settings in snapshot.vos.items():
        if settings.max_cores is not None:
            cores[vo] = min(cores[vo], settings.max_cores)
    total = sum(cores.values()) or 1
    return {vo: part / total for vo, part in cores.items()}
