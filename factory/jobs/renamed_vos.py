"""Carrying waiting jobs over to the VO that has taken their VO's name as an alias."""

import classad2

from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Demand
from glidepool.pool.settings import Settings


def carry_over(tools: Tools, settings: Settings, queue: Demand) -> None:
    """Jobs that run, are held or have failed are carried over when they next wait."""
    aliases = settings.vo_names()
    for old in {shape.account for shape in queue.waiting if shape.vo not in settings.vos}:
        if vo := aliases.get(old.vo.lower()):
            theirs = f"GlidepoolVO =?= {classad2.quote(old.vo)} && AccountingGroup =?= {classad2.quote(str(old))}"
            edits = {"GlidepoolVO": vo, "AccountingGroup": str(old._replace(vo=vo))}
            words = [f"{name}={classad2.quote(value)}" for name, value in edits.items()]
            tools.run("condor_qedit", "-constraint", f"{theirs} && JobStatus == 1", *words, check=False)
