"""The planner, on snapshots made by hand and at random."""

from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from glidepool.factory.planner import plan
from glidepool.factory.snapshot import Access, Cause, Offer, PilotView, SiteView, Snapshot
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE, State
from glidepool.pool.matching import Host
from glidepool.pool.resources import Resources

HOUR = 3600


def size(cores, gpus=0):
    return Resources(cores, 2048 * cores, 10_000 * cores, gpus)


def jobs(cores=1, memory=1024, gpus=0, runtime=None, vo="a", barred=""):
    return Shape(vo, "user", Resources(cores, memory, 100, gpus), runtime, f'[Requirements = "{barred}"]')


def site(name="s", cores=(8,), max_cores=800, gpus=0, closed="", **more):
    offers = tuple(Offer(size(n, gpus), size(n, gpus), 12 * HOUR, (Host(name, size(n, gpus)),)) for n in cores)
    return SiteView(name, offers, max_cores, dict.fromkeys("ab", Access(closed)), linger=60, **more)


def pilot(tag, state=State.RUNNING, at="s", cores=8, vo="a", time_left=12 * HOUR, **more):
    return PilotView(tag, at, vo, state, cores, size(cores), time_left, HOUR, (Host(at, size(cores)),), **more)


def snapshot(waiting, sites=(), pilots=(), shares=None):
    def accepts(shape, host):
        return f'"{host.site}"' not in shape.ad

    return Snapshot(waiting, sites or [site()], pilots, shares or {"a": 1, "b": 1}, accepts, lambda shape: False)


def test_ten_jobs_that_fit_five_sites_get_two_pilots():
    assert len(plan(snapshot({jobs(): 10}, [site(name) for name in "vwxyz"])).send) == 2


def test_a_pilot_counts_for_what_its_scarcest_resource_allows():
    assert len(plan(snapshot({jobs(memory=5632): 10})).send) == 5
    assert len(plan(snapshot({jobs(gpus=1): 10}, [site(gpus=1)])).send) == 10
    ending = [pilot("old", time_left=HOUR)]
    assert len(plan(snapshot({jobs(runtime=8 * HOUR): 8}, pilots=ending)).send) == 1
    assert len(plan(snapshot({jobs(runtime=HOUR / 2): 8}, pilots=ending)).send) == 0


def test_small_jobs_fill_the_gaps_beside_large_ones():
    assert len(plan(snapshot({jobs(): 4, jobs(cores=6): 2})).send) == 2


def test_the_oldest_queued_pilots_are_kept_and_a_long_wait_earns_a_grace():
    queued = [pilot(tag, State.QUEUED) for tag in ("old", "young")]
    assert list(plan(snapshot({jobs(): 8}, pilots=queued)).cancel) == ["young"]
    patient = pilot("p", State.QUEUED, age=8 * HOUR, unwanted_for=30)
    assert not plan(snapshot({}, pilots=[patient])).cancel
    assert plan(snapshot({}, pilots=[replace(patient, unwanted_for=61)])).cancel


def test_a_full_site_is_divided_by_the_shares():
    sent = plan(snapshot({jobs(vo="a"): 999, jobs(vo="b"): 999}, [site(max_cores=64)], shares={"a": 3, "b": 1})).send
    assert Counter(send.vo for send in sent) == {"a": 6, "b": 2}


def test_an_idle_pilot_makes_way_for_another_vo():
    made = plan(snapshot({jobs(vo="b"): 1}, [site(max_cores=16)], [pilot("idle"), pilot("busy", jobs=1)]))
    assert (list(made.retire), made.reasons[jobs(vo="b")].cause) == (["idle"], Cause.CAP)


def test_a_closed_site_gives_its_own_words():
    (reason,) = plan(snapshot({jobs(): 1}, [site(closed="it is on fire")])).reasons.values()
    assert (reason.cause, reason.text) == (Cause.SITE_CLOSED, "s: it is on fire")


SITES = st.sampled_from("xyz")
VOS = st.sampled_from("ab")
shapes = st.builds(
    jobs,
    cores=st.sampled_from([1, 1, 2, 8, 16]),
    memory=st.sampled_from([128, 2048, 5632]),
    gpus=st.integers(0, 1),
    runtime=st.sampled_from([None, 60, 8 * HOUR, 99 * HOUR]),
    vo=VOS,
    barred=st.sampled_from(["", *"xyz"]),
)
site_views = st.builds(
    site,
    name=SITES,
    cores=st.sampled_from([(1,), (8,), (1, 4, 8)]),
    max_cores=st.integers(0, 60),
    gpus=st.integers(0, 1),
    closed=st.sampled_from(["", "", "down"]),
    max_new=st.sampled_from([1, 1000]),
)
pilot_views = st.builds(
    pilot,
    tag=st.uuids().map(str),
    state=st.sampled_from([state for state in State if state is not State.ENDED]),
    at=SITES,
    cores=st.sampled_from([1, 8]),
    vo=VOS,
    time_left=st.sampled_from([60, 12 * HOUR]),
)
snapshots = st.builds(
    snapshot,
    st.dictionaries(shapes, st.integers(1, 40), max_size=5),
    st.lists(site_views, min_size=1, unique_by=lambda view: view.name),
    st.lists(pilot_views, max_size=8),
)
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@seeded
@given(snapshots)
def test_no_cap_is_passed_and_no_pilot_goes_without_a_job_that_fits(seen):
    made = plan(seen)
    for view in seen.sites:
        sent = [send for send in made.send if send.site == view.name]
        held = sum(other.cores for other in seen.pilots if other.site == view.name)
        assert sum(send.asked.cores for send in sent) <= max(0, view.max_cores - held)
        assert len(sent) <= (0 if view.vos["a"].closed else view.max_new)
        for send in sent:
            ours = (s for s in seen.waiting if s.vo == send.vo and f'"{view.name}"' not in s.ad)
            assert any(send.asked.holds(s.need) and (s.runtime or 0) <= 12 * HOUR for s in ours)
    assert len(made.send) <= sum(seen.waiting.values())
    assert made.reasons.keys() == seen.waiting.keys()
    assert all(other.state in IN_QUEUE for other in seen.pilots if other.tag in made.cancel)


@seeded
@given(snapshots)
def test_pilots_on_their_way_are_neither_sent_again_nor_cancelled(seen):
    seen = replace(seen, sites=[replace(view, max_new=1000) for view in seen.sites], pilots=[])
    sent = [
        replace(pilot(str(n), State.QUEUED, send.site, send.asked.cores, send.vo), free=send.asked)
        for n, send in enumerate(plan(seen).send)
    ]
    again = plan(replace(seen, pilots=sent))
    assert (again.send, again.cancel) == ([], {})


@seeded
@given(snapshots)
def test_nothing_is_done_while_the_queue_is_unknown(seen):
    made = plan(replace(seen, waiting=None))
    assert (made.send, made.cancel, made.retire) == ([], {}, {})
