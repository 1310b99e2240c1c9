"""Reading the schedds of an existing pool."""

from collections import Counter
from types import SimpleNamespace

from glidepool.pool import demand
from glidepool.pool.errors import GlidepoolError

from support.snapshots import jobs


def test_a_schedd_that_does_not_answer_is_a_problem_and_the_others_jobs_make_the_size(monkeypatch):
    def read(tools, schedd):
        if schedd == "dead":
            raise GlidepoolError("no answer")
        return demand.Demand(Counter({jobs(): 9000}), {"pilot": Counter({jobs(): 8})}, held=2)

    monkeypatch.setattr(demand, "read", read)
    found = demand.Schedds(
        SimpleNamespace(ads=lambda *_, **__: [{"Name": "dead"}, {"Name": "well"}])
    ).read()
    assert (found.problem, found.size()) == ("schedd dead: no answer", 9010)
