"""Who may not run where, and for how long. No clock and no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from glidepool.factory import tuning
from glidepool.pilot.endings import Ending
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import Ban, BanCause, Pilot
from glidepool.pool.places import SiteOrNode

EVERYBODY = ""


class ActiveBans:
    """The bans in force at one moment, quick to ask."""

    def __init__(self, bans: Iterable[Ban], now: float) -> None:
        self.bans = [ban for ban in bans if ban.holds(now)]
        self._exact: dict[tuple[str, str], list[Ban]] = defaultdict(list)
        self._patterns = []
        for ban in self.bans:
            if set(ban.site + ban.nodes) & set("*?["):
                self._patterns.append(ban)
            else:
                self._exact[ban.site, ban.nodes].append(ban)

    def on(self, site: str, node: str) -> list[Ban]:
        """With no node, those on the whole site."""
        matching = (
            b for b in self._patterns if fnmatchcase(site, b.site) and fnmatchcase(node, b.nodes)
        )
        return [*self._exact.get((site, node), ()), *matching]

    def for_everybody(self, site: str, node: str) -> Ban | None:
        return next((ban for ban in self.on(site, node) if ban.user == EVERYBODY), None)

    def users(self, site: str, node: str) -> list[str]:
        return sorted({ban.user for ban in self.on(site, node)} - {EVERYBODY})

    def bars(self, user: str, site: str, node: str) -> bool:
        return bool(self.bans) and any(ban.user in (EVERYBODY, user) for ban in self.on(site, node))

    def useless(self, site: str, known: set[str], shapes: Sequence[Shape]) -> set[str]:
        """The nodes, of those `known` or named in a ban, on which none of these jobs may run."""
        named = {node for _, node in self._exact} | {
            b.nodes for b in self._patterns if not set(b.nodes) & set("*?[")
        }

        def unwanted(shape: Shape, node: str) -> bool:
            return self.bars(shape.user, site, node) or shape.avoids == SiteOrNode(site, node)

        return {
            node
            for node in known | named
            if self.for_everybody(site, node)
            or (shapes and all(unwanted(shape, node) for shape in shapes))
        }


def on_probation(ban: Ban | None, now: float) -> bool:
    return ban is not None and ban.until is not None and 0 <= now - ban.until < tuning.PROBATION


def sentence(
    earlier: Ban | None,
    site: str,
    nodes: str,
    user: str,
    ground: BanCause,
    reason: str,
    first_term: float,
    now: float,
) -> Ban:
    """Each ban that falls in the probation of the last lasts longer than it."""
    strikes = earlier.strikes + 1 if earlier and on_probation(earlier, now) else 1
    term = min(
        first_term * tuning.BAN_GROWTH ** min(strikes - 1, 20), max(tuning.LONGEST_BAN, first_term)
    )
    return Ban(site, nodes, user, ground, reason, since=now, until=now + term, strikes=strikes)


def pilots_killed(history: Sequence[Pilot], node: str, since: float) -> int:
    """How many of a node's latest pilots in a row broke or vanished."""
    count = 0
    for pilot in sorted(
        (p for p in history if p.node == node and p.ending and p.since > since),
        key=lambda p: -p.since,
    ):
        if pilot.ending not in (Ending.BROKEN, Ending.SILENT, Ending.LOST):
            break
        count += 1
    return count


def failing_nodes(history: Sequence[Pilot]) -> set[str]:
    """The nodes on which a site's pilots have failed since the last one that is still well joined."""
    failed = [pilot for pilot in history if pilot.ending and pilot.ending.is_failure and pilot.node]
    unwell = {pilot.tag for pilot in failed}
    last_join = max(
        (pilot.joined for pilot in history if pilot.joined and pilot.tag not in unwell), default=0
    )
    return {pilot.node for pilot in failed if pilot.node and pilot.since > last_join}
