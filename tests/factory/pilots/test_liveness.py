"""Which pilots have joined, and which are lost. A stand-in plays the collector."""

from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.liveness import Liveness
from glidepool.pilot.endings import Ending
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.resources import Resources


class StandInCollector:
    """It has a slot for each tag in `stamps`."""

    def __init__(self, stamps):
        self.stamps = stamps

    def joined(self):
        return self.stamps

    def facts(self, tags, published):
        return dict.fromkeys(tags, "{}")


def running(tag, now):
    return Pilot(tag, "s", "vo", Resources(1, 1, 1), 60, now, State.RUNNING, now, node="n")


def test_of_many_pilots_that_join_at_once_none_waits_for_the_next_full_check(
    open_ledger, set_clock
):
    ledger = open_ledger()
    tags = [f"pool-{number}" for number in range(1200)]
    ledger.add(running(tag, set_clock.now()) for tag in tags)
    collector = StandInCollector(dict.fromkeys(tags, 1))
    liveness = Liveness(collector, ledger, Contacts(), "pool-")
    for _ in range(3):
        liveness.check((), lost_after=900)
    assert all(pilot.joined for pilot in ledger.live())


def test_a_pilot_is_lost_only_if_it_neither_advertises_nor_calls(open_ledger, set_clock):
    ledger = open_ledger()
    tags = ["pool-advertises", "pool-calls", "pool-silent"]
    ledger.add(running(tag, set_clock.now()) for tag in tags)
    collector = StandInCollector(dict.fromkeys(tags, 1))
    contacts = Contacts()
    liveness = Liveness(collector, ledger, contacts, "pool-")
    liveness.check((), lost_after=900)

    set_clock.advance(901)
    collector.stamps["pool-advertises"] = 2
    with contacts.waiting("pool-calls", lambda: None):
        liveness.check((), lost_after=900)
    assert [pilot.ending for pilot in ledger.live()] == [None, None, Ending.LOST]
