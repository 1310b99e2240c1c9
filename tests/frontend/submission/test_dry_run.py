"""HTCondor's real condor_submit in a dry run, and the checks of the jobs that it makes."""

from pathlib import Path

import pytest

from glidepool.factory.protocol.calls import JudgeJobs
from glidepool.frontend.submission import dag, from_command
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError

JOB = "executable = /bin/echo\ntransfer_executable = false\n"


def test_a_commands_words_and_inputs_survive_htcondor(dry_run, write):
    write("in/a")
    task = dry_run(from_command.describe(["cat", "$HOME"], ["in/a", "b"], [], []))
    assert task.commands == ["cat '$HOME' in/a", "cat '$HOME' b"]
    assert task.inputs == ["in/a"]


def test_a_list_is_read_without_its_byte_order_mark_and_empty_lines(dry_run, write):
    write("items", "\ufeffa\n\nb\n")
    task = dry_run(JOB + "list = items\narguments = $(x)\nqueue x from $(list)")
    assert task.commands == ["echo a", "echo b"]


def test_missing_initial_folders_are_made_only_for_the_dry_run(dry_run):
    assert dry_run(JOB + "initialdir = run$(Process)\nqueue 2").jobs == 2
    assert not list(Path().iterdir())


def test_likely_slips_are_warned_of(dry_run):
    undefined, shared = dry_run(JOB + "output = out$(proc)\nqueue 2").warnings
    assert undefined.startswith("line 3: nothing defines $(proc), so it is empty; the job's")
    assert shared.startswith("several jobs have out as their output")


def test_jobs_with_the_same_needs_are_judged_together(dry_run, factory):
    factory.answers[JudgeJobs] = [{"refusal": "", "warnings": []}] * 2
    task = dry_run(JOB + "request_cpus = $(n)\nqueue n in 1 4 4")
    assert [kind["jobs"] for kind in task.kinds] == [2, 1]
    (call,) = factory.calls
    commonest, _user = call.ads[0]
    assert "RequestCpus = 4" in commonest


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("queue x in ()", "queues no job"),
        ("queue 600000 x in a b", "at most 1,000,000 jobs"),
        ("request_memroy = 1\nqueue", "line 3: .* did you mean request_memory"),
        ("rank = 1 +\nqueue", "line 3: Parse error"),
        ("transfer_input_files = a/x, b/x\nqueue", "a/x and b/x would both be x"),
        ("transfer_output_files = a/y, b/y\nqueue", "would both come back as y"),
        ("transfer_input_files = m$(Process)\nqueue 3", "cannot find m0, nor 2 more"),
        ("output = o\nstream_output = true\nqueue 2", "2 jobs would write o,"),
    ],
)
def test_a_file_that_cannot_work_is_refused(dry_run, write, lines, complaint):
    write("a/x")
    write("b/x")
    with pytest.raises(GlidepoolError, match=complaint):
        dry_run(JOB + lines)


@pytest.mark.parametrize("line", ["transfer_input_files = ../x", "output = ../x"])
def test_a_remote_users_paths_stay_under_the_current_folder(dry_run, line):
    with pytest.raises(GlidepoolError, match=r"from the current folder down.*: \.\."):
        dry_run(f"{JOB}{line}\nqueue", confined=True)


def test_only_a_later_node_of_a_dag_may_lack_its_input(idle_home, factory, write):
    write("first.sub", JOB + "queue")
    write("second.sub", JOB + "transfer_input_files = $(made)\nqueue")
    nodes = 'JOB A first.sub\nJOB B second.sub\nVARS B made="result"\n'

    def check(text):
        return dag.submit(Tools(idle_home), write("work.dag", text), force=False, dry_run=True)

    assert check(nodes + "PARENT A CHILD B\n").jobs == 2
    with pytest.raises(GlidepoolError, match="node B: cannot find result"):
        check(nodes)
