"""What is learnt of a site's queue from its pilots."""

from dataclasses import replace

from glidepool.factory.snapshots.census import SiteCensus
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.resources import Resources


def test_a_start_that_the_site_takes_back_leaves_the_queue_as_it_was():
    older = Pilot("older", "site", "vo", Resources(1, 1, 1), 3600, 1000, State.QUEUED)
    newer = replace(older, tag="newer", created=1500)
    undisturbed, misled = SiteCensus(), SiteCensus()
    for census in (undisturbed, misled):
        census.update(older)
        census.update(newer)
        census.outlooks({}, now=1500)
    misled.update(replace(older, state=State.STARTING, started=1510))
    misled.update(older)
    assert list(misled.queued) == ["older", "newer"]
    assert misled.outlooks({}, now=2000) == undisturbed.outlooks({}, now=2000)
