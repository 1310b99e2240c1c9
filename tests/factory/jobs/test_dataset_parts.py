"""Moving, giving up and merging the parts of a task, with a real catalogue and a schedd in memory."""

import pytest

from glidepool.data.catalogue import Catalogue
from glidepool.data.files import File, Replica, ReplicaChange
from glidepool.factory import tuning
from glidepool.factory.jobs.dataset_parts import DatasetParts
from glidepool.pool import places
from glidepool.pool.condor import hold_codes
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.demand import AFTER_PARTS, Demand, QueuedTask, Shape
from glidepool.pool.jobs import HoldCause, JobState
from glidepool.pool.queue import selection
from glidepool.pool.queue.selection import JobStatus
from glidepool.pool.resources import Resources

from support.memory_schedd import MemorySchedd

TASK = 7
MERGE = 2  # its number, after those of the two parts
PATIENCE = 600
URL = "https://example.invalid/file"


class DatasetTask:
    """Two parts of one file each wait for the site "a", and a merge waits for them."""

    def __init__(self, ledger, replicas, purpose):
        self.ledger = ledger
        self.catalogue = Catalogue(ledger.engine)
        self.dataset = self.catalogue.begin(0, "")
        copies = tuple(map(Replica.parse, replicas))
        files = [File(name, 1, "0" * 64, None, copies) for name in ("first", "second")]
        self.catalogue.extend(self.dataset, 0, files)
        self.ticket = self.catalogue.add_split(self.dataset, purpose, [[0], [1]])
        self.schedd = MemorySchedd()
        for number, near in enumerate(["a", "a", str(AFTER_PARTS)]):
            self.schedd.add(TASK, number, GlidepoolNear=near, GlidepoolData=self.ticket)
        self.usable = {"a", "b"}
        self.parts = DatasetParts(
            self.schedd,
            self.catalogue,
            ledger.jobs,
            lambda: ledger.jobs.store(self.schedd.find(selection.COMPLETED)),
            lambda place: str(place) in self.usable,
        )

    def ad(self, number):
        return self.schedd.jobs[f"{TASK}.{number}"]

    def job(self, number):
        (job,) = self.schedd.find(selection.named([f"{TASK}.{number}"]))
        return job

    def near(self, number):
        return self.ad(number).eval("GlidepoolNear")

    def set_status(self, number, status):
        self.ad(number)["JobStatus"] = status.value

    def end(self, number, exit_code=0):
        self.set_status(number, JobStatus.COMPLETED)
        self.ad(number)["ExitCode"] = exit_code
        self.ad(number)["ExitBySignal"] = False

    def fail_staging(self, number):
        reason = "Transfer input files failure: glidepool: first is damaged"
        self.schedd.put_on_hold(self.ad(number), hold_codes.TRANSFER_OF_INPUT, reason)

    def demand(self):
        queued = QueuedTask("vo", "alice", f"{TASK}.0", ticket=self.ticket)
        for number in range(MERGE + 1):
            state = self.job(number).state
            if state is JobState.WAITING:
                near = places.parse_list(self.near(number))
                queued.waiting[Shape("vo", "alice", Resources(1, 1, 1), None, "", near=near)] += 1
            elif state is JobState.RUNNING:
                queued.running += 1
            elif state is JobState.HELD:
                queued.held += 1
        return Demand(tasks={TASK: queued})

    def tend(self, now=0):
        self.parts.tend(self.demand(), PATIENCE, now)


@pytest.fixture
def submit(open_ledger):
    return lambda *replicas, purpose="read": DatasetTask(open_ledger(), replicas, purpose)


def test_waiting_parts_move_to_another_copy_when_their_site_is_lost(submit):
    task = submit("a:/file", "b:/file")
    task.schedd.add(TASK + 1, 0, GlidepoolNear="a")
    task.set_status(0, JobStatus.RUNNING)
    task.tend()
    assert task.near(1) == "a"
    task.usable = {"b"}
    task.tend()
    assert [task.near(0), task.near(1), task.near(MERGE)] == ["a", "b", str(AFTER_PARTS)]
    assert task.schedd.jobs[f"{TASK + 1}.0"]["GlidepoolNear"] == "a"


def test_a_part_with_no_copy_in_reach_is_held_and_names_its_file(submit):
    task = submit("a:/file")
    task.usable = {"b"}
    task.tend()
    job = task.job(1)
    assert (job.hold, job.reason) == (HoldCause.DATA, "no good copy is within reach for second")


def test_parts_fetch_their_files_only_when_none_has_started_for_long(submit):
    task = submit("a:/file", URL)
    task.tend(now=0)
    task.set_status(0, JobStatus.RUNNING)
    task.tend(now=PATIENCE)
    task.tend(now=2 * PATIENCE)
    assert task.near(1) == "a"
    task.tend(now=2 * PATIENCE + 1)
    assert task.near(1) == ""


def test_a_part_whose_data_did_not_come_is_tried_a_few_times_and_then_stays_held(submit):
    task = submit("a:/file")
    for _ in range(tuning.STAGING_TRIES):
        assert task.job(0).state is JobState.WAITING
        task.fail_staging(0)
        task.tend()
    task.tend()
    assert (task.job(0).hold, task.job(0).reason) == (HoldCause.DATA, "first is damaged")


def test_a_part_that_its_user_holds_is_left_alone(submit):
    task = submit("a:/file", "b:/file")
    task.schedd.hold(selection.named([f"{TASK}.0"]), "later")
    task.tend()
    assert (task.job(0).hold, task.near(0)) == (HoldCause.PERSON, "a")


def test_a_copy_is_neither_tried_again_nor_sent_elsewhere(submit):
    task = submit("b:/file", purpose="copy")
    task.fail_staging(0)
    task.tend()
    task.usable = {"b"}
    task.tend()
    assert [task.job(0).reason, task.job(1).reason] == ["first is damaged", "a takes no pilot"]


def test_the_merge_starts_when_every_part_has_succeeded(submit):
    task = submit("a:/file")
    task.end(0)
    task.set_status(1, JobStatus.RUNNING)
    task.tend()
    assert task.near(MERGE) == str(AFTER_PARTS)
    task.end(1)
    task.tend()
    assert (task.job(MERGE).state, task.near(MERGE)) == (JobState.WAITING, "")


def test_the_merge_is_given_up_for_a_failed_part_unless_that_was_just_retried(submit):
    task = submit("a:/file")
    task.end(0)
    task.end(1, exit_code=3)
    before_the_retry = task.demand()
    task.set_status(1, JobStatus.IDLE)
    task.parts.tend(before_the_retry, PATIENCE, now=0)
    assert task.job(MERGE).state is JobState.WAITING
    task.end(1, exit_code=3)
    task.tend()
    assert task.job(MERGE).reason == "nothing is merged while 1 part of 2 did not succeed"


def test_nothing_is_merged_if_a_file_was_updated_after_its_part_read_it(submit):
    task = submit(URL)
    task.end(0)
    task.end(1)
    attempt = AttemptRecord(TASK, 1, 1, "vo", "alice", "a", "n", "p", 10, 20, 0, Blame.NOBODY, "")
    task.ledger.attempts.store([attempt], Cursor())
    task.catalogue.update(task.dataset, [ReplicaChange(1, URL, 2, "1" * 64, "stamp", is_real=True)])
    task.tend()
    assert task.job(MERGE).hold is HoldCause.DATA
    assert f"second was updated after {TASK}.1 read it" in task.job(MERGE).reason
