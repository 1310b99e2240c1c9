"""What each account has used at each site, fading with a half-life. No clock and no I/O."""

import math
from collections.abc import Mapping

from glidepool.pool.demand import Account

Key = tuple[str, Account]
"""A site, and an account."""
NEGLIGIBLE = 1e-3  # core-seconds


class Usage:
    """Amounts are core-seconds, or what counts as much. Anything that should weigh on a share can be added."""

    def __init__(self, amounts: Mapping[Key, float], at: float, half_life: float) -> None:
        self.amounts, self.at, self.half_life = dict(amounts), at, half_life

    def advance(self, now: float, rates: Mapping[Key, float], seconds: float) -> None:
        """Let the past fade until `now`, and add what has run at these `rates` for so many `seconds`."""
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
        """`vos` gives the VO for each of its names, in lower case. It takes over what was used under an alias."""
        for site, account in list(self.amounts):
            if (vo := vos.get(account.vo.lower(), account.vo)) != account.vo:
                self.add((site, account._replace(vo=vo)), self.amounts.pop((site, account)))

    def add(self, key: Key, amount: float) -> None:
        self.amounts[key] = self.amounts.get(key, 0) + amount

    def averages(self) -> tuple[dict[tuple[str, str], float], dict[Account, float]]:
        """In cores: by site and VO, and by account. Who has had one core for many half-lives has 1."""
        scale = math.log(2) / self.half_life
        by_vo: dict[tuple[str, str], float] = {}
        by_account: dict[Account, float] = {}
        for (site, account), amount in self.amounts.items():
            by_vo[site, account.vo] = by_vo.get((site, account.vo), 0) + amount * scale
            by_account[account] = by_account.get(account, 0) + amount * scale
        return by_vo, by_account
