"""What a user must be told of a task's files: those that could not have their names, and those that did not come."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from glidepool.pool import units
from glidepool.pool.home import Home
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import Clash, Kind, Record

NAMED = 3
_TAKEN = {
    Clash.OTHER_JOB: "another result has that name",
    Clash.INPUT: "that is a program, or an input of several jobs",
    Clash.FAILED: "the job failed, and a retry must read that input as it was",
    Clash.USERS_FILE: "something of yours is in the way",
}


class Notice(NamedTuple):
    cause: str
    jobs: int
    text: str
    next: str


def notices(home: Home, task: int, user: str, job: str = "") -> list[Notice]:
    """Of one job, or of all."""
    with stores.record_of(home, task, user) as record:
        return [*_clashes(record, job), *_left(record, job)] if record else []


def undelivered(home: Home, task: int, user: str, job: str) -> str:
    """Why its results could not be put in place, if that is so."""
    with stores.record_of(home, task, user) as record:
        return dict(record.notes("undelivered")).get(job, "") if record else ""


def _clashes(record: Record, job: str) -> Iterator[Notice]:
    start, clashes = record.rules().start, record.clashes()
    for why, words in _TAKEN.items():
        if names := [name for name in clashes if name.why is why and job in ("", name.job)]:
            first, real_start = names[0], os.path.realpath(start)
            wanted, path = _shown(first.wanted, start), _shown(first.path, real_start)
            text = f"{wanted} of {first.job} is in {path}, since {words}"
            if len(names) > 1:
                folder = _shown(record.chosen_folder(), start)
                text += f"; likewise {units.count(len(names) - 1, 'more file')} under {folder}/"
            yield Notice("name-taken", len({name.job for name in names}), text, "Nothing is lost.")


def _left(record: Record, job: str) -> Iterator[Notice]:
    is_run = record.rules().kind is Kind.RUN
    folders = (
        "Have the job copy what you need."
        if is_run
        else "To get a folder, name it in transfer_output_files."
    )
    for kind, words, step in (
        (
            "left",
            "links to folders stayed on the node" if is_run else "subfolders stayed on the node",
            folders,
        ),
        (
            "dead_link",
            "links that lead to nothing were left out",
            "Have the job write the file itself.",
        ),
    ):
        if notes := [(owner, name) for owner, name in record.notes(kind) if job in ("", owner)]:
            names = list(dict.fromkeys(name + ("/" if kind == "left" else "") for _, name in notes))
            listed = ", ".join(names[:NAMED]) + (
                f" and {len(names) - NAMED:,} more" if names[NAMED:] else ""
            )
            yield Notice(
                "left-behind",
                len({owner for owner, _ in notes}),
                f"{words}: {_printable(listed)}",
                step,
            )


def _shown(path: str, start: str) -> str:
    return _printable(os.path.normpath(path).removeprefix(f"{start}/"))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
