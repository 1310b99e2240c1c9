"""What each account has used at each site, fading with a half-life."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from glidepool.pool.demand import Account

Key = tuple[str, Account]
"""A site, and an account."""
NEGLIGIBLE = 1e-3  # core-seconds


class Averages(NamedTuple):
    """Past usage as a number of cores, summed in two ways."""

    by_vo: dict[tuple[str, str], float]
    """By site and VO."""
    by_account: dict[Account, float]


class Usage:
    """Past usage by site and account, as it stood at the time `at`.

    Amounts are core-seconds, or what counts as much. Anything that should weigh on a share can be
    added.
    """

    def __init__(self, amounts: Mapping[Key, float], at: float, half_life: float) -> None:
        self.amounts = dict(amounts)
        self.at = at
        self.half_life = half_life

    def advance(self, now: float, rates: Mapping[Key, float], seconds: float) -> None:
        """Let the past fade until `now`, and add what has run at `rates` for so many `seconds`."""
        kept = 2 ** (-max(0, now - self.at) / self.half_life)
        self.amounts = {
            key: faded
            for key, amount in self.amounts.items()
            if (faded := amount * kept) > NEGLIGIBLE
        }
        self.at = now
        for key, rate in rates.items():
            self.add(key, rate * seconds)

    def rename(self, vos: Mapping[str, str]) -> None:
        """Move what was used under an alias to its VO.

        `vos` gives the VO for each of its names, in lower case.
        """
        for site, account in list(self.amounts):
            vo = vos.get(account.vo.lower(), account.vo)
            if vo != account.vo:
                amount = self.amounts.pop((site, account))
                self.add((site, account._replace(vo=vo)), amount)

    def add(self, key: Key, amount: float) -> None:
        self.amounts[key] = self.amounts.get(key, 0) + amount

    def averages(self) -> Averages:
        """The usage in cores. Whoever has had one core for many half-lives has 1."""
        scale = math.log(2) / self.half_life
        by_vo: dict[tuple[str, str], float] = {}
        by_account: dict[Account, float] = {}
        for (site, account), amount in self.amounts.items():
            by_vo[site, account.vo] = by_vo.get((site, account.vo), 0) + amount * scale
            by_account[account] = by_account.get(account, 0) + amount * scale
        return Averages(by_vo, by_account)
