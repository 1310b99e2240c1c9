"""Telling the negotiator how many cores each account should have. It divides in inverse proportion to their factors."""

from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Account

NEWCOMER = 4  # cores that an account is taken to be due until the factory has seen it
LEAST = 1e-3  # cores; with none at all it could not use what the others leave


def factor(cores: float) -> int:
    return round(1e7 / max(cores, LEAST))


def set_due(tools: Tools, domain: str, account: Account, cores: float) -> None:
    tools.run("condor_userprio", "-setfactor", f"{account}@{domain}", str(factor(cores)))
