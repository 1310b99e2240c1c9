"""The gateway's parts on a real ledger, with no HTCondor and no site."""

from dataclasses import replace

import pytest

from glidepool.factory.gateway import callers, messages
from glidepool.factory.gateway.enrolment import Enrolment
from glidepool.factory.gateway.job_inspection import JobInspection
from glidepool.factory.gateway.payload import PayloadFile
from glidepool.factory.gateway.pilot_orders import PilotOrders
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots import dispatch
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.state import FactoryState
from glidepool.pilot import protocol
from glidepool.pilot.endings import Ending
from glidepool.pool import identity
from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Ban, BanCause
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import VO, PoolSettings, Settings, Site
from glidepool.pool.setup import Setup

from support.memory_site import MemorySites


class GatewayParts:
    """They are connected as in the factory, for one site "s" and one VO "a"."""

    def __init__(self, folder, ledger, shared=False, **site_keys):
        home = Home(folder)
        home.runtime.mkdir(parents=True)
        (home.runtime / "pilot.tar.gz").write_text("payload")
        pool = identity.choose(home, PoolSettings(shared=shared))
        self.setup = Setup(home, pool, Keys(home, pool.name))
        self.site = Site(kind="memory", walltime="1 h", **site_keys)
        self.state = FactoryState(Settings(sites={"s": self.site}, vos={"a": VO()}))
        self.ledger = ledger
        self.sites = MemorySites()
        self.contacts = Contacts()
        self.health = NodeHealth(self.state, ledger, None, self.sites, self.contacts)
        ledger.events.pilots.subscribe(self.health.pilot_changed)
        ledger.events.pilots.subscribe(self.contacts.pilot_changed)
        self.inspection = JobInspection(None, self.contacts)
        self.payload = PayloadFile(self.setup)
        common = self.setup, self.state, ledger, self.sites, self.health
        self.orders = PilotOrders(*common, self.contacts, self.inspection)
        self.enrolment = Enrolment(*common, self.orders, self.payload)

    def send(self):
        """Add a pilot of four cores to the ledger."""
        asked = Resources(4, 8000, 1000)
        row = dispatch.new_pilot(self.setup.identity, self.state.settings, "s", "a", asked)
        self.ledger.add([row])
        return CallingPilot(self, row.tag)

    def enrolled(self):
        pilot = self.send()
        pilot.hello()
        pilot.enrol()
        return pilot

    def ban(self, node, user=""):
        self.health.impose(Ban("s", node, user, BanCause.OPERATOR, "for repairs", 0, None))

    def publish(self, **result):
        """Play a cycle with this result."""
        self.state.last = replace(self.state.last, **result)


class CallingPilot:
    """One process that runs a pilot's launcher. Each call is identified as the server does it."""

    def __init__(self, parts, tag):
        self.parts = parts
        self.tag = tag
        self.caller = {
            "tag": tag,
            "secret": parts.setup.keys.secret(tag),
            "instance": "0" * 32,
            "protocol": protocol.VERSION,
        }

    @property
    def row(self):
        return self.parts.ledger.get(self.tag)

    def hello(self, **more):
        return self._call(self.parts.enrolment.hello, messages.Hello, {"node": "n", **more})

    def enrol(self, **more):
        """Its node has two cores and more memory than was asked, and a clock that shows 5000."""
        node = {"cores": 2, "memory": 9000, "disk": 1000, "gpus": 0, "now": 5000, "end": 99_000}
        body = {**node, "warning": "", "no_sandbox": "", **more}
        return self._call(self.parts.enrolment.enrol, messages.Enrol, body)

    def join(self):
        self.parts.ledger.apply(Change(self.tag, Event.JOIN, {"joined": self.row.since}))

    def orders(self):
        return self.parts.orders.current(self.row)

    def idle(self, seconds):
        return self._call(self.parts.orders.idle, messages.Idle, {"idle": seconds})["wait"]

    def unwell(self, step):
        return self._call(self.parts.orders.unwell, messages.Unwell, {"step": step, "detail": ""})

    def goodbye(self, ending=Ending.IDLE, step=""):
        body = {"ending": ending, "step": step, "detail": "", "log": "the startd's log"}
        return self._call(self.parts.orders.goodbye, messages.Goodbye, body)["wait"]

    def _call(self, answer, kind, body):
        message = kind(**self.caller | body)
        return answer(callers.identify(message, self.parts.setup.keys, self.parts.ledger), message)


@pytest.fixture
def make_gateway(tmp_path, open_ledger, set_clock):
    return lambda **options: GatewayParts(tmp_path / "pool", open_ledger(), **options)


@pytest.fixture
def gateway(make_gateway):
    return make_gateway()
