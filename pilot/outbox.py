"""Gathering what a job has made and printed, so that HTCondor sends it back under fixed names.

The job's hook sends a plan with its inputs (see `pool/task_files/hook.py`). The job is not trusted,
and neither is its plan: whatever they name or link to, nothing is sent that the job could not have
read itself.
"""

from __future__ import annotations

import os
import stat

from . import fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

PLAN = "_glidepool_plan"
RESULTS = "_glidepool_results"
# `pool/task_files/receiver.py` says what these three files do.
BELL = "_glidepool_bell"
GATE = "_glidepool_gate"
RECEIPT = "_glidepool_receipt"
# HTCondor must send them in this order.
SENT = (RESULTS, BELL, GATE, RECEIPT)
STREAMS = {"output": 1, "error": 2}
# This folder gets an unreadable file for each output that the job did not make. HTCondor fails to
# send that file, and so holds the job and names the output.
MISSING = "not-made"
# The user is told of this many names that were left on the node, for each kind of reason.
NOTED = 20
_HTCONDORS_OWN = (
    ".job.ad",
    ".machine.ad",
    ".update.ad",
    ".execution_overlay.ad",
    "_condor_stdout",
    "_condor_stderr",
)
_COARSEST_CLOCK = 2 * 10**9  # nanoseconds between two time stamps of a file system


