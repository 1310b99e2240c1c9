"""The submit text that `run` makes of a command."""

import pytest

from glidepool.frontend.submission import from_command
from glidepool.frontend.submission.from_command import Needs, Over
from glidepool.pool.errors import GlidepoolError


def rows(command, items=None, inputs=()):
    text = from_command.describe(command, items, inputs, [])
    listed = text.partition(" from (\n")[2].removesuffix("\n)")
    return [from_command.Row(*line.split(from_command.FIELDS)) for line in listed.split("\n")]


def test_an_item_takes_the_place_of_braces_or_comes_last(write):
    assert [row.shown for row in rows(["echo", "n={}"], [1, 2])] == ['"echo n=1"', '"echo n=2"']
    assert [row.shown for row in rows(["echo"], ["a"])] == ['"echo a"']


def test_a_word_holds_no_macro(write):
    (row,) = rows(["echo", "$(Process)", "it's"])
    assert row.words == "\"'echo' '$(DOLLAR)(Process)' 'it''s'\""


def test_files_that_the_command_names_are_sent(write):
    write("fit", "#!/bin/sh\n", 0o755)
    write("run.cfg")
    write("out/old")
    (row,) = rows(["fit", "--config=run.cfg", "out/new"], inputs=["more/"])
    assert row.words.startswith("\"'./fit'")
    assert row.inputs == "more/,fit,run.cfg"
    assert row.folders == '"out"'


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["./absent"], "cannot find ./absent"),
        (["plain"], "chmod"),
        (["./dos"], "dos2unix"),
        (["A=1", "env"], "to set a variable"),
        (["cat", "a,b"], "such a name"),
        (["echo", "a\nb"], "line break"),
    ],
)
def test_a_command_that_cannot_run_is_refused(write, command, complaint):
    write("plain")
    write("a,b")
    write("dos", "#!/bin/sh\r\n", 0o755)
    with pytest.raises(GlidepoolError, match=complaint):
        rows(command)


def test_a_range_keeps_its_leading_zeros():
    assert list(from_command.numbers("3")) == [0, 1, 2]
    assert list(from_command.numbers("08-10")) == ["08", "09", "10"]


def test_needs_are_given_in_htcondors_units():
    lines = Needs(cores=2, disk=3, sites=["a", "b"]).lines()
    assert lines == ["request_cpus = 2", "request_disk = 3072", 'MY.DESIRED_Sites = "a,b"']


def test_over_a_dataset_the_files_come_last(write):
    lines = from_command.over(["wc"], Over("runs", files_per_job=2), [], []).split("\n")
    assert lines[0] == "words = \"'wc' $(files)\""
    assert lines[-3:] == ["dataset = runs", "files_per_job = 2", "queue"]
