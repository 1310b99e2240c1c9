"""Who shares the pool, and what counts toward a share: VOs, their groups, and costs."""

from typing import Annotated, Self

from pydantic import Field
from pydantic import model_validator as validator

from glidepool.pool.resources import Resources
from glidepool.pool.settings.section import Section, nearest
from glidepool.pool.settings.values import (
    Amount,
    Duration,
    Name,
    Price,
    Several,
    User,
    Weight,
    matching,
    written,
)


class Costs(Section):
    """What each resource counts toward fair share."""

    core: Weight = 1
    """What one core counts toward fair share, for as long as a job has it."""
    gigabyte: Price = 0.1
    """And a gigabyte of memory that a job asks for."""
    gpu: Price = 10
    """And a GPU."""
    gigabyte_staged: Price = 60
    """The core-seconds that a gigabyte counts for when a pilot fetches it for a job."""
    half_life: Duration = written("1 d")
    """After this long, past usage counts half."""

    def of(self, need: Resources) -> float:
        return need.cores * self.core + need.memory / 1024 * self.gigabyte + need.gpus * self.gpu


class Group(Section):
    """A part of a VO, with its own share of the VO's cores."""

    share: Weight = 1
    """Weight against the VO's other groups of the same priority. Jobs in no group together have
    1."""
    priority: Annotated[int, Field(strict=True)] = 0
    """A higher one gets every core of the VO that comes free, for as long as it has jobs."""
    max_jobs: Amount | None = None
    """The most of its jobs that run at a time."""
    users: Several[User] = ()
    """In a shared pool, who may use it; all of the VO if unset."""


_NO_GROUP = Group()


class VO(Section):
    """A virtual organisation: users who share pilots, and have one share of each site."""

    share: Weight = 1
    """Weight against the other VOs."""
    max_cores: Amount | None = None
    """The most cores that it may have at all sites together."""
    users: Several[User] = ()
    """Members. Their jobs belong to this VO unless they name another; a private pool's owner may
    name any."""
    aliases: Several[Annotated[str, matching(r"\w[\w-]{0,99}", "a name")]] = ()
    """What submit files call it elsewhere: the first part of their `accounting_group`, or their
    `+ProjectName`."""
    weights: dict[User, Weight] = {}
    """Users' weights against each other, such as `{ alice = 2 }`. A user who is not named has 1."""
    groups: dict[Name, Group] = {}
    """A table for each group. A job joins one with `accounting_group = VO.GROUP`."""

    def group(self, name: str) -> Group:
        return self.groups.get(name, _NO_GROUP)

    @validator(mode="after")
    def _only_members(self) -> Self:
        in_groups = [user for group in self.groups.values() for user in group.users]
        for user in (*self.weights, *in_groups):
            if self.users and user not in self.users:
                raise ValueError(f"{user!r} is not among its users; {nearest(user, self.users)}")
        return self
