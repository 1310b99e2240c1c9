"""An attribute that our own rules read must not split like jobs into many shapes by accident."""

import re

from glidepool.pool.condor import slots
from glidepool.pool.queue import demand_ads

KEPT = {"GlidepoolVO", "GlidepoolUser", "GlidepoolProbe"}
"""Jobs that differ in one of these really are treated differently by a pilot."""


def job_attributes_read(pool, job):
    """Our attributes of a job that a match reads, directly or through others."""
    unread = [pool["APPEND_REQ_VANILLA"], *re.findall(r"TARGET\.(\w+)", slots.START)]
    unread += re.findall(r"SET Requirements (.*)", pool["JOB_TRANSFORM_GlidepoolReruns"])
    found = set()
    while unread:
        own = re.sub(r"TARGET\.\w+", "", unread.pop())
        names = set(re.findall(r"\w*Glidepool\w*", own)) - found
        found |= names
        unread += [repr(job.lookup(name)) for name in names if name in job]
    return found


def test_each_attribute_that_a_match_reads_is_bookkeeping_or_deliberately_kept(pool, job_ad):
    read = job_attributes_read(pool, job_ad())
    assert {"GlidepoolMayReturnToNode", "GlidepoolLongest"} <= read, "the search stopped short"
    assert {name for name in read if not demand_ads.BOOKKEEPING.fullmatch(name)} == KEPT