class Outbox:
    """The folder in which one attempt's results and printed streams are gathered.

    While the program runs, it lies beside the job's folder, out of the program's way. It is moved
    inside for HTCondor to send.
    """

    def __init__(self, scratch: str, resolve: Callable[[str], str | None]) -> None:
        """`resolve` gives what a path leads to for the job, or None if the job cannot see that."""
        self._scratch = scratch
        self._resolve = resolve
        self._slot = os.path.dirname(scratch)
        self.results = f"{self._slot}/{RESULTS}"
        self.plan: fields.Fields = {}
        self._notes: fields.Fields = {}
        # This has a stamp for each name that was there before the program first started.
        self._inputs: dict[str, str] = {}

    def open(self) -> bool:
        """Get ready for a start of the job's program. False if its files are left to HTCondor."""
        kept_plan = f"{self._slot}/plan"
        kept_inputs = f"{self._slot}/inputs"
        if os.path.exists(kept_plan):  # The job goes on after a checkpoint, in the same folder.
            self.plan = fields.read(kept_plan)
            os.rename(f"{self._scratch}/{RESULTS}", self.results)
            remove(f"{self.results}/files")
            self._clear_names()
            inputs = fields.read(kept_inputs)
            self._inputs = dict(zip(inputs.get("name", ()), inputs.get("stamp", ())))
        elif os.path.exists(f"{self._scratch}/{PLAN}"):
            os.rename(f"{self._scratch}/{PLAN}", kept_plan)
            self.plan = fields.read(kept_plan)
            if "gather" not in self.plan:
                return False
            self._begin()
            if "checkpoint_status" in self.plan:
                fields.write(
                    kept_inputs, {"name": list(self._inputs), "stamp": list(self._inputs.values())}
                )
        return "gather" in self.plan

    def redirect(self) -> None:
        """Give this process the job's standard output and error."""
        for stream, number in STREAMS.items():
            if name := fields.one(self.plan, stream):
                handle = os.open(self.stream(name), os.O_WRONLY | os.O_APPEND)
                os.dup2(handle, number)
                os.close(handle)

    def stream(self, name: str) -> str:
        """The path of the file that takes the stream "output" or "error"."""
        return f"{self.results}/{'error' if name == 'error' else 'output'}"

    def is_checkpoint(self, status: int) -> bool:
        return fields.one(self.plan, "checkpoint_status") == str(status)

    def close(self, status: int) -> None:
        """Gather the results of a program that has ended with this wait status."""
        self._clear_names()
        os.mkdir(f"{self.results}/files")
        succeeded = fields.one(self.plan, "success_status") == str(status)
        if self.is_checkpoint(status):
            if "checkpoint" in self.plan:
                self._add_named(self.plan["checkpoint"], keep_paths=True, required=False)
            else:
                self._add_changed("", subfolders=True)
        elif succeeded or "only_on_success" not in self.plan:
            how = fields.one(self.plan, "gather")
            if how == "named":
                names = self.plan.get("named", [])
                self._add_named(names, keep_paths="keep_paths" in self.plan, required=succeeded)
            else:
                self._add_changed("", subfolders=how == "all")
        os.rename(self.results, f"{self._scratch}/{RESULTS}")
        ending = "succeeded" if succeeded else "failed"
        fields.write(f"{self._scratch}/{BELL}", self._notes | {"ending": [ending]})
        for name in (GATE, RECEIPT):
            fields.write(f"{self._scratch}/{name}", {})

    def _begin(self) -> None:
        """Set up the outbox and the job's folder for the program's first start on this node."""
        if os.path.isdir(f"{self._scratch}/{RESULTS}"):  # It holds a checkpoint from another node.
            os.rename(f"{self._scratch}/{RESULTS}", self.results)
        self._clear_names()
        os.makedirs(self.results, exist_ok=True)
        for stream in STREAMS:
            if name := fields.one(self.plan, stream):
                os.close(os.open(self.stream(name), os.O_WRONLY | os.O_CREAT, 0o666))
        for name in self.plan.get("folder", ()):
            if _is_below(name):
                os.makedirs(f"{self._scratch}/{name}", exist_ok=True)
        if fields.one(self.plan, "gather") != "named" or "checkpoint_status" in self.plan:
            self._note_inputs()
        self._restore_checkpoint()
        remove(f"{self.results}/{MISSING}")

    def _restore_checkpoint(self) -> None:
        """Move the files that a checkpoint has saved, if there are any, into the job's folder."""
        saved = f"{self.results}/files"
        if os.path.isdir(saved):
            for name, about in list(_walk(saved, "")):
                if stat.S_ISDIR(about.st_mode):
                    os.makedirs(f"{self._scratch}/{name}", exist_ok=True)
                else:
                    os.replace(f"{saved}/{name}", f"{self._scratch}/{name}")
        remove(saved)

    def _note_inputs(self) -> None:
        """Stamp all that is in the job's folder, so that we can tell later what has changed.

        The files' times are set back first, so that even a change within the same second shows.
        """
        for name, about in _walk(self._scratch, ""):
            if stat.S_ISREG(about.st_mode):
                earlier = about.st_mtime_ns - _COARSEST_CLOCK
                os.utime(f"{self._scratch}/{name}", ns=(earlier, earlier))
                about = os.lstat(f"{self._scratch}/{name}")
            self._inputs[name] = _stamp(about)

    def _clear_names(self) -> None:
        """Remove whatever has one of the outbox's own names in the job's folder."""
        for name in SENT:
            remove(f"{self._scratch}/{name}")

    def _add_changed(self, folder: str, subfolders: bool) -> None:
        """Add what is new or changed in `folder`, which is "" or ends with a slash."""
        _allow(f"{self._scratch}/{folder}", 0o700)
        for entry in sorted(os.listdir(f"{self._scratch}/{folder}")):
            name = folder + entry
            path = f"{self._scratch}/{name}"
            if name in _HTCONDORS_OWN or name in self.plan.get("never", ()):
                continue
            about = os.lstat(path)
            if self._inputs.get(name) == _stamp(about) and not stat.S_ISDIR(about.st_mode):
                continue
            if not subfolders and os.path.isdir(path):
                if self._has_changed_files(name):
                    self._note("left", name)
            elif stat.S_ISDIR(about.st_mode) and name in self._inputs:
                self._add_changed(name + "/", subfolders)
            else:
                self._add(path, name, ())

    def _has_changed_files(self, folder: str) -> bool:
        if os.path.islink(f"{self._scratch}/{folder}"):
            return False
        below = _walk(self._scratch, folder + "/")
        return any(
            not stat.S_ISDIR(about.st_mode) and self._inputs.get(name) != _stamp(about)
            for name, about in below
        )

    def _add_named(self, names: list[str], keep_paths: bool, required: bool) -> None:
        """Add the outputs that the job has named. If `required`, one that is absent holds it."""
        for name in names:
            path = os.path.join(self._scratch, name)
            sent_as = _name_in_outbox(name, keep_paths)
            real = self._resolve(path)
            if real and os.path.exists(real) and (not sent_as or _is_below(sent_as)):
                self._add(path, sent_as, (), any_folder=True)
            elif required:
                self._mark_missing(name)

    def _mark_missing(self, name: str) -> None:
        marker = f"{self.results}/{MISSING}/{name.replace('..', '_').strip('/')}"
        if not os.path.lexists(marker):
            os.makedirs(os.path.dirname(marker), exist_ok=True)
            os.close(os.open(marker, os.O_CREAT, 0))

    def _add(self, path: str, name: str, within: tuple[str, ...], any_folder: bool = False) -> None:
        """Add the file or folder at `path` to the outbox, as `name`.

        A link gives what it leads to, with two exceptions. One is a link to a folder of the node's,
        unless `any_folder` allows that. The other is a link back to a folder around it, which would
        never end; `within` has the folders through which we came.
        """
        real = self._resolve(path)
        target = f"{self.results}/files/{name}"
        if not real or not os.path.exists(real):
            self._note("dead_link", name)
        elif os.path.isfile(real):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            remove(target)
            self._add_file(real, target, name)
        elif os.path.isdir(real):
            is_own = real.startswith(self._slot + "/") or any_folder or not os.path.islink(path)
            leads_back = any(
                f"{above}/".startswith(f"{real}/") for above in (*within, os.path.dirname(path))
            )
            if not is_own or (leads_back and os.path.islink(path)):
                self._note("left", name)
                return
            if real.startswith(self._slot + "/"):
                _allow(real, 0o700)
            os.makedirs(target, exist_ok=True)
            for entry in sorted(os.listdir(real)):
                self._add(f"{real}/{entry}", os.path.join(name, entry), (*within, real))

    def _add_file(self, real: str, target: str, name: str) -> None:
        """Link a file into the outbox, so that nothing has to be copied."""
        if real.startswith(self._slot + "/"):
            _allow(real, 0o400)
            try:
                os.link(real, target)
            except OSError:  # Some file systems have no hard links.
                os.symlink(real, target)
        elif os.access(real, os.R_OK):
            os.symlink(real, target)
        else:
            self._note("dead_link", name)

    def _note(self, kind: str, name: str) -> None:
        """Remember a name that is not sent, so that the user can be told."""
        names = self._notes.setdefault(kind, [])
        if len(names) < NOTED:
            names.append(name)


