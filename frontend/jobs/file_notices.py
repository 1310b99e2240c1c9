"""Telling a user of results that could not have their names, or that did not come back."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from glidepool.pool import units
from glidepool.pool.home import Home
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import Clash, Record, TaskKind

NAMED = 3  # files in one notice
_TAKEN = {
    Clash.OTHER_JOB: "another result has that name",
    Clash.INPUT: "that is a program, or an input of several jobs",
    Clash.FAILED: "the job failed, and a retry must read that input as it was",
    Clash.USERS_FILE: "something of yours is in the way",
}


class Notice(NamedTuple):
    """What has become of some files, how many jobs that concerns, and what to do next."""

    cause: str
    jobs: int
    text: str
    next: str


class _Note(NamedTuple):
    """Something that a job has left on its node."""

    job: str
    name: str


def notices(home: Home, task: int, user: str, job: str = "") -> list[Notice]:
    """The notices on one job's files, or on those of the whole task."""
    with stores.record_of(home, task, user) as record:
        return [*_clashes(record, job), *_left(record, job)] if record else []


def undelivered(home: Home, task: int, user: str, job: str) -> str:
    """Why a job's results could not be put in place, if that is so."""
    with stores.record_of(home, task, user) as record:
        return dict(record.notes("undelivered")).get(job, "") if record else ""


def _clashes(record: Record, job: str) -> Iterator[Notice]:
    start = record.rules().start
    clashes = [name for name in record.clashes() if not job or name.job == job]
    for why, words in _TAKEN.items():
        names = [name for name in clashes if name.why is why]
        if not names:
            continue
        first = names[0]
        wanted = _shown(first.wanted, start)
        path = _shown(first.path, os.path.realpath(start))
        text = f"{wanted} of {first.job} is in {path}, since {words}"
        if len(names) > 1:
            folder = _shown(record.chosen_folder(), start)
            text += f"; likewise {units.count(len(names) - 1, 'more file')} under {folder}/"
        yield Notice("name-taken", len({name.job for name in names}), text, "Nothing is lost.")


def _left(record: Record, job: str) -> Iterator[Notice]:
    """The notices on folders and links that stayed on the node."""
    if record.rules().kind is TaskKind.RUN:
        words = "links to folders stayed on the node"
        step = "Have the job copy what you need."
    else:
        words = "subfolders stayed on the node"
        step = "To get a folder, name it in transfer_output_files."
    if folders := _notes(record, "left", job):
        yield _left_behind(folders, words, step, suffix="/")
    if links := _notes(record, "dead_link", job):
        words = "links that lead to nothing were left out"
        yield _left_behind(links, words, "Have the job write the file itself.")


def _notes(record: Record, kind: str, job: str) -> list[_Note]:
    return [_Note(owner, name) for owner, name in record.notes(kind) if not job or owner == job]


def _left_behind(notes: list[_Note], words: str, step: str, suffix: str = "") -> Notice:
    names = list(dict.fromkeys(note.name + suffix for note in notes))
    listed = ", ".join(names[:NAMED])
    if len(names) > NAMED:
        listed += f" and {len(names) - NAMED:,} more"
    jobs = {note.job for note in notes}
    return Notice("left-behind", len(jobs), f"{words}: {_printable(listed)}", step)


def _shown(path: str, start: str) -> str:
    return _printable(os.path.normpath(path).removeprefix(f"{start}/"))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
