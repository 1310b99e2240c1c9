"""Why a job is held, as read from its ad. The codes are written out, since they are HTCondor's."""

import pytest

from glidepool.pool.jobs import HoldCause
from glidepool.pool.queue import job_ads
from glidepool.pool.queue.selection import JobStatus


def read(status=JobStatus.HELD, **attributes):
    """The schedd gives only the attributes that are asked for."""
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": status.value, **attributes}
    return job_ads.read({name: ad[name] for name in job_ads.ATTRIBUTES if name in ad})


@pytest.mark.parametrize(
    ("code", "subcode", "cause"),
    [
        (1, 0, HoldCause.PERSON),
        (1, 102, HoldCause.PERSON),
        (15, 0, HoldCause.PERSON),
        (21, 102, HoldCause.MEMORY),
        (34, 102, HoldCause.MEMORY),
        (21, 104, HoldCause.DISK),
        (34, 104, HoldCause.DISK),
        (26, 7001, HoldCause.WALLTIME),
        (48, 1, HoldCause.INPUT),
        (12, 256, HoldCause.UPLOAD),
        (12, 13, HoldCause.OTHER),
        (13, 256, HoldCause.OTHER),
        (48, 2, HoldCause.OTHER),
        (26, 0, HoldCause.OTHER),
        (3, 102, HoldCause.OTHER),
        ("1", [102], HoldCause.OTHER),
        (True, 0, HoldCause.OTHER),
    ],
)
def test_the_codes_of_a_hold_give_its_cause_whatever_its_words(code, subcode, cause):
    job = read(HoldReasonCode=code, HoldReasonSubCode=subcode, HoldReason="memory, disk, input")
    assert job.hold is cause


def test_a_part_that_the_factory_gave_up_is_not_taken_for_held_by_a_person():
    job = read(HoldReasonCode=1, HoldReason="for want of data", GlidepoolGivenUp="no good copy")
    assert (job.hold, job.reason) == (HoldCause.DATA, "no good copy")


@pytest.mark.parametrize("status", [JobStatus.IDLE, JobStatus.RUNNING, JobStatus.REMOVED])
def test_a_job_that_is_no_longer_held_has_no_cause(status):
    assert read(status, HoldReasonCode=21, HoldReasonSubCode=102).hold is None


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("Error from slot1_2@node: it used 3 GB", "it used 3 GB"),
        ("for repairs (by user alice)", "for repairs"),
        ("SHADOW_PREPARE_JOB (/hook) failed (reported status 001): it changed", "it changed"),
        (7, ""),
    ],
)
def test_the_reason_of_a_hold_is_shown_without_htcondors_wrapping(theirs, ours):
    assert read(HoldReason=theirs).reason == ours
