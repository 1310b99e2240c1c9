"""What an enrolled pilot is told: its orders, whether to stay idle, and when to go."""

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Plan
from glidepool.pilot.endings import Ending, Step
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import Width


def test_orders_follow_a_pilot_from_a_failed_check_to_its_goodbye(gateway):
    pilot = gateway.enrolled()
    assert pilot.orders()["order"] == "stay"
    pilot.unwell("cvmfs")
    assert pilot.orders()["order"] == "retire"
    pilot.goodbye(Ending.RETIRED)
    assert pilot.orders()["order"] == "leave"
    assert (pilot.row.ending, pilot.row.step) == (Ending.CHECK, "cvmfs")


def test_orders_carry_bans_reservations_and_reminders(gateway):
    pilot = gateway.enrolled()
    gateway.ban("n", user="alice")
    gateway.publish(reserved={pilot.tag: Width(2, 4096)})
    orders = pilot.orders()
    assert 'GlidepoolBarred = "alice"' in orders["config"]
    assert "GlidepoolReservedCores = 2" in orders["config"]
    assert pilot.orders() == orders
    gateway.contacts.remind([pilot.tag])
    assert pilot.orders() != orders


def test_what_is_hidden_from_jobs_follows_the_settings(gateway):
    pilot = gateway.enrolled()
    assert str(gateway.setup.home.path) in pilot.orders()["hidden"]["secret"]
    sites = {"s": gateway.site.model_copy(update={"storage": "/store"})}
    gateway.state.settings = gateway.state.settings.model_copy(update={"sites": sites})
    assert pilot.orders()["hidden"]["data"] == ["/store"]


def test_an_idle_pilot_stays_only_while_it_is_about_to_be_used(gateway):
    wanted = gateway.enrolled()
    unwanted = gateway.enrolled()
    assert unwanted.idle(30), "it has yet to join"
    wanted.join()
    unwanted.join()
    gateway.publish(plan=Plan(wanted={wanted.tag}))
    assert not unwanted.idle(30)
    assert (unwanted.row.state, unwanted.row.ending) == (State.RETIRING, Ending.IDLE)
    assert wanted.idle(30)
    assert not wanted.idle(tuning.MATCH_PATIENCE)


def test_a_pilot_that_leaves_idle_and_never_joined_counts_as_broken(gateway, set_clock):
    pilot = gateway.enrolled()
    set_clock.advance(tuning.JOIN_PATIENCE + 1)
    pilot.goodbye(Ending.IDLE)
    assert (pilot.row.ending, pilot.row.step) == (Ending.BROKEN, Step.JOINING)
    assert gateway.setup.identity.collector_address in pilot.row.detail


def test_a_pilot_whose_failure_bans_its_node_keeps_that_node_for_a_while(gateway, set_clock):
    pilot = gateway.send()
    pilot.hello()
    finished = set_clock.now()
    assert pilot.goodbye(Ending.CHECK, "scratch")
    assert pilot.row.state is State.PARKED
    set_clock.advance(tuning.PARKING + 1)
    assert not pilot.goodbye(Ending.CHECK, "scratch")
    assert (pilot.row.state, pilot.row.gone) == (State.LEAVING, finished)


def test_where_nodes_can_be_excluded_it_stays_only_for_pilots_sent_before_the_ban(
    gateway, set_clock
):
    gateway.sites.adapter.excludes_nodes = True
    earlier = gateway.send()
    pilot = gateway.send()
    pilot.hello()
    assert pilot.goodbye(Ending.CHECK, "scratch")
    set_clock.advance(1)
    gateway.send()
    earlier.hello(node="another")
    assert not pilot.goodbye(Ending.CHECK, "scratch")
