"""How much a pilot may use of what it found on its node."""

import pytest

from glidepool.factory.planner import site_terms
from glidepool.factory.sites.slurm import SlurmSite
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.settings import VO, Settings


@pytest.mark.parametrize(
    ("keys", "origin", "found", "cores", "is_warned_of"),
    [
        ({}, Origin.PLANNER, 2, 2, False),
        ({}, Origin.PLANNER, 4, 3, False),  # a core's second thread
        ({}, Origin.PLANNER, 64, 64, True),
        ({}, Origin.PLANNER, 128, 100, True),
        ({}, Origin.HAND, 64, 3, False),
        ({"caps": {"vo": 10}}, Origin.PLANNER, 64, 10, True),
        ({"max_cores": 0}, Origin.PROBE, 64, 64, True),
        ({"whole_nodes": True}, Origin.PLANNER, 4, 4, False),
    ],
)
def test_a_pilot_grows_to_its_batch_job_within_the_caps(keys, origin, found, cores, is_warned_of):
    site = SlurmSite(kind="slurm", cores=(3,), **keys)
    settings = Settings(sites={"s": site}, vos={"vo": VO()})
    pilot = Pilot("tag", "s", "vo", site_terms.asked(site, 3), 60, 0, origin=origin)
    offered = site_terms.asked(site, found)._replace(gpus=4)
    assert site_terms.granted(settings, pilot, offered) == site_terms.asked(site, cores)
    assert bool(site_terms.oversize_warning(site, pilot, offered)) == is_warned_of
