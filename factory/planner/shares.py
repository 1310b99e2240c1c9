"""The arithmetic of fair share, the same for VOs at a site and for users in a VO. No clock and no I/O."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from glidepool.factory import tuning

K = TypeVar("K", bound=Hashable)


class Claim(NamedTuple):
    weight: float
    most: float = math.inf
    """What it can use."""
    floor: float = 0


def divide(total: float, claims: Mapping[K, Claim]) -> dict[K, float]:
    """In proportion to the weights, but nobody gets more than they can use, or less than their floor."""
    floors = {key: min(claim.floor, claim.most) for key, claim in claims.items()}
    if (guaranteed := sum(floors.values())) >= total:
        return {key: floor * total / (guaranteed or 1) for key, floor in floors.items()}
    # The level rises; each claim rises with it from where it leaves its floor to where it has all that it can use.
    steps = [(floors[key] / claim.weight, claim.weight) for key, claim in claims.items()]
    steps += [(claim.most / claim.weight, -claim.weight) for claim in claims.values()]
    level, given, slope = 0.0, guaranteed, 0.0
    for at, change in sorted(steps, key=lambda step: (step[0], -step[1])):
        if slope > 1e-12 and given + slope * (at - level) >= total:
            level += (total - given) / slope
            break
        level, given, slope = at, given + slope * (at - level), slope + change
    return {
        key: min(max(claim.weight * level, floors[key]), claim.most)
        for key, claim in claims.items()
    }


def weigh(weights: Mapping[K, float], usage: Mapping[K, float], cores: float) -> dict[K, float]:
    """Weights lowered by past usage: halved for having used one's share of these `cores` for several half-lives.

    Where all have had their share the ratios are untouched, and a head start of minutes counts for next to nothing.
    """
    whole = max(cores, sum(usage.get(key, 0) for key in weights), 1) / (sum(weights.values()) or 1)
    return {
        key: weight * 2 ** -min(usage.get(key, 0) / (weight * whole), tuning.MOST_HALVINGS)
        for key, weight in weights.items()
    }
