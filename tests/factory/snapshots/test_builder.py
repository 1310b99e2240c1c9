"""The planner's snapshot, as it is built from the changes to pilots."""

import random
from dataclasses import replace

import pytest

from glidepool.factory import tuning
from glidepool.factory.causes import Cause
from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import Plan
from glidepool.factory.planner.usage import Usage
from glidepool.factory.sites.local import LocalSite
from glidepool.factory.sites.slurm import SlurmSite
from glidepool.factory.snapshots.builder import SnapshotBuilder
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.pool.demand import Demand
from glidepool.pool.ledger import transitions
from glidepool.pool.ledger.records import Ban, BanCause, Node, Origin, Pilot, State
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.places import SiteOrNode
from glidepool.pool.resources import ANY_WIDTH, Resources, Width
from glidepool.pool.settings import VO, Settings, Site

from support.memory_site import MemorySites
from support.snapshots import jobs

NOW = 1_800_000_000
SITE = Site(kind="memory", cores=(4,), max_pilots=100, max_queued=10, pilots_per_minute=20)
SETTINGS = Settings(sites={"s": SITE}, vos={"a": VO(), "b": VO()})
ASKED = site_terms.asked(SITE, 4)


def inputs(now=NOW, running=None, **more):
    """`running` has the number of one-core jobs, by the tag of their pilot."""
    demand = Demand()
    for tag, count in (running or {}).items():
        demand.running.add(tag, jobs(), count)
    usual = Inputs(now, SETTINGS, demand, Usage({}, 0, 86400), MemorySites(), ActiveBans([], now))
    return usual._replace(**more)


def queued(tag, vo="a", age=100, **more):
    return Pilot(tag, "s", vo, ASKED, SITE.walltime, NOW - age, State.QUEUED, **more)


def enrolled(tag, **more):
    times = {"started": NOW - 70, "joined": NOW - 60, "deadline": NOW + 1000}
    return replace(queued(tag), **{"state": State.RUNNING, "granted": ASKED, **times, **more})


def tags(views):
    return [view.tag for view in views]


def test_a_sites_limits_count_the_pilots_that_we_sent_and_none_started_by_hand():
    pilots = [
        replace(queued("ended", age=5), state=State.ENDED),
        enrolled("running"),
        enrolled("by hand", origin=Origin.HAND),
        queued("handed out", origin=Origin.HAND),
        queued("queued", vo="b", age=5),
    ]
    snapshot = SnapshotBuilder(pilots).build(inputs())
    (site,) = snapshot.sites
    assert site.held == {"a": 4, "b": 4}
    assert (site.more_pilots, site.more_queued, site.more_now) == (98, 9, 18)
    cores = {view.tag: view.cores for view in snapshot.pilots}
    assert cores == {"running": 4, "by hand": 0, "queued": 4}


def test_full_pilots_are_kept_apart_and_viewed_only_when_wanted():
    pilots = [*map(enrolled, ["room", "full", "over"]), enrolled("retiring", state=State.RETIRING)]
    builder = SnapshotBuilder(pilots)
    snapshot = builder.build(inputs(running={"room": 3, "full": 4, "over": 5, "retiring": 4}))
    assert {view.tag: view.free.cores for view in snapshot.pilots} == {"room": 1, "retiring": 0}
    assert not builder.has_viewed_all()
    assert tags(snapshot.full) == ["full", "over"]
    assert builder.has_viewed_all()


def test_a_snapshot_stays_as_it_was_when_its_pilots_change():
    builder = SnapshotBuilder([enrolled("full")])
    earlier = builder.build(inputs(running={"full": 4}))
    builder.pilot_changed(enrolled("full", state=State.ENDED))
    assert builder.build(inputs()).all_pilots() == []
    assert (tags(earlier.full), earlier.sites[0].held) == (["full"], {"a": 4})


def test_an_unread_queue_is_not_taken_for_an_empty_or_a_whole_one():
    assert SnapshotBuilder().build(inputs(demand=None)).waiting is None
    assert not SnapshotBuilder().build(inputs(demand=Demand(problem="one is down"))).is_complete


def test_a_site_that_keeps_granting_less_is_expected_to_for_a_while():
    small = Resources(2, 1000, 1000)
    builder = SnapshotBuilder([queued("next")])

    def expected_size(now):
        view, *_ = builder.build(inputs(now)).pilots
        return view.size

    for number in range(tuning.SHORTFALLS):
        assert expected_size(NOW) == ASKED
        builder.pilot_changed(enrolled(str(number), granted=small))
    assert expected_size(NOW) == small
    assert expected_size(NOW + tuning.MEMORY) == ASKED


def test_an_enrolled_pilot_is_its_own_node_and_a_queued_one_may_be_any_known_node():
    nodes = {("s", name): Node("s", name, "{}", NOW + age) for age, name in enumerate("xy")}
    builder = SnapshotBuilder([enrolled("here", node="x"), queued("anywhere")])
    views = builder.build(inputs(nodes=nodes)).pilots
    assert [[host.node for host in view.hosts] for view in views] == [["x"], ["y", "x"]]


def test_a_probe_has_no_room_and_is_not_the_planners_to_dismiss():
    (view,) = SnapshotBuilder([enrolled("probe", origin=Origin.PROBE)]).build(inputs()).pilots
    assert (view.free.cores, view.kept) == (0, True)


