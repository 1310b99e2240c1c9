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
    """The bans in force at one moment, indexed by node so that they are quick to look up."""

    def __init__(self, bans: Iterable[Ban], now: float) -> None:
        self.bans = [ban for ban in bans if ban.holds(now)]
        self._exact: dict[tuple[str, str], list[Ban]] = defaultdict(list)
        self._patterns: list[Ban] = []
        for ban in self.bans:
            if _is_pattern(ban.site + ban.nodes):
                self._patterns.append(ban)
            else:
                self._exact[ban.site, ban.nodes].append(ban)

    def on(self, site: str, node: str) -> list[Ban]:
        """The bans that cover a node. With no node, those on the whole site."""
        matching = (
            ban
            for ban in self._patterns
            if fnmatchcase(site, ban.site) and fnmatchcase(node, ban.nodes)
        )
        return [*self._exact.get((site, node), ()), *matching]

    def for_everybody(self, site: str, node: str) -> Ban | None:
        return next((ban for ban in self.on(site, node) if ban.user == EVERYBODY), None)

    def users(self, site: str, node: str) -> list[str]:
        """Those who have a ban of their own on the node."""
        return sorted({ban.user for ban in self.on(site, node)} - {EVERYBODY})

    def bars(self, user: str, site: str, node: str) -> bool:
        return bool(self.bans) and any(ban.user in (EVERYBODY, user) for ban in self.on(site, node))

    def useless(self, site: str, known: set[str], shapes: Sequence[Shape]) -> set[str]:
        """The nodes, of those `known` or named in a ban, on which none of these jobs may run."""
        named = {node for _, node in self._exact}
        named |= {ban.nodes for ban in self._patterns if not _is_pattern(ban.nodes)}

        def is_unwanted(shape: Shape, node: str) -> bool:
            return self.bars(shape.user, site, node) or shape.avoids == SiteOrNode(site, node)

        def is_useless(node: str) -> bool:
            if self.for_everybody(site, node):
                return True
            return bool(shapes) and all(is_unwanted(shape, node) for shape in shapes)

        return {node for node in known | named if is_useless(node)}


def _is_pattern(name: str) -> bool:
    return not set(name).isdisjoint("*?[")


def on_probation(ban: Ban | None, now: float) -> bool:
    """Whether the ban has ended, but only lately."""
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
    """A new ban. If the `earlier` one is still on probation, the new one lasts longer."""
    strikes = earlier.strikes + 1 if earlier and on_probation(earlier, now) else 1
    grown = first_term * tuning.BAN_GROWTH ** min(strikes - 1, 20)
    longest = max(tuning.LONGEST_BAN, first_term)
    term = min(grown, longest)
    return Ban(site, nodes, user, ground, reason, since=now, until=now + term, strikes=strikes)


def pilots_killed(history: Sequence[Pilot], node: str, since: float) -> int:
    """How many of a node's latest pilots in a row broke or vanished."""
    ended = [
        pilot for pilot in history if pilot.node == node and pilot.ending and pilot.since > since
    ]
    count = 0
    for pilot in sorted(ended, key=lambda pilot: -pilot.since):
        if pilot.ending not in (Ending.BROKEN, Ending.SILENT, Ending.LOST):
            break
        count += 1
    return count


def failing_nodes(history: Sequence[Pilot]) -> set[str]:
    """The nodes on which a site's pilots have failed since a healthy pilot last joined."""
    failed = [pilot for pilot in history if pilot.ending and pilot.ending.is_failure and pilot.node]
    unwell = {pilot.tag for pilot in failed}
    joins = [pilot.joined for pilot in history if pilot.joined and pilot.tag not in unwell]
    last_join = max(joins, default=0)
    return {pilot.node for pilot in failed if pilot.node and pilot.since > last_join}
