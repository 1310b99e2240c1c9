"""Which pilots offer their cores again, so that a VO's users get their dues."""

from glidepool.factory.fairshare.negotiator_priorities import changing_hands

from support.snapshots import busy, jobs, snapshot

ALICE = jobs(user="alice")
BOB = jobs(user="bob")


def chosen(*loads):
    """A load is how many of a pilot's two cores alice has. Bob has the rest; each is due half."""
    jobs_on = {f"a{number}": {ALICE: hers, BOB: 2 - hers} for number, hers in enumerate(loads)}
    running = {ALICE: sum(loads), BOB: 2 * len(loads) - sum(loads)}
    seen = snapshot({ALICE: 99, BOB: 99}, pilots=busy(len(loads), cores=2), running=running)
    return changing_hands(seen, {ALICE.account: len(loads), BOB.account: len(loads)}, jobs_on)


def test_only_as_many_pilots_change_hands_as_hold_the_excess():
    assert chosen(1, 1, 1) == chosen(2, 0, 1) == set()
    assert chosen(2, 1, 1) == {"a0"}
    assert chosen(0, 2, 2, 2, 1) == {"a1"}


def test_all_do_while_a_user_has_no_core():
    assert chosen(2, 2, 2) == {"a0", "a1", "a2"}
