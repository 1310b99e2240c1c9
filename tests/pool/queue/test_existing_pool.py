"""Reading the schedds of an existing pool."""

from collections import Counter
from types import SimpleNamespace

from glidepool.pool.demand import Demand, RunningJobs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.queue import demand_ads
from glidepool.pool.queue.existing_pool import ExistingSchedds

from support.snapshots import jobs


def test_a_schedd_that_does_not_answer_is_a_problem_and_the_others_jobs_make_the_size(monkeypatch):
    def read(tools, schedd):
        if schedd == "dead":
            raise GlidepoolError("no answer")
        running = RunningJobs()
        running.add("pilot", jobs(), 8)
        return Demand(Counter({jobs(): 9000}), running, held=2)

    monkeypatch.setattr(demand_ads, "read", read)
    tools = SimpleNamespace(ads=lambda *_, **__: [{"Name": "dead"}, {"Name": "well"}])
    found = ExistingSchedds(tools).read()
    assert (found.problem, found.size()) == ("schedd dead: no answer", 9010)
