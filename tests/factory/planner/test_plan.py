"""The planner, on snapshots made by hand and at random."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner import plan
from glidepool.factory.planner.queue_forecast import Outlook
from glidepool.factory.planner.snapshot import VoAtSite
from glidepool.pool.demand import Account
from glidepool.pool.ledger.records import IN_QUEUE, State
from glidepool.pool.places import NO_PLACE, SiteOrNode, parse_list
from glidepool.pool.resources import ANY_WIDTH, Resources, Width
from glidepool.pool.settings import VO

from support.snapshots import HOUR, busy, jobs, pilot, queued, site, size, snapshot


def causes(made, shape):
    return {reason.cause: count for reason, count in made.reasons[shape].items()}


BOTH = {jobs(vo="a"): 999, jobs(vo="b"): 999}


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
    assert list(plan(snapshot({jobs(): 8}, pilots=queued(2))).cancel) == ["queued a1"]
    patient = pilot("p", State.QUEUED, age=8 * HOUR, unwanted_for=30)
    assert not plan(snapshot({}, pilots=[patient])).cancel
    assert plan(snapshot({}, pilots=[patient._replace(unwanted_for=61)])).cancel


def test_a_site_is_divided_by_shares_floors_and_caps():
    def sent(vos=None, **vo_fields):
        return Counter(
            send.vo
            for send in plan(snapshot(BOTH, [site(max_cores=64, **vo_fields)], vos=vos)).send
        )

    assert sent(a={"share": 3}) == {"a": 6, "b": 2}
    assert sent(a={"share": 3}, b={"floor": 32}) == {"a": 4, "b": 4}
    assert sent(a={"share": 3, "cap": 24}) == {"a": 3, "b": 5}
    assert sent({"a": VO(max_cores=8), "b": VO(max_cores=20)}) == {"a": 1, "b": 2}


def test_an_idle_pilot_makes_way_for_another_vo():
    made = plan(
        snapshot({jobs(vo="b"): 1}, [site(max_cores=16)], [pilot("idle"), pilot("busy", jobs=1)])
    )
    assert (list(made.retire), causes(made, jobs(vo="b"))) == (["idle"], {Cause.MAKING_ROOM: 1})


def test_what_was_lent_is_taken_back_once_and_queued_pilots_go_first():
    here = [site(max_cores=64, a={"share": 3})]
    made = plan(snapshot(BOTH, here, busy(7) + queued(1)))
    assert (list(made.cancel), len(made.retire), made.send) == (["queued a0"], 1, [])
    assert causes(made, jobs(vo="b")) == {Cause.MAKING_ROOM: 16, Cause.SHARE: 983}
    draining = busy(6) + busy(2, state=State.RETIRING)
    assert not plan(snapshot(BOTH, here, draining)).retire
    assert not plan(snapshot(BOTH, here, busy(6) + busy(2, "b"))).retire
    assert len(plan(snapshot({jobs(vo="a"): 999, jobs(vo="b"): 1}, here, busy(8))).retire) == 1


def test_a_cap_that_is_lowered_retires_pilots():
    assert len(plan(snapshot({}, [site(max_cores=16)], busy(5))).retire) == 3
    assert len(plan(snapshot({}, [site(a={"cap": 16})], busy(5))).retire) == 3
    assert len(plan(snapshot({}, pilots=busy(5), vos={"a": VO(max_cores=8)})).retire) == 4


def test_vos_take_turns_with_a_pilot_that_cannot_be_divided():
    def retired(lag_of_a, lag_of_b, **more):
        here = site(max_cores=8, a={"lag": lag_of_a}, b={"lag": lag_of_b}, **more)
        return bool(plan(snapshot(BOTH, [here], busy(1))).retire)

    assert retired(None, None)
    assert not retired(-20, 20)
    assert retired(-40, 40)
    assert not retired(40, -40)
    assert not retired(-40, 40, wait=300)
    assert not retired(-40, 40, drain=300)
    (send,) = plan(snapshot(BOTH, [site(max_cores=8, a={"lag": -1}, b={"lag": 1})])).send
    assert send.vo == "b"


def test_a_turn_is_not_over_before_its_first_job():
    for state in (State.QUEUED, State.RUNNING):
        made = plan(snapshot(BOTH, [site(max_cores=8)], [pilot("new", state)]))
        assert (made.retire, made.cancel) == ({}, {})


def test_a_vo_that_comes_back_takes_only_a_pilot_that_has_paid_for_its_start():
    here = site(max_cores=8, a={"usage": 5}, b={"usage": 0.1}, wait=60)
    assert not plan(snapshot(BOTH, [here], busy(1, age=100))).retire
    assert plan(snapshot(BOTH, [here], busy(1, age=HOUR))).retire


@pytest.mark.parametrize("share", [3, 9, 30, 100])
@pytest.mark.parametrize(("pilots", "cores"), [(2, 1), (1, 4), (50, 8)])
def test_cores_that_are_freed_for_a_small_vo_go_to_it(share, pilots, cores):
    waiting = {jobs(vo="a"): 999, jobs(vo="b"): 1}
    sizes = {"cores": (cores,), "max_cores": pilots * cores}
    made = plan(snapshot(waiting, [site(a={"share": share}, **sizes)], busy(pilots, cores=cores)))
    assert (len(made.retire), made.promised) == (1, {"s": {"b": [cores]}})
    here = site(a={"share": share, "lag": 500}, b={"promised": [cores], "lag": 0}, **sizes)
    made = plan(snapshot(waiting, [here], busy(pilots - 1, cores=cores)))
    assert ([send.vo for send in made.send], made.retire) == (["b"], {})


def test_a_floor_is_not_taken_for_another_vos_wide_jobs():
    here = site(cores=(1, 2), max_cores=2, a={"floor": 1, "lag": -999}, b={"share": 30, "lag": 999})
    waiting = {jobs(vo="a"): 9, jobs(vo="b", cores=2): 9}
    assert not plan(snapshot(waiting, [here], busy(2, cores=1))).retire
    assert list(plan(snapshot(waiting, [here], busy(1, "b", cores=2))).retire) == ["b0"]


def test_a_job_that_no_pilot_within_its_vos_caps_could_hold_can_never_run():
    wide = jobs(cores=4)
    capped = site(cores=(1, 4), a={"cap": 3})
    reason = Reason(Cause.TOO_LARGE, "needs a pilot of 4 cores, and a has a cap of 3 cores at s")
    assert plan(snapshot({wide: 1}, [capped])).reasons == {wide: {reason: 1}}
    assert causes(plan(snapshot({wide: 1}, [capped, site("t", closed="down")])), wide) == {
        Cause.SITE_CLOSED: 1
    }
    assert causes(plan(snapshot({jobs(): 1}, vos={"a": VO(max_cores=1)})), jobs()) == {
        Cause.TOO_LARGE: 1
    }
    assert causes(plan(snapshot({jobs(): 1}, vos={"a": VO(max_cores=0)})), jobs()) == {Cause.CAP: 1}


def test_after_a_restart_a_free_pilot_goes_to_the_vo_that_has_had_least_of_its_share():
    here = site(max_cores=8, a={"share": 9, "usage": 5}, b={"usage": 0.1})
    assert [send.vo for send in plan(snapshot(BOTH, [here])).send] == ["b"]


def test_smaller_pilots_are_used_before_turns_are_taken():
    here = site(cores=(1, 8), max_cores=8, a={"share": 7})
    assert list(plan(snapshot(BOTH, [here], busy(1))).retire) == ["a0"]
    assert Counter((send.vo, send.asked.cores) for send in plan(snapshot(BOTH, [here])).send) == {
        ("a", 1): 7,
        ("b", 1): 1,
    }


def test_a_pilot_of_one_core_may_have_the_memory_for_a_wide_job():
    ample = pilot("ample", cores=1)._replace(
        size=Resources(1, 4096, 9999), free=Resources(1, 4096, 9999)
    )
    made = plan(snapshot({jobs(memory=3072): 5}, [site(cores=(1,))], [ample]))
    assert made.wanted == {"ample"}


def test_with_accounts_of_their_own_at_a_full_site_each_vo_stays_queued_and_none_is_retired():
    own = {"own_account": True}
    here = site(max_cores=64, a=own | {"outlook": Outlook(5, 32, 900)}, b=own)
    made = plan(snapshot(BOTH, [here], busy(4) + queued(4)))
    assert (len(made.cancel), made.retire) == (2, {})
    made = plan(snapshot(BOTH, [here], busy(4) + queued(2) + queued(2, "b")))
    assert (made.cancel, made.retire) == ({}, {})


def test_under_one_account_the_shares_divide_what_the_site_really_gives():
    here = site(max_cores=800, outlook=Outlook(5, 32, 900, proven_capacity=32), a={"share": 3})
    made = plan(snapshot(BOTH, [here], busy(4) + queued(20) + queued(20, "b")))
    assert (len(made.retire), len(made.cancel), made.send) == (1, 39, [])
    assert "queued b0" not in made.cancel
    made = plan(snapshot(BOTH, [here], busy(3) + busy(1, "b")))
    assert (made.retire, len(made.send)) == ({}, 1)


def test_work_goes_where_it_will_start_soonest_up_to_the_real_capacity():
    sites = [
        site("slow", outlook=Outlook(900)),
        site("quick", outlook=Outlook(60, capacity=16, stall=HOUR)),
    ]
    made = plan(snapshot({jobs(): 32}, sites))
    assert [send.site for send in made.send] == ["quick", "quick", "slow", "slow"]


def test_a_stalled_pilot_is_hedged_once_and_keeps_its_place_meanwhile():
    sites = [site("s", outlook=Outlook(900)), site("other", outlook=Outlook(60))]
    made = plan(snapshot({jobs(): 8}, sites, queued(2)))
    assert ([send.site for send in made.send], list(made.cancel)) == (["other"], ["queued a1"])
    hedged = [*queued(1), pilot("hedge", State.QUEUED, at="other")]
    made = plan(snapshot({jobs(): 8}, sites, hedged))
    assert (made.send, made.cancel) == ([], {})


def test_a_site_with_a_poor_and_old_record_gets_one_pilot_of_a_burst():
    sites = [site("forgotten", outlook=Outlook(9000, stale=True)), site("quick")]
    assert Counter(send.site for send in plan(snapshot({jobs(): 80}, sites)).send) == {
        "quick": 9,
        "forgotten": 1,
    }
    assert [send.site for send in plan(snapshot({jobs(): 1}, sites)).send] == ["quick"]


def test_pilots_are_as_small_as_the_jobs_and_the_limit_on_their_number_allow():
    def sizes(waiting, **more):
        return Counter(
            send.asked.cores
            for send in plan(snapshot(waiting, [site(cores=(1, 4, 8), **more)])).send
        )

    assert sizes({jobs(): 16, jobs(cores=8): 1, jobs(cores=4): 1}) == {1: 16, 8: 1, 4: 1}
    assert sizes({jobs(): 16}, more_pilots=2) == {8: 2}
    assert sizes({jobs(): 1}, more_pilots=1) == {1: 1}
    for granted, asked in ((4, 8), (1, 1)):
        here = site(cores=(1, 8), more_pilots=1)
        here = here._replace(offers=(here.offers[0], here.offers[1]._replace(size=size(granted))))
        assert [send.asked.cores for send in plan(snapshot({jobs(): 16}, [here])).send] == [asked]


def test_pilots_are_sized_for_the_jobs_that_will_run_next():
    vos = {"a": VO(groups={"first": {"priority": 1}, "few": {"max_jobs": 2}})}
    here = [site(cores=(1, 8), max_cores=16)]
    waiting = {jobs(cores=8, user="bulk"): 99, jobs(group="first"): 99}
    assert [send.asked.cores for send in plan(snapshot(waiting, here, vos=vos)).send] == [1] * 16
    made = plan(snapshot({jobs(group="few"): 99}, here, vos=vos, running={jobs(group="few"): 1}))
    assert (len(made.send), causes(made, jobs(group="few"))) == (
        1,
        {Cause.COMING: 1, Cause.LIMIT: 98},
    )


def test_a_vos_cores_are_due_to_groups_and_then_to_users_by_weight_and_cost():
    vos = {"a": VO(weights={"x": 3}, groups={"g": {"share": 2}})}
    waiting = {jobs(user="x"): 999, jobs(user="y"): 999, jobs(user="z", group="g"): 999}
    due = plan(snapshot(waiting, [site(max_cores=96)], busy(12), vos)).due
    assert {account.user: round(cores) for account, cores in due.items()} == {
        "x": 24,
        "y": 8,
        "z": 64,
    }
    due = plan(
        snapshot({jobs(user="y"): 99, jobs(user="z", gpus=1): 99}, [site(max_cores=96)], busy(12))
    ).due
    assert round(due[Account("a", "", "z")]) == 9


def test_pilots_are_reserved_for_wide_jobs_within_their_share_and_released_after():
    narrow = jobs(user="x")
    wide = jobs(cores=8, user="y")
    here = [site(max_cores=32)]
    running = {narrow: 32}
    made = plan(snapshot({narrow: 99, wide: 99}, here, busy(4), running=running))
    assert ([width.cores for width in made.reserve.values()], made.retire) == ([8, 8], {})
    reserved = [
        other._replace(reserved=made.reserve.get(other.tag, ANY_WIDTH)) for other in busy(4)
    ]
    assert not plan(snapshot({narrow: 99, wide: 99}, here, reserved, running=running)).reserve
    made = plan(snapshot({narrow: 99}, here, reserved, running=running))
    assert list(made.reserve.values()) == [ANY_WIDTH] * 2


def test_cores_that_come_free_one_by_one_are_saved_for_a_wide_job():
    waiting = {jobs(user="x"): 99, jobs(cores=8, user="y"): 1}
    here = [site(cores=(1, 8), max_cores=16)]
    made = plan(snapshot(waiting, here, busy(16, cores=1), running={jobs(user="x"): 16}))
    assert len(made.retire) == 8
    going = busy(8, cores=1) + busy(5, cores=1, state=State.RETIRING)
    made = plan(snapshot(waiting, here, going, running={jobs(user="x"): 13}))
    assert (made.send, made.retire) == ([], {})


def test_an_estimate_that_no_pilot_can_meet_is_shortened_but_a_declared_time_is_not():
    guessed = jobs(runtime=99 * HOUR)._replace(declared=None)
    made = plan(snapshot({guessed: 1, jobs(runtime=99 * HOUR): 1}))
    assert (list(made.shorten), causes(made, jobs(runtime=99 * HOUR))) == (
        [guessed],
        {Cause.TOO_LONG: 1},
    )


def test_no_pilot_is_dismissed_while_a_schedd_does_not_answer():
    seen = snapshot(
        {jobs(vo="b"): 99}, [site(max_cores=24)], [*queued(1, unwanted_for=999), *busy(1)]
    )
    assert plan(seen).cancel
    made = plan(replace(seen, is_complete=False))
    assert (made.cancel, made.retire, [send.vo for send in made.send]) == ({}, {}, ["b"])


def test_a_reason_with_a_countdown_has_a_gist_without_it():
    backed_off = site(closed="refused; next try in 5 s", a={"problem": "refused"})
    (reason,) = plan(snapshot({jobs(): 1}, [backed_off])).reasons[jobs()]
    assert (reason.text, reason.gist) == ("s: refused; next try in 5 s", "s: refused")


def test_a_closed_site_gives_its_own_words():
    made = plan(snapshot({jobs(): 1}, [site(closed="it is on fire")]))
    assert made.reasons[jobs()] == {Reason(Cause.SITE_CLOSED, "s: it is on fire"): 1}


def shuns(shape, at, node):
    if shape.avoids.covers(at, node):
        return Reason(Cause.NOWHERE_ELSE, "it failed there")
    return None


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
    user=st.sampled_from("uv"),
)
placed_shapes = st.builds(
    lambda shape, near, avoids: shape._replace(near=near, avoids=avoids),
    shapes,
    st.sampled_from(["", "", "x", "x/n1,y"]).map(parse_list),
    st.sampled_from(["", "", "x", "y/n1"]).map(SiteOrNode.parse),
)
vo_fields = st.fixed_dictionaries(
    {},
    optional={
        "share": st.sampled_from([0.1, 3]),
        "cap": st.sampled_from([0, 8, 20]),
        "floor": st.just(8),
        "usage": st.sampled_from([0.01, 30]),
        "own_account": st.booleans(),
        "lag": st.sampled_from([-900, 0, 900]),
        "promised": st.sampled_from([[1], [8], [1, 4]]),
        "granted": st.just(0.25),
    },
)
capacities = st.sampled_from([16, math.inf])
outlooks = st.builds(
    Outlook, st.sampled_from([5, 900]), capacities, st.just(HOUR), st.booleans(), capacities
)
site_views = st.builds(
    site,
    name=SITES,
    cores=st.sampled_from([(1,), (8,), (1, 4, 8)]),
    max_cores=st.integers(0, 60),
    gpus=st.integers(0, 1),
    closed=st.sampled_from(["", "", "down"]),
    a=vo_fields,
    b=vo_fields,
    outlook=outlooks,
    **{
        limit: st.sampled_from([1, 1000, 1000])
        for limit in ("more_pilots", "more_queued", "more_now")
    },
)
asked_views = st.builds(
    pilot,
    tag=st.uuids().map(str),
    state=st.sampled_from([state for state in State if state is not State.ENDED]),
    at=SITES,
    cores=st.sampled_from([1, 8]),
    vo=VOS,
    time_left=st.sampled_from([60, 12 * HOUR]),
    jobs=st.sampled_from([0, 1, 8]),
    reserved=st.sampled_from([ANY_WIDTH, ANY_WIDTH, Width(2, 2048), Width(8, 7 * 2048)]),
    node=st.sampled_from(["", "n1", "n2"]),
)
# A site may grant one core of those that were asked for, and leave it the memory.
one_core_views = asked_views.map(
    lambda view: view._replace(
        size=view.size._replace(cores=1), free=view.size._replace(cores=0 if view.jobs else 1)
    )
)
pilot_views = asked_views | one_core_views
snapshots = st.builds(
    snapshot,
    st.dictionaries(placed_shapes, st.integers(1, 40), max_size=5),
    st.lists(site_views, min_size=1, unique_by=lambda view: view.name),
    st.lists(pilot_views, max_size=8),
    st.fixed_dictionaries({"a": st.builds(VO, max_cores=st.sampled_from([None, 20]))}),
    shuns=st.just(shuns),
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@seeded
@given(snapshots)
def test_no_cap_is_passed_and_no_pilot_goes_without_a_job_that_fits(seen):
    made = plan(seen)
    for view in seen.sites:
        sent = [send for send in made.send if send.site == view.name]
        assert sum(send.asked.cores for send in sent) <= max(
            0, view.max_cores - sum(view.held.values())
        )
        assert len(sent) <= (
            0 if view.vos["a"].closed else min(view.more_pilots, view.more_queued, view.more_now)
        )
        for vo, vo_at_site in view.vos.items():
            assert sum(send.asked.cores for send in sent if send.vo == vo) <= max(
                0, vo_at_site.cap - view.held[vo]
            )
        for send in sent:
            ours = (s for s in seen.waiting if s.vo == send.vo and f'"{view.name}"' not in s.ad)
            assert any(send.asked.holds(s.need) and (s.runtime or 0) <= 12 * HOUR for s in ours)
    assert len(made.send) <= sum(seen.waiting.values())
    allowed = (seen.vos["a"].max_cores or math.inf) - sum(view.held["a"] for view in seen.sites)
    assert sum(send.asked.cores for send in made.send if send.vo == "a") <= max(0, allowed)
    assert {shape: sum(reasons.values()) for shape, reasons in made.reasons.items()} == seen.waiting
    assert all(
        other.state is State.RUNNING for other in seen.all_pilots() if other.tag in made.retire
    )
    assert all(other.state in IN_QUEUE for other in seen.pilots if other.tag in made.cancel)


@seeded
@given(snapshots)
def test_pilots_on_their_way_are_neither_sent_again_nor_cancelled(seen):
    unlimited = {"more_pilots": 1000, "more_queued": 1000, "more_now": 1000}
    sites = [view._replace(vos=dict.fromkeys("ab", VoAtSite()), **unlimited) for view in seen.sites]
    waiting = {
        shape._replace(vo="a", user="u", avoids=NO_PLACE): count
        for shape, count in list(seen.waiting.items())[:1]
    }
    sent = [
        pilot(str(n), State.QUEUED, send.site, send.asked.cores, reserved=send.reserved)._replace(
            free=send.asked
        )
        for n, send in enumerate(plan(snapshot(waiting, sites)).send)
    ]
    again = plan(snapshot(waiting, sites, sent))
    assert (again.send, again.cancel) == ([], {})


@seeded
@given(snapshots)
def test_nothing_is_done_while_the_queue_is_unknown(seen):
    made = plan(replace(seen, waiting=None))
    assert (made.send, made.cancel, made.retire, made.reserve) == ([], {}, {}, {})
