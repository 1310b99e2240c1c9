"""The arithmetic of shares and usage."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from glidepool.factory.planner.shares import Claim, divide, weigh
from glidepool.factory.planner.usage import Usage
from glidepool.pool.demand import Account


def test_what_one_cannot_use_is_lent_to_the_others_by_their_weights():
    assert divide(100, {"a": Claim(3), "b": Claim(1)}) == {"a": 75, "b": 25}
    assert divide(100, {"a": Claim(3), "b": Claim(1), "c": Claim(96, most=20)}) == approx(
        {"a": 60, "b": 20, "c": 20}
    )
    assert divide(100, {"a": Claim(9), "b": Claim(1, floor=40)}) == {"a": 60, "b": 40}
    assert divide(100, {"a": Claim(9), "b": Claim(1, most=5, floor=40)}) == {"a": 95, "b": 5}


claims = st.builds(
    Claim,
    st.floats(0.01, 100),
    st.sampled_from([0, 1, 7, 300, math.inf]),
    st.sampled_from([0, 0, 4]),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 500), st.dictionaries(st.integers(), claims, max_size=6))
def test_all_that_can_be_used_is_given_and_no_more(total, asked):
    parts = divide(total, asked)
    assert sum(parts.values()) == approx(min(total, sum(claim.most for claim in asked.values())))
    assert all(0 <= parts[key] <= claim.most for key, claim in asked.items())


def test_past_usage_lowers_a_weight_only_if_it_was_unfair_and_lasting():
    def ratio(usage):
        weights = weigh({"a": 3, "b": 1}, usage, 100)
        return weights["a"] / weights["b"]

    assert ratio({"a": 75, "b": 25}) == approx(3)
    assert ratio({"a": 0.1}) == approx(3, rel=0.01)
    assert ratio({"a": 100}) < 1.5


def test_usage_fades_by_half_in_a_half_life():
    alice = Account("vo", "", "alice")
    usage = Usage({}, 0, half_life=1000)
    for now in range(10, 20_000, 10):
        usage.advance(now, {("site", alice): 8}, 10)
    assert usage.averages().by_vo == {("site", "vo"): approx(8, rel=0.01)}
    assert usage.averages().by_account == {alice: approx(8, rel=0.01)}
    usage.advance(usage.at + 1000, {}, 0)
    assert usage.averages().by_account == {alice: approx(4, rel=0.01)}
