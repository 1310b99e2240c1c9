"""The rules for where a result goes when its name is taken. They serve the pool's machine, and a remote user's too."""

import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from glidepool.pool.task_files.record import INPUT, Clash, Kind, Name, Record
from glidepool.pool.task_files.store import stamp

MOST_SPARES = 100  # folders that are tried for one job: J, J-2 and so on


class Result(NamedTuple):
    made: str
    """Its name in the job's inbox."""
    wanted: str
    """The path for which it is bound."""
    spare: str
    """Its name under the job's own folder, should it not get that."""
    may_replace: bool
    """Whether a file of the user's gives way to it."""
    spoils_input: bool = False
    """Whether its job has failed, and read the file that it would replace."""


class Placer:
    """Gives one attempt's results their names. Use it in a transaction, and move the files after that."""

    def __init__(self, record: Record, job: str, run: int) -> None:
        self._record, self._job, self._run = record, job, run
        self._rules = record.rules()

    def folder_of(self, job: str) -> str:
        """A DAG's jobs are each in a cluster of its own, and so need their whole ids."""
        name = job if self._rules.kind is Kind.DAG else job.partition(".")[2]
        return f"{self._record.folder()}/{name}"

    def clear_earlier_attempts(self) -> None:
        """Or the job's folder would mix what a failed attempt left with what this one made."""
        for name in self._record.names_of(self._job):
            is_in_own_folder = self._record.chosen_folder() and name.path.startswith(
                self._real_folder() + "/"
            )
            if name.run != self._run and is_in_own_folder and stamp(name.path) == name.stamp:
                Path(name.path).unlink(missing_ok=True)
                self._record.free(name.path)

    def name(self, result: Result) -> Name:
        path = (
            os.path.realpath(result.wanted) if result.may_replace else _real_parent(result.wanted)
        )
        clash = self._take(path, result)
        if clash:
            name = Name(
                self._spare(self._job, result),
                self._job,
                self._run,
                result.made,
                result.wanted,
                clash,
            )
        else:
            name = Name(path, self._job, self._run, result.made)
        self._record.give(name)
        return name

    def _real_folder(self) -> str:
        return os.path.realpath(self.folder_of(self._job))

    def _take(self, path: str, result: Result) -> Clash | None:
        holder = self._record.holder(path)
        if holder and holder.job == INPUT:
            return Clash.INPUT
        if result.spoils_input:
            return Clash.FAILED
        if holder and holder.job != self._job:
            if not self._is_later_node(holder):
                return Clash.OTHER_JOB
            self._move_aside(holder, result)
        elif (
            holder and holder.run == self._run
        ):  # this delivery is being repeated, or the job made the name twice
            return None if holder.made == result.made else Clash.OTHER_JOB
        elif holder and stamp(path) == holder.stamp:
            return None
        if result.may_replace and os.path.isfile(path):
            return None if os.access(path, os.W_OK, effective_ids=True) else Clash.USERS_FILE
        return None if _reserve(path) else Clash.USERS_FILE

    def _is_later_node(self, holder: Name) -> bool:
        """In a DAG the next node reads that name, and must find what the latest one wrote."""
        return (
            self._rules.kind is Kind.DAG
            and holder.job.partition(".")[0] != self._job.partition(".")[0]
        )

    def _move_aside(self, holder: Name, result: Result) -> None:
        if stamp(holder.path) == holder.stamp:
            aside = self._spare(holder.job, result)
            move(holder.path, aside)
            self._record.give(
                holder._replace(
                    path=aside, wanted=result.wanted, why=Clash.OTHER_JOB, stamp=stamp(aside)
                )
            )
            self._record.move_printed(holder.job, holder.path, aside)

    def _spare(self, job: str, result: Result) -> str:
        for number in range(1, MOST_SPARES):
            folder = self.folder_of(job) + (f"-{number}" if number > 1 else "")
            path = _real_parent(f"{folder}/{result.spare}")
            holder = self._record.holder(path)
            if holder and (holder.job, holder.run, holder.made) == (job, self._run, result.made):
                return path
            if holder and (holder.job, holder.made, holder.stamp) == (
                job,
                result.made,
                stamp(path),
            ):
                return path
            if not holder and _reserve(path):
                return path
        raise PermissionError(errno.EACCES, "cannot write there", self.folder_of(job))


def move(source: str, target: str) -> None:
    """So that the target is the old file or the new one, and never a part."""
    try:
        Path(source).replace(target)
    except OSError as error:
        if error.errno in (
            errno.EACCES,
            errno.EBUSY,
            errno.EPERM,
        ):  # the file can be written, but its folder cannot
            shutil.copyfile(source, target)
        elif error.errno == errno.EXDEV:
            with tempfile.TemporaryDirectory(
                prefix=".glidepool-", dir=Path(target).parent
            ) as drafts:
                Path(shutil.copy(source, drafts)).replace(target)
        else:
            raise
        Path(source).unlink()


def _real_parent(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _reserve(path: str) -> bool:
    """Make it as an empty file, if nothing has that name. No other task can then take it."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True
