"""Listing, splitting and placing."""

import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glidepool.data import listing
from glidepool.data.files import ANYWHERE, File, Replica
from glidepool.data.splitting import Entry, aim, split, spread
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.places import SiteOrNode, list_text, parse_list
from glidepool.pool.task_files.store import stamp

seeded = settings(derandomize=True, deadline=None, database=None)
entries = st.lists(st.tuples(st.integers(0, 50), st.sampled_from(["", "a", "a/1,b"]))).map(
    lambda rows: [
        Entry(number, str(number), size, size, places) for number, (size, places) in enumerate(rows)
    ]
)


@seeded
@given(entries, st.sampled_from(["files", "bytes", "events"]), st.integers(1, 60))
def test_each_file_is_in_one_part_with_its_neighbours_and_no_part_is_too_large(listed, by, most):
    parts = split(listed, by, most)
    assert sorted(entry for part in parts for entry in part.files) == listed
    for part in parts:
        assert {parse_list(entry.places) for entry in part.files} == {part.near}
        amount = sum(1 if by == "files" else entry.size for entry in part.files)
        assert len(part.files) == 1 or amount <= most


@seeded
@given(entries, st.integers(1, 3))
def test_spreading_makes_just_the_copies_that_are_lacking(listed, copies):
    places = parse_list("a,b,c")
    wanted = spread(listed, places, copies)
    for entry in listed:
        have = set(parse_list(entry.places)) & set(places)
        new = {place for place in wanted if entry in wanted[place]}
        assert len(have | new) == max(copies, len(have))
        assert not have & new


def test_a_part_runs_where_all_its_files_are_and_names_those_that_are_nowhere():
    def replica(place):
        """A place that ends in "!" has a bad one."""
        problem = "bad" if place.endswith("!") else ""
        return Replica(SiteOrNode.parse(place.rstrip("!")), "/x", problem)

    def file(name, *places):
        return File(name, 1, "", None, tuple(map(replica, places)))

    def where(*files, lost="", impatient=False):
        near, missing = aim(files, lambda place: str(place) != lost, impatient)
        return list_text(near), missing

    assert where(file("x", "s/1", "s/2"), file("y", "s/2", "s/3")) == ("s/2", [])
    assert where(file("x", "s/1"), file("y", "s")) == ("s/1", [])
    assert where(file("x", "s/1", ""), impatient=True) == where(file("x", "s/1!", "")) == ("", [])
    assert where(file("x", "s/1"), file("y", "", "t"), impatient=True) == ("s/1", [])
    assert where(file("x", "s/1", "s/2!"), file("y", ""), lost="s/1") == ("", ["x"])


def test_a_list_as_people_save_it_gives_the_same_files_or_names_the_line(tmp_path):
    def read(text):
        (tmp_path / "list").write_bytes(text.encode())
        return listing.from_list(tmp_path / "list", lambda *_: None)

    (tmp_path / "é b").write_text("abc")
    digest = hashlib.sha256(b"abc").hexdigest()
    replica = Replica(ANYWHERE, str(tmp_path / "é b"), stamp=stamp(tmp_path / "é b"))
    clean = [File("é b", 3, digest, 7, (replica,))]
    for text in (
        "replica,events\né b,7\n",
        '\ufeff\r\n"Events";"Replica"\r\n7;"é b"\r\n;\r\n',
        "events\treplica\n 7\té b",
        "sep=;\r\nreplica;events\r\né b;7\r\n",
        "Run 7, as of Monday\n\nreplica,events\né b,7\n",
        "Files of run 7,\n,\nreplica,events\né b,7\n",
        "# from https://example.org/run7\nreplica,events\n# the first\né b,7\n",
        "# replica, events\né b,7\n",
    ):
        assert read(text) == clean
    assert read("é b\r\n") == read("# run 7\né b\n") == [clean[0]._replace(events=None)]
    for text, words in {
        "replica,events\né b,1.000": "line 2: events '1.000' is not a whole number",
        "replica,size\né b,4": "line 2: .* another size",
        "site:/data/x": "line 1: .* must give its size and sha256",
        f"replica,name,size,sha256\ns:/x,../x,3,{digest}": "not a plain relative name",
        f"replica,size,sha256\ns:/x,3,{digest}\nt:/x,4,{digest}": "line 3: two different files",
        "replica,evnts\né b,7": "did you mean 'events'",
        "replica,name\né b,x\né b,x/y": "both a file and a folder",
        "name,size\nx,3": "no column replica",
        "ftp://host/x": "is not an HTTP",
    }.items():
        with pytest.raises(GlidepoolError, match=words):
            read(text)
