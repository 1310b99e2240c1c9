"""The arithmetic of fair share, the same for VOs at a site and for users in a VO."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from glidepool.factory import tuning

K = TypeVar("K", bound=Hashable)


class Claim(NamedTuple):
    """One party's claim to a part of something that is divided."""

    weight: float
    most: float = math.inf
    """The most that it can use."""
    floor: float = 0


def divide(total: float, claims: Mapping[K, Claim]) -> dict[K, float]:
    """Divide by weight, but give nobody more than they can use, or less than their floor."""
    floors = {key: min(claim.floor, claim.most) for key, claim in claims.items()}
    guaranteed = sum(floors.values())
    if guaranteed >= total:
        return {key: floor * total / (guaranteed or 1) for key, floor in floors.items()}
    level = _level(total, claims, floors)
    return {
        key: min(max(claim.weight * level, floors[key]), claim.most)
        for key, claim in claims.items()
    }


def _level(total: float, claims: Mapping[K, Claim], floors: Mapping[K, float]) -> float:
    """The amount for each unit of weight at which the claims add up to the total.

    As the level rises, a claim grows with it from where it leaves its floor to where it has all
    that it can use. So the sum is a straight line between such bends, and we walk along it.
    """
    starts = [(floors[key] / claim.weight, claim.weight) for key, claim in claims.items()]
    stops = [(claim.most / claim.weight, -claim.weight) for claim in claims.values()]
    level = 0.0
    given = sum(floors.values())
    slope = 0.0
    for bend, change in sorted(starts + stops, key=_starts_before_stops):
        given_at_bend = given + slope * (bend - level)
        if slope > 1e-12 and given_at_bend >= total:
            return level + (total - given) / slope
        level = bend
        given = given_at_bend
        slope += change
    return level


def _starts_before_stops(bend: tuple[float, float]) -> tuple[float, float]:
    level, change = bend
    return level, -change


def weigh(weights: Mapping[K, float], usage: Mapping[K, float], cores: float) -> dict[K, float]:
    """Lower the weights by past usage.

    A weight is halved for having used one's share of these `cores` for several half-lives. Where
    all have had their share the ratios are untouched, and a head start of minutes counts for next
    to nothing.
    """
    total_usage = sum(usage.get(key, 0) for key in weights)
    cores_per_weight = max(cores, total_usage, 1) / (sum(weights.values()) or 1)
    lowered = {}
    for key, weight in weights.items():
        halvings = min(usage.get(key, 0) / (weight * cores_per_weight), tuning.MOST_HALVINGS)
        lowered[key] = weight * 2**-halvings
    return lowered
