"""The keys for datasets, merges and software, with a stand-in for the factory."""

import tarfile
from pathlib import Path

import pytest

from glidepool.factory.protocol import dataset_calls as calls
from glidepool.frontend.submission import datasets
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.errors import GlidepoolError

JOB = "executable = /bin/cat\n"


@pytest.fixture
def expand(factory, write):
    parts = [calls.PartPlan(["a", "b c"], ()), calls.PartPlan(["d"], ())]
    factory.answers = {
        calls.ListSuspects: [],
        calls.SplitDataset: calls.TaskPlan("ticket", "key", "physics", 10 << 20, parts),
        calls.BeginDataset: "key",
        calls.AddFiles: None,
        calls.FinishBundle: "bundle",
    }
    return lambda text: datasets.expand(Source("job.sub", JOB + text), home=None)


def test_a_files_own_macro_named_dataset_is_left_alone(expand):
    text = "dataset = mine\narguments = $(dataset)\nqueue"
    expanded, _ = expand(text)
    assert expanded.text == JOB + text


def test_each_part_is_a_job_that_gets_its_files(expand, factory, dry_run):
    expanded, _ = expand("dataset = runs\nbytes_per_job = 2 MB\narguments = -n\nqueue")
    (split,) = factory.calls_of(calls.SplitDataset)
    assert split.by == "bytes"
    assert "request_disk = 138 MB" in expanded.text
    assert "accounting_group = physics" in expanded.text
    assert dry_run(expanded.text).commands == ["cat -n data/a data/b' 'c", "cat -n data/d"]


def test_the_merge_is_the_last_job(expand, dry_run):
    expanded, _ = expand("dataset = runs\nmerge = sort -n\nmerge_output = all.txt\nqueue")
    assert "MY.GlidepoolParts = 2" in expanded.text
    assert dry_run(expanded.text).commands[2:] == ["sort -n"]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("queue 2", "is bare"),
        ("queue\nqueue", "is bare"),
        ("merge = cat\nqueue", "go together"),
        ("files_per_job = 1\nevents_per_job = 1\nqueue", "split by one"),
        ("files_per_job = 0\nqueue", "less than 1"),
        ("merge = cat | sort\nmerge_output = x\nqueue", "say where the outputs go"),
    ],
)
def test_keys_that_make_no_sense_are_refused(expand, lines, complaint):
    with pytest.raises(GlidepoolError, match=complaint):
        expand(f"dataset = runs\n{lines}")


def test_software_is_added_to_each_list_of_inputs(expand, write):
    write("tools/fit")
    expanded, _ = expand("software = tools\nqueue\nqueue\ntransfer_input_files = b\nqueue")
    first, second, third, _ = expanded.text.split("\nqueue")
    assert "$(transfer_input_files), $(glidepool_software)" in first
    assert not second
    assert "$(transfer_input_files), $(glidepool_software)" in third


def test_a_bundle_keeps_inner_links_and_follows_outer_ones(expand, write):
    write("tools/fit")
    Path("tools/inner").symlink_to("fit")
    Path("tools/outer").symlink_to(write("elsewhere"))
    Path("tools/dead").symlink_to("nothing")
    _, warnings = expand("software = tools\nqueue")
    (bundle,) = Path(".glidepool-software").iterdir()
    with tarfile.open(bundle) as archive:
        assert archive.getmember("./inner").linkname == "fit"
        assert archive.getmember("./outer").isfile()
    assert warnings == ["tools/dead is a link to nothing, which is not there"]
