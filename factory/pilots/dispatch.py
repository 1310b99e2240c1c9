"""Making pilots and dismissing them. Only the ledger changes here; each site's thread sees to the rest."""

import secrets
from collections.abc import Iterable, Iterator

from glidepool.factory.planner import site_terms
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings


def new_pilot(
    pool: Identity,
    settings: Settings,
    site: str,
    vo: str,
    asked: Resources,
    origin: Origin = Origin.PLANNER,
) -> Pilot:
    """A row for the ledger. It is stored before the site is asked, so after a crash it is found by its tag."""
    now = clock.now()
    return Pilot(
        tag=f"{pool.name}-{secrets.token_hex(5)}",
        site=site,
        vo=vo,
        asked=asked,
        walltime=site_terms.walltime(settings.sites[site], now),
        created=now,
        state=State.QUEUED if origin is Origin.HAND else State.PLANNED,
        since=now,
        origin=origin,
    )


def cancel(tag: str, why: str) -> Change:
    return Change(tag, Event.CANCEL, {"ending": Ending.SURPLUS, "detail": why})


def retire(tag: str, why: str) -> Change:
    return Change(tag, Event.RETIRE, {"ending": Ending.RETIRED, "detail": why})


def dismiss(ledger: Ledger, pilots: Iterable[Pilot], why: str, at_once: bool = False) -> None:
    """Cancel those that have not enrolled. The others finish their jobs, unless they must go `at_once`."""
    ledger.apply_all(
        [change for pilot in pilots for change in _dismissals(pilot.tag, why, at_once)]
    )


def _dismissals(tag: str, why: str, at_once: bool) -> Iterator[Change]:
    """One for each state that the pilot may be in by now. At most one of them takes effect."""
    yield cancel(tag, why)
    yield cancel(tag, why)._replace(event=Event.TURN_AWAY)
    yield retire(tag, why)._replace(event=Event.STOP if at_once else Event.RETIRE)
    yield Change(tag, Event.UNPARK)