def test_after_a_failure_one_pilot_on_its_way_closes_the_site_to_all_of_its_identity():
    sites = MemorySites()
    sites.backoff("s", "a").fail("refused", attempted=NOW - 900, now=NOW - 900)
    builder = SnapshotBuilder()
    for_b = builder.build(inputs(sites=sites)).sites[0].vos["b"]
    assert (for_b.closed, for_b.on_trial) == ("", True)
    builder.pilot_changed(queued("trial", vo="a"))
    assert builder.build(inputs(sites=sites)).sites[0].vos["b"].closed == "refused; trying again"


@pytest.mark.parametrize(
    ("order", "words"), [({"pauses": {"s": ""}}, "paused"), ({"is_closing": True}, "going down")]
)
def test_the_operator_closes_a_site_to_every_vo(order, words):
    (site,) = SnapshotBuilder().build(inputs(**order)).sites
    assert all(words in vo.closed for vo in site.vos.values())


def test_jobs_shun_a_site_only_if_they_may_use_none_of_its_nodes():
    sites = MemorySites()
    sites.nodes = ("x", "y")
    bans = ActiveBans([Ban("s", "x", "alice", BanCause.JOBS, "it fails", 0, None)], NOW)
    shuns = SnapshotBuilder().build(inputs(sites=sites, bans=bans)).shuns
    alices = jobs(user="alice")
    assert shuns(alices, "s", "x").cause is Cause.BANNED
    assert shuns(jobs(user="bob"), "s", "x") is None
    assert shuns(alices, "s", "") is None
    failed_on_the_other = alices._replace(avoids=SiteOrNode("s", "y"))
    assert shuns(failed_on_the_other, "s", "").cause is Cause.NOWHERE_ELSE


def test_a_plans_reservations_and_unwanted_pilots_show_in_later_snapshots():
    wide = Width(4, 8192)
    builder = SnapshotBuilder([enrolled("wanted"), enrolled("unwanted")])
    builder.remember(
        builder.build(inputs()), Plan(wanted={"wanted"}, reserve={"wanted": wide}), NOW
    )
    builder.remember(builder.build(inputs(NOW + 10)), Plan(wanted={"wanted"}), NOW + 10)
    views = builder.build(inputs(NOW + 30)).pilots
    assert [(view.reserved, view.unwanted_for) for view in views] == [(wide, 0), (ANY_WIDTH, 30)]


def random_change(dice, pilot, now):
    """The pilot after an event that its state allows. It mostly goes on its way."""
    onward = [Event.SITE_STARTED, Event.HELLO, Event.ENROL, Event.JOIN]
    event = dice.choice([*Event, *onward * 4])
    facts = {
        Event.SITE_STARTED: {"started": now},
        Event.HELLO: {"started": now, "node": "n"},
        Event.ENROL: {"granted": ASKED._replace(cores=dice.randint(1, 4)), "deadline": now + 900},
        Event.JOIN: {"joined": now},
    }.get(event, {})
    return replace(pilot, **transitions.columns(pilot, Change(pilot.tag, event, facts), now))


@pytest.mark.parametrize("seed", range(3))
def test_a_builder_that_followed_every_change_agrees_with_one_after_a_restart(seed):
    def comparable(snapshot):
        """A site's outlook depends on what was seen in earlier cycles."""
        (site,) = snapshot.sites
        vos = {name: vo._replace(outlook=None) for name, vo in site.vos.items()}
        return site._replace(vos=vos), snapshot.pilots, list(snapshot.full)

    dice = random.Random(seed)
    following = SnapshotBuilder()
    live = {}
    ended = []
    for step in range(400):
        now = NOW + step
        if not live or dice.random() < 0.08:
            pilot = queued(f"p{step}", dice.choice("ab"), age=-step)
        else:
            pilot = random_change(dice, dice.choice(list(live.values())), now)
        live[pilot.tag] = pilot
        if pilot.state is State.ENDED:
            ended.append(live.pop(pilot.tag))
        following.pilot_changed(pilot)
        if step % 10 == 0:
            moment = inputs(now, running={tag: dice.randint(0, 4) for tag in live})
            restarted = SnapshotBuilder([*ended, *live.values()])
            assert comparable(following.build(moment)) == comparable(restarted.build(moment))


@pytest.mark.parametrize(("site", "held"), [(SITE, 8), (LocalSite(kind="local", cores=(4,)), 12)])
def test_a_pilot_that_said_goodbye_makes_room_before_a_remote_site_confirms_it(site, held):
    pilots = [
        enrolled("left", state=State.LEAVING, gone=NOW),
        enrolled("lost", state=State.LEAVING),
        enrolled("parked", state=State.PARKED, gone=NOW),
    ]
    settings = SETTINGS.model_copy(update={"sites": {"s": site}})
    snapshot = SnapshotBuilder(pilots).build(inputs(settings=settings))
    (view,) = snapshot.sites
    assert (view.held, view.more_pilots) == ({"a": held}, site.max_pilots - held // 4)
    assert sum(pilot.cores for pilot in snapshot.pilots) == held


@pytest.mark.parametrize(("caps", "offered"), [({}, 16), ({"b": 6}, 6)])
def test_a_whole_node_counts_as_what_it_is_and_so_does_the_next(caps, offered):
    site = SlurmSite(kind="slurm", cores=(4,), whole_nodes=True, caps=caps)
    pilots = [enrolled("large", granted=site_terms.asked(site, 16)), enrolled("small")]
    settings = SETTINGS.model_copy(update={"sites": {"s": site}})
    snapshot = SnapshotBuilder(pilots).build(inputs(settings=settings))
    (view,) = snapshot.sites
    assert (view.held, view.vos["a"].granted) == ({"a": 20}, 1)
    assert [pilot.cores for pilot in snapshot.pilots] == [16, 4]
    assert [offer.asked.cores for offer in view.offers] == [offered]
