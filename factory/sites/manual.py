"""Pilots that no batch system holds: those started by hand, and those of a removed site."""

from collections.abc import Container, Iterator, Sequence

from glidepool.factory.sites.adapter import Adapter, Condition, Request, Seen
from glidepool.pool import clock
from glidepool.pool.ledger.records import IN_QUEUE, Origin, Pilot, State

UNUSED_FOR = 30 * 86400  # seconds after which a launcher that nobody has run is void


class Manual(Adapter):
    """Stands in for the site of pilots that have none.

    All that is known of them is what they tell the gateway, which also sends them away.
    """

    poll = (0.2, 60)
    is_free_to_ask = True

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        return iter(())

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        found = {}
        for pilot in pilots:
            if pilot.state is State.LEAVING:
                continue
            if pilot.state not in IN_QUEUE:
                found[pilot.tag] = Seen("by hand", Condition.RUNNING)
            elif pilot.origin is Origin.HAND and clock.now() - pilot.created < UNUSED_FOR:
                found[pilot.tag] = Seen("by hand", Condition.QUEUED)
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        pass

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        return {}
