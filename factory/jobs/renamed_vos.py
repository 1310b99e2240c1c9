"""Carrying waiting jobs over to the VO that has taken their VO's name as an alias."""

from glidepool.pool.demand import Demand
from glidepool.pool.queue.interface import Queue
from glidepool.pool.settings import Settings


def carry_over(queue: Queue, settings: Settings, demand: Demand) -> None:
    """Jobs that run, are held or have failed are carried over when they next wait."""
    names = settings.vo_names()
    for account in {shape.account for shape in demand.waiting if shape.vo not in settings.vos}:
        if vo := names.get(account.vo.lower()):
            queue.move_to_vo(account, vo)
