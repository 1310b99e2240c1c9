"""The schedd, the ledger and the user are told alike whether a job has failed."""

import random

from glidepool.pool.condor import attempt_records
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.jobs import JobState
from glidepool.pool.queue import job_ads
from glidepool.pool.queue.selection import JobStatus

CODES = (0, 1, 3, 255)


def random_ending(rng):
    ending = {"ExitBySignal": False, "ExitCode": rng.choice(CODES)}
    if rng.random() < 0.3:
        ending |= {"ExitBySignal": True, "ExitSignal": rng.choice([9, 11])}
        if rng.random() < 0.5:  # otherwise the code of an earlier attempt is still there
            del ending["ExitCode"]
    if rng.random() < 0.5:
        ending["JobSuccessExitCode"] = rng.choice(CODES)
    return ending


def test_all_three_agree_on_random_endings(job_ad):
    seen = set()
    for seed in range(400):
        ending = random_ending(random.Random(seed))
        has_failed = job_ad(**ending).eval("GlidepoolFailed")
        _, blame, _ = attempt_records.outcome(ending)
        job = job_ads.read(
            {"ClusterId": 1, "ProcId": 0, "JobStatus": JobStatus.COMPLETED, **ending}
        )
        assert blame is (Blame.APPLICATION if has_failed else Blame.NOBODY), ending
        assert job.state is (JobState.FAILED if has_failed else JobState.SUCCEEDED), ending
        seen.add(has_failed)
    assert seen == {True, False}


def test_a_job_that_has_never_ended_has_not_failed(job_ad):
    for success in (None, *CODES):
        assert job_ad(JobSuccessExitCode=success).eval("GlidepoolFailed") is False