def _name_in_outbox(name: str, keep_paths: bool) -> str:
    """What a named output is sent as. That is "" for a folder of which only the contents go."""
    if name.endswith("/") and not keep_paths:
        return ""
    if keep_paths and _is_below(name):
        return os.path.normpath(name)
    return os.path.basename(name.rstrip("/"))


def remove(path: str) -> None:
    """Remove a file or a tree if it is there, even one that a job has made read-only."""
    if os.path.isdir(path) and not os.path.islink(path):
        _allow(path, 0o700)
        for entry in os.listdir(path):
            remove(f"{path}/{entry}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _walk(top: str, folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """All below `top`/`folder`, each folder before its contents. No link is followed."""
    _allow(f"{top}/{folder}", 0o500)
    for entry in os.listdir(f"{top}/{folder}"):
        about = os.lstat(f"{top}/{folder}{entry}")
        yield folder + entry, about
        if stat.S_ISDIR(about.st_mode):
            yield from _walk(top, f"{folder}{entry}/")


def _allow(path: str, rights: int) -> None:
    """Give ourselves these rights on `path`, if we own it."""
    mode = os.stat(path).st_mode
    if mode & rights != rights:
        try:
            os.chmod(path, mode | rights)
        except OSError:
            return


def _stamp(about: os.stat_result) -> str:
    return f"{about.st_ino} {about.st_size} {about.st_mtime_ns}"


def _is_below(name: str) -> bool:
    """Whether a name stays inside the folder to which it is relative."""
    return not name.startswith("/") and ".." not in name.split("/")
