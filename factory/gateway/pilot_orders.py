"""What the factory answers a pilot once it has enrolled: its orders, whether to stay idle, and when to go."""

import os
from pathlib import Path

from glidepool.factory import tuning
from glidepool.factory.gateway.job_inspection import JobInspection
from glidepool.factory.gateway.messages import Goodbye, Idle, LastOutput, Unwell
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.state import FactoryState
from glidepool.pilot.endings import Ending, Step
from glidepool.pilot.protocol import Hidden, Nothing, Orders, Wait
from glidepool.pool import clock
from glidepool.pool.condor import config
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event, Facts
from glidepool.pool.resources import ANY_WIDTH
from glidepool.pool.settings import Settings
from glidepool.pool.setup import Setup
from glidepool.pool.task_files import store

ASK_AGAIN = 2  # seconds, for an idle pilot that is about to be used
_GO = Wait(wait=0)


class PilotOrders:
    """Each method takes the caller's row, which is None if that pilot has ended."""

    def __init__(
        self,
        setup: Setup,
        state: FactoryState,
        ledger: Ledger,
        sites: SiteThreads,
        health: NodeHealth,
        contacts: Contacts,
        inspection: JobInspection,
    ) -> None:
        self._setup = setup
        self._state = state
        self._ledger = ledger
        self._sites = sites
        self._health = health
        self._contacts = contacts
        self._inspection = inspection
        self._hidden_under: tuple[Settings, Hidden] | None = None

    def current(self, pilot: Pilot | None) -> Orders:
        if not pilot or pilot.state not in ENROLLED:
            return Orders(
                order="leave",
                config="",
                hidden=Hidden(secret=[], data=[], scratches=[]),
                questions=[],
            )
        last = self._state.last
        terms = config.orders(
            barred=self._health.bans.users(pilot.site, pilot.node or ""),
            reserved=last.reserved.get(pilot.tag, ANY_WIDTH),
            changing_hands=pilot.tag in last.changing_hands,
        )
        return Orders(
            order="retire" if pilot.state is State.RETIRING else "stay",
            config=f"{terms}# reminder {self._contacts.reminders(pilot.tag)}\n",
            hidden=self.hidden(),
            questions=self._inspection.questions(pilot.tag),
        )

    def hidden(self) -> Hidden:
        """What no job may see, should its node share this machine's files or another site's."""
        settings = self._state.settings
        if self._hidden_under:
            under, hidden = self._hidden_under
            if under is settings:
                return hidden
        ledger = self._setup.ledger
        ledger_files = [ledger, f"{ledger}-wal"] if ledger.startswith("/") else []
        passwords = os.environ.get("PGPASSFILE") or str(Path("~/.pgpass").expanduser())
        sites = settings.sites.values()
        hidden = Hidden(
            secret=[str(self._setup.home.path), *ledger_files, passwords, *self._sites.secrets()],
            data=sorted(
                {
                    path
                    for site in sites
                    for path in (site.cache, site.storage, site.node_disk)
                    if path
                }
            ),
            scratches=sorted({site.scratch for site in sites if site.scratch}),
        )
        self._hidden_under = settings, hidden
        return hidden

    def printed(self, pilot: Pilot | None, message: LastOutput) -> Nothing:
        """The end of what a job printed before it was stopped. It goes the way of a job's results."""
        if pilot:
            store.ring(
                self._setup.home.tasks,
                message.bell,
                {"output": message.output, "error": message.error},
            )
        return {}

    def unwell(self, pilot: Pilot | None, message: Unwell) -> Nothing:
        """A check has failed while the pilot runs. Its jobs may finish."""
        failure = Facts(ending=Ending.CHECK, step=message.step, detail=message.detail)
        self._ledger.apply(Change(message.tag, Event.RETIRE, failure))
        return {}

    def idle(self, pilot: Pilot | None, message: Idle) -> Wait:
        """A pilot has lingered long enough. It stays only if it is about to be used."""
        if not pilot or pilot.state is not State.RUNNING:
            return _GO
        if (
            pilot.joined
            and pilot.tag in self._state.last.plan.wanted
            and message.idle < tuning.MATCH_PATIENCE
        ):
            return Wait(wait=ASK_AGAIN)
        if pilot.joined and pilot.origin is not Origin.PLANNER:
            return Wait(wait=tuning.REST)
        if not pilot.joined and message.idle < tuning.JOIN_PATIENCE:
            return Wait(wait=ASK_AGAIN)
        self._ledger.apply(Change(pilot.tag, Event.RETIRE, {"ending": Ending.IDLE}))
        return _GO

    def goodbye(self, pilot: Pilot | None, message: Goodbye) -> Wait:
        """The answer says how long the pilot should keep its node before it says goodbye again."""
        if not pilot:
            return _GO
        if not pilot.gone:
            self._ledger.apply(Change(pilot.tag, Event.NOTE, {"gone": clock.now()}))
        facts = self._how_it_ended(pilot, message)
        event = Event.PARK if facts["ending"] in (Ending.CHECK, Ending.BANNED) else Event.GOODBYE
        pilot = self._ledger.apply(Change(pilot.tag, event, facts)) or pilot
        if pilot.state is State.PARKED:
            self._ledger.events.flush()  # its own failure may be what bans the node
            if self._should_park(pilot):
                return Wait(wait=tuning.LEAVE_GRACE / 4)
        self._ledger.apply(Change(pilot.tag, Event.UNPARK))
        return _GO

    def _how_it_ended(self, pilot: Pilot, message: Goodbye) -> Facts:
        """What the ledger has already goes before what the pilot says."""
        ending = pilot.ending or message.ending
        step = pilot.step or message.step
        detail = pilot.detail if pilot.ending else message.detail
        has_had_time = clock.now() - (pilot.started or 0) > tuning.JOIN_PATIENCE
        if ending is Ending.IDLE and not pilot.joined and has_had_time:
            detail = f"{message.log}\nCan it reach {self._setup.identity.collector_address}?"
            return Facts(ending=Ending.BROKEN, step=Step.JOINING, detail=detail)
        if step == Step.STARTD:
            detail = f"{message.log}\n({detail})"
        return Facts(ending=ending, step=step, detail=detail)

    def _should_park(self, pilot: Pilot) -> bool:
        """If it left, the site would give the same free, broken node to one queued pilot after another."""
        ban = self._health.bans.for_everybody(pilot.site, pilot.node or "")
        if (
            not ban
            or pilot.origin is not Origin.PLANNER
            or clock.now() - pilot.since > tuning.PARKING
        ):
            return False
        if not self._sites.of(pilot).adapter.excludes_nodes:
            return True
        # Pilots that were sent after the ban have asked the site for other nodes.
        return any(
            other.state in IN_QUEUE and other.created <= ban.since
            for other in self._ledger.live(pilot.site)
        )
