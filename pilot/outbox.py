"""Gathering what a job has made and printed, so that HTCondor sends it to the access point under fixed names.

The job's hook sends a plan with its inputs (see `pool/task_files/hook.py`). The job is not trusted, and neither is
its plan: whatever they name or link to, nothing is sent that the job could not have read itself.
"""

from __future__ import annotations

import os
import stat

from . import fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

PLAN, RESULTS = "_glidepool_plan", "_glidepool_results"
BELL, GATE, RECEIPT = "_glidepool_bell", "_glidepool_gate", "_glidepool_receipt"
SENT = (
    RESULTS,
    BELL,
    GATE,
    RECEIPT,
)  # in this order; `pool/task_files/receiver.py` says what the last three do
STREAMS = {"output": 1, "error": 2}
MISSING = "not-made"  # a folder of unreadable files, by which HTCondor holds a job that lacks an output, and names it
NOTED = 20  # names that were left on the node, of each kind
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
    def __init__(self, scratch: str, resolve: Callable[[str], str | None]) -> None:
        """`resolve` gives what a path leads to for the job, or None if the job cannot see that."""
        self._scratch, self._resolve = scratch, resolve
        self._slot = os.path.dirname(scratch)
        self.results = f"{self._slot}/{RESULTS}"
        self.plan: fields.Fields = {}
        self._notes: fields.Fields = {}
        self._inputs: dict[str, str] = {}

    def open(self) -> bool:
        """Before each start of the job's program. False if the job's files are left to HTCondor."""
        kept_plan, kept_inputs = f"{self._slot}/plan", f"{self._slot}/inputs"
        if os.path.exists(kept_plan):  # it goes on after a checkpoint, in the same folder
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
        return f"{self.results}/{'error' if name == 'error' else 'output'}"

    def is_checkpoint(self, status: int) -> bool:
        return fields.one(self.plan, "checkpoint_status") == str(status)

    def close(self, status: int) -> None:
        """After the program has ended with that wait status."""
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
                self._add_named(
                    self.plan.get("named", []), "keep_paths" in self.plan, required=succeeded
                )
            else:
                self._add_changed("", subfolders=how == "all")
        os.rename(self.results, f"{self._scratch}/{RESULTS}")
        fields.write(
            f"{self._scratch}/{BELL}",
            self._notes | {"ending": ["succeeded" if succeeded else "failed"]},
        )
        for name in (GATE, RECEIPT):
            fields.write(f"{self._scratch}/{name}", {})

    def _begin(self) -> None:
        if os.path.isdir(f"{self._scratch}/{RESULTS}"):  # a checkpoint from another node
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
        saved = f"{self.results}/files"
        for name, about in list(_walk(saved, "")) if os.path.isdir(saved) else ():
            if stat.S_ISDIR(about.st_mode):
                os.makedirs(f"{self._scratch}/{name}", exist_ok=True)
            else:
                os.replace(f"{saved}/{name}", f"{self._scratch}/{name}")
        remove(saved)
        remove(f"{self.results}/{MISSING}")

    def _note_inputs(self) -> None:
        """Their time stamps are set back, so that even a change within the same second shows."""
        for name, about in _walk(self._scratch, ""):
            if stat.S_ISREG(about.st_mode):
                earlier = about.st_mtime_ns - _COARSEST_CLOCK
                os.utime(f"{self._scratch}/{name}", ns=(earlier, earlier))
                about = os.lstat(f"{self._scratch}/{name}")
            self._inputs[name] = _stamp(about)

    def _clear_names(self) -> None:
        for name in SENT:
            remove(f"{self._scratch}/{name}")

    def _add_changed(self, folder: str, subfolders: bool) -> None:
        _allow(f"{self._scratch}/{folder}", 0o700)
        for entry in sorted(os.listdir(f"{self._scratch}/{folder}")):
            name, path = folder + entry, f"{self._scratch}/{folder}{entry}"
            if name in _HTCONDORS_OWN or name in self.plan.get("never", ()):
                continue
            about = os.lstat(path)
            if self._inputs.get(name) == _stamp(about) and not stat.S_ISDIR(about.st_mode):
                continue
            if not subfolders and os.path.isdir(path):
                if self._has_news(name):
                    self._note("left", name)
            elif stat.S_ISDIR(about.st_mode) and name in self._inputs:
                self._add_changed(name + "/", subfolders)
            else:
                self._add(path, name, ())

    def _has_news(self, folder: str) -> bool:
        if os.path.islink(f"{self._scratch}/{folder}"):
            return False
        below = _walk(self._scratch, folder + "/")
        return any(
            not stat.S_ISDIR(about.st_mode) and self._inputs.get(name) != _stamp(about)
            for name, about in below
        )

    def _add_named(self, names: list[str], keep_paths: bool, required: bool) -> None:
        for name in names:
            path = os.path.join(self._scratch, name)
            if name.endswith("/") and not keep_paths:
                there = ""
            else:
                there = (
                    os.path.normpath(name)
                    if keep_paths and _is_below(name)
                    else os.path.basename(name.rstrip("/"))
                )
            real = self._resolve(path)
            if real and os.path.exists(real) and (not there or _is_below(there)):
                self._add(path, there, (), any_folder=True)
            elif required:
                lack = f"{self.results}/{MISSING}/{name.replace('..', '_').strip('/')}"
                if not os.path.lexists(lack):
                    os.makedirs(os.path.dirname(lack), exist_ok=True)
                    os.close(os.open(lack, os.O_CREAT, 0))

    def _add(self, path: str, name: str, within: tuple[str, ...], any_folder: bool = False) -> None:
        """A link gives what it leads to, unless that is a folder of the node's, or one that the link is `within`."""
        real, target = self._resolve(path), f"{self.results}/files/{name}"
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
        if real.startswith(self._slot + "/"):
            _allow(real, 0o400)
            try:
                os.link(real, target)
            except OSError:  # some file systems have no hard links
                os.symlink(real, target)
        elif os.access(real, os.R_OK):
            os.symlink(real, target)
        else:
            self._note("dead_link", name)

    def _note(self, kind: str, name: str) -> None:
        if len(self._notes.setdefault(kind, [])) < NOTED:
            self._notes[kind].append(name)


def remove(path: str) -> None:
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
    """Give ourselves these rights, if it is ours."""
    mode = os.stat(path).st_mode
    if mode & rights != rights:
        try:
            os.chmod(path, mode | rights)
        except OSError:
            return


def _stamp(about: os.stat_result) -> str:
    return f"{about.st_ino} {about.st_size} {about.st_mtime_ns}"


def _is_below(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/")
