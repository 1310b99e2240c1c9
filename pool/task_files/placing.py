"""The rules for where a result goes when its name is taken.

They serve the pool's machine, and a remote user's too.
"""

import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from glidepool.pool.task_files.record import INPUT, Clash, Name, Record, TaskKind
from glidepool.pool.task_files.store import stamp

MOST_SPARES = 100  # folders that are tried for one job: J, J-2 and so on


class MadeFile(NamedTuple):
    """A file that a job has made, before it is given a path."""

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
    """Gives one attempt's results their paths.

    Use it in a transaction of the record, and move the files after that.
    """

    def __init__(self, record: Record, job: str, run: int) -> None:
        self._record = record
        self._job = job
        self._run = run
        self._rules = record.rules()

    def folder_of(self, job: str) -> str:
        """A job's own folder, which lies in its task's and is named by its number."""
        _, _, number = job.partition(".")
        # Each of a DAG's jobs is in a cluster of its own, and so needs its whole id.
        name = job if self._rules.kind is TaskKind.DAG else number
        return f"{self._record.folder()}/{name}"

    def clear_earlier_attempts(self) -> None:
        """Remove what earlier attempts left in the job's own folder, unless it has been changed.

        The folder would otherwise mix what a failed attempt left with what this one made.
        """
        for name in self._record.names_of(self._job):
            is_in_own_folder = self._is_in_own_folder(name.path)
            if name.run != self._run and is_in_own_folder and stamp(name.path) == name.stamp:
                Path(name.path).unlink(missing_ok=True)
                self._record.free(name.path)

    def name(self, result: MadeFile) -> Name:
        """Give a result the path for which it is bound, or else one in the job's own folder."""
        # Only a result that may replace the user's file is written through a link of that name.
        wanted = result.wanted
        path = os.path.realpath(wanted) if result.may_replace else _real_parent(wanted)
        if clash := self._take(path, result):
            spare = self._spare(self._job, result)
            name = Name(spare, self._job, self._run, result.made, wanted, clash)
        else:
            name = Name(path, self._job, self._run, result.made)
        self._record.give(name)
        return name

    def _is_in_own_folder(self, path: str) -> bool:
        if not self._record.chosen_folder():  # Asking for the job's folder would make the task's.
            return False
        return path.startswith(os.path.realpath(self.folder_of(self._job)) + "/")

    def _take(self, path: str, result: MadeFile) -> Clash | None:
        """Claim `path` for a result. Returns why it cannot have that, or None if it now has."""
        holder = self._record.holder(path)
        if holder and holder.job == INPUT:
            return Clash.INPUT
        if result.spoils_input:
            return Clash.FAILED
        if holder and holder.job != self._job:
            if not self._is_later_node(holder):
                return Clash.OTHER_JOB
            self._move_aside(holder, result)
        elif holder and holder.run == self._run:
            # Either this delivery is being repeated, or two of the job's files want one path.
            return None if holder.made == result.made else Clash.OTHER_JOB
        elif holder and stamp(path) == holder.stamp:
            # An earlier attempt of this job made the file, and nobody has changed it since.
            return None
        if result.may_replace and os.path.isfile(path):
            return None if os.access(path, os.W_OK, effective_ids=True) else Clash.USERS_FILE
        return None if _reserve(path) else Clash.USERS_FILE

    def _is_later_node(self, holder: Name) -> bool:
        """Whether this job is a later node of a DAG than the holder, and so takes over its path.

        The DAG's next node reads that path, and must find what the latest one wrote.
        """
        holders_cluster, _, _ = holder.job.partition(".")
        own_cluster, _, _ = self._job.partition(".")
        return self._rules.kind is TaskKind.DAG and holders_cluster != own_cluster

    def _move_aside(self, holder: Name, result: MadeFile) -> None:
        """Move an earlier node's file into that job's own folder, unless it has been changed."""
        if stamp(holder.path) != holder.stamp:
            return
        aside = self._spare(holder.job, result)
        move(holder.path, aside)
        moved = holder._replace(
            path=aside, wanted=result.wanted, why=Clash.OTHER_JOB, stamp=stamp(aside)
        )
        self._record.give(moved)
        self._record.move_printed(holder.job, holder.path, aside)

    def _spare(self, job: str, result: MadeFile) -> str:
        """Claim a path for a result in the job's own folder J, or else in J-2, J-3 and so on."""
        for number in range(1, MOST_SPARES):
            folder = self.folder_of(job)
            if number > 1:
                folder += f"-{number}"
            path = _real_parent(f"{folder}/{result.spare}")
            holder = self._record.holder(path)
            if not holder:
                if _reserve(path):
                    return path
            elif holder.job == job and holder.made == result.made:
                is_repeated_delivery = holder.run == self._run
                # An earlier attempt's file gives way only if nobody has changed it.
                if is_repeated_delivery or holder.stamp == stamp(path):
                    return path
        raise PermissionError(errno.EACCES, "cannot write there", self.folder_of(job))


def move(source: str, target: str) -> None:
    """Move a file, if possible so that the target is the old file or the new one, never a part."""
    try:
        Path(source).replace(target)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EBUSY, errno.EPERM):
            # The file may be writable even though its folder is not.
            shutil.copyfile(source, target)
        elif error.errno == errno.EXDEV:
            folder = Path(target).parent
            with tempfile.TemporaryDirectory(prefix=".glidepool-", dir=folder) as drafts:
                Path(shutil.copy(source, drafts)).replace(target)
        else:
            raise
        Path(source).unlink()


def _real_parent(path: str) -> str:
    """The path with links resolved in all but its last part."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _reserve(path: str) -> bool:
    """Make an empty file at `path` if nothing is there, so that no other task can take it."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True
