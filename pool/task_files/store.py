"""The private folder that the pool keeps for each task.

The hook imports this module for every job, so it imports little.
"""

from __future__ import annotations

import os

from glidepool.pilot import fields

STAND_IN_TASK = 987654321  # what $(Cluster) is in a dry run
BELLS = "bells"  # a folder beside the users', with a file for each attempt that is under way
INBOXES = ".glidepool"  # a folder near the results' places, while jobs run
PRIVATE_POOL = "own"  # the one user's folder; in a shared pool each is named by its user id


class Store:
    """The paths within one task's private folder, and what the hook reads there."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.record = f"{path}/record.db"
        self.inputs = f"{path}/inputs"
        self.environments = f"{path}/environments"
        self.running = f"{path}/running"

    def copies(self, edition: int) -> str:
        """The folder with each input under its absolute path: a copy, or a link if it is large.

        A retry makes a new edition.
        """
        return f"{self.inputs}/{edition}/files"

    def stamps(self, edition: int) -> str:
        """The folder with the stamp of each large input, under the same path as in `copies`."""
        return f"{self.inputs}/{edition}/stamps"

    def environment(self, cluster: int, number: int) -> list[str]:
        """One job's variables, if they are kept here and not in the queue.

        The index has 16 bytes for each job: where its variables start in the data, and their size.
        """
        if not os.path.exists(self.environments):
            return []
        with (
            open(f"{self.environments}/index", "rb") as index,
            open(f"{self.environments}/data", "rb") as data,
        ):
            index.seek(16 * number)
            start = int.from_bytes(index.read(8))
            length = int.from_bytes(index.read(8))
            data.seek(start)
            variables = fields.load(data.read(length)).get("variable", [])
        return [variable.replace(str(STAND_IN_TASK), str(cluster)) for variable in variables]

    def new_bell(self, job: str, run: int) -> str:
        """A name for an attempt's bell, which nobody can guess.

        Only the attempt's pilot is told it, and so only that one can say what the attempt printed.
        """
        *_, user, token = self.path.split("/")
        return ".".join((user, token, job, str(run), os.urandom(12).hex()))


def read_bell_name(tasks: str, bell: str) -> tuple[Store, str, int]:
    """The store, job and run of the attempt for which `Store.new_bell` made this name."""
    user, token, cluster, number, run, _ = bell.split(".")
    return Store(f"{tasks}/{user}/{token}"), f"{int(cluster)}.{int(number)}", int(run)


def ring(tasks: str | os.PathLike[str], bell: str, printed: dict[str, str]) -> None:
    """Pass on what an attempt printed before it was stopped, unless it has been dealt with."""
    try:
        handle = os.open(f"{tasks}/{BELLS}/{bell}", os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return
    with open(handle, "wb") as file:
        about = os.fstat(handle)
        if not about.st_size and about.st_nlink == 1:
            said = {name: [text] for name, text in printed.items()}
            said["ending"] = ["stopped"]
            file.write(fields.dump(said))


def stamp(path: str | os.PathLike[str]) -> str:
    """A text that changes when the file is changed or replaced, or "" if it is not there."""
    try:
        about = os.stat(path)
    except OSError:
        return ""
    return f"{about.st_ino} {about.st_size} {about.st_mtime_ns}"


def remove_inbox(inbox: str) -> None:
    """Remove an inbox, and the folder of inboxes if it was the last one there."""
    from glidepool.pilot.outbox import remove

    remove(inbox)
    if os.path.basename(os.path.dirname(inbox)) == INBOXES:
        try:
            os.rmdir(os.path.dirname(inbox))
        except OSError:  # Another job's inbox is still there.
            return
