"""The hook that a job's shadow runs before each attempt, as the job's owner.

It reads the job's ad and prints changes to it, which reach the pilot's starter for that attempt.
The shadow has settled its own transfers by then, so the queue names fixed places in the attempt's
folder (see `templates/files.j2`), and the hook fills them. It runs for every job, and so imports
little.
"""

from __future__ import annotations

import os
import sys

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import remaps
from glidepool.pool.task_files.store import BELLS, INBOXES, Store, remove_inbox, stamp

# This file in the attempt's folder holds what the receiver needs to know of the job.
ATTEMPT = "attempt"

# The subcodes with which the hook has a job held.
INPUT_CHANGED = 1
NO_PART = 2
NO_FILES = 3


class Refusal(Exception):
    """The attempt cannot start, and so the job is held with this subcode and reason."""

    def __init__(self, subcode: int, reason: str) -> None:
        super().__init__(subcode, reason)
        self.subcode = subcode
        self.reason = reason


class Ad:
    """A job's attributes, as far as they are plain values."""

    def __init__(self, text: str) -> None:
        self._values: dict[str, str] = {}
        for line in text.split("\n"):
            name, _, value = line.partition(" = ")
            self._values[name.lower()] = value

    def has(self, name: str) -> bool:
        return self._values.get(name.lower(), "undefined") != "undefined"

    def text(self, name: str) -> str:
        value = self._values.get(name.lower(), "")
        return value[1:-1].replace('\\"', '"') if value.startswith('"') else ""

    def items(self, name: str) -> list[str]:
        return [item.strip() for item in self.text(name).split(",") if item.strip()]

    def number(self, name: str) -> int:
        value = self._values.get(name.lower(), "")
        return int(value) if value.isdecimal() else 0

    def flag(self, name: str, default: bool = False) -> bool:
        return {"true": True, "false": False}.get(self._values.get(name.lower(), ""), default)


class Preparation:
    """The preparation of one attempt: its folder, the plan for its node, and changes to its ad."""

    def __init__(self, tasks: str, ad: Ad) -> None:
        self._tasks = tasks
        self._ad = ad
        self._store = _store_of(ad, tasks)
        self._job = f"{ad.number('ClusterId')}.{ad.number('ProcId')}"
        self._folder = f"{self._store.running}/{self._job}"
        self._inputs = f"{self._folder}/inputs"
        self._start = ad.text("Iwd")
        self._edition = ad.number("GlidepoolInputs")
        self._plan: fields.Fields = {
            "variable": self._store.environment(ad.number("ClusterId"), ad.number("ProcId"))
        }
        # These are the user's own paths of the files that the job reads.
        self._read: list[str] = []
        self.changes: dict[str, str | int] = {}

    def prepare(self) -> None:
        """Make the attempt's folder anew, and fill in `changes`."""
        ad = self._ad
        stdin = ad.text("GlidepoolIn")
        if self._is_in_place():
            if stdin:
                self.changes["In"] = stdin
            return
        if os.path.exists(f"{self._folder}/{ATTEMPT}"):
            earlier_attempt = fields.read(f"{self._folder}/{ATTEMPT}")
            remove_inbox(fields.one(earlier_attempt, "inbox"))
        outbox.remove(self._folder)
        os.makedirs(self._inputs)
        for item in ad.items("GlidepoolInputList"):
            if not remaps.is_url(item) and item != "/dev/null":
                self._add_input(item, name_on_node(item, ad.flag("PreserveRelativePaths")))
        if stdin:
            self._add_input(stdin, os.path.basename(stdin))
            self.changes["In"] = os.path.basename(stdin)
        if ad.flag("GlidepoolSendsProgram"):
            self._add_input(ad.text("Cmd"), os.path.basename(ad.text("Cmd")))
            self.changes["TransferExecutable"] = True
        if ad.number("GlidepoolParts"):
            self._add_parts()
        # With an output destination, HTCondor sends everything to a server and nothing to us.
        if not ad.text("OutputDestination"):
            self._prepare_outputs()
        fields.write(f"{self._inputs}/{outbox.PLAN}", self._plan)

    def _is_in_place(self) -> bool:
        """Whether the job runs in the folder from which it was submitted, so no files travel."""
        ad = self._ad
        transfer = ad.text("ShouldTransferFiles")
        is_shared = ad.text("MachineAttrFileSystemDomain0") == ad.text("FileSystemDomain")
        return transfer == "NO" or (transfer == "IF_NEEDED" and is_shared)

    def _add_input(self, item: str, name: str) -> None:
        """Send the store's copy of an input as `name`.

        An input that has no copy, as in a DAG, is read as it is now.
        """
        path = os.path.join(self._start, item)
        copy = self._store.copies(self._edition) + os.path.normpath(path)
        os.makedirs(os.path.dirname(f"{self._inputs}/{name}"), exist_ok=True)
        self._link(copy if os.path.lexists(copy) else path, f"{self._inputs}/{name}", ())

    def _link(self, source: str, link: str, above: tuple[str, ...]) -> None:
        """Make `link` lead to the file `source`, or be a tree of such links if that is a folder.

        `above` has the folders through which we came, so that a link back to one adds nothing.
        """
        copies = self._store.copies(self._edition)
        original = source.removeprefix(copies)
        shown = original.removeprefix(self._start + "/")
        # A link among the copies stands for an input that was too large to copy.
        if source != original and os.path.islink(source):
            stamped = fields.read(self._store.stamps(self._edition) + original)
            if stamp(source) != fields.one(stamped, "stamp"):
                reason = f"its input {shown} has changed since the task was submitted"
                raise Refusal(INPUT_CHANGED, reason)
        if os.path.isdir(source):
            os.makedirs(link, exist_ok=True)
            real = os.path.realpath(source)
            if real in above:
                return
            for name in os.listdir(source):
                if name != INBOXES:
                    self._link(os.path.join(source, name), f"{link}/{name}", (*above, real))
        elif not os.path.exists(source):
            raise Refusal(NO_FILES, f"cannot find its input {shown}")
        elif not os.path.lexists(link):
            os.symlink(source, link)
            self._read.append(original)
        elif not _is_same_input(source, link, copies):
            name = link.removeprefix(self._inputs + "/")
            raise Refusal(NO_FILES, f"two of its inputs are named {name}")

    def _add_parts(self) -> None:
        """Give a merge job a folder with each part's output, under names that sort in order."""
        from glidepool.pool.task_files.record import Record

        cluster = self._ad.number("ClusterId")
        count = self._ad.number("GlidepoolParts")
        digits = len(str(count - 1))
        folder = f"{self._inputs}/task-{cluster}"
        os.mkdir(folder)
        with Record(self._store) as record:
            outputs = record.outputs()
        for part in range(count):
            path = outputs.get(f"{cluster}.{part}", "")
            if not os.path.isfile(path):
                reason = f"nothing is merged: the output of {cluster}.{part} is gone from {path}"
                raise Refusal(NO_PART, reason)
            os.symlink(path, f"{folder}/{part:0{digits}}.out")

    def _prepare_outputs(self) -> None:
        """Have HTCondor bring back only the outbox, into an inbox that the receiver empties."""
        ad = self._ad
        rules = remaps.parse(ad.text("TransferOutputRemaps"))
        bell = self._store.new_bell(self._job, ad.number("NumShadowStarts"))
        attempt = {
            "bell": [bell],
            "start": [self._start],
            "into": [ad.text("GlidepoolInto")],
            "remaps": [ad.text("TransferOutputRemaps")],
            "read": self._read,
        }
        for stream, attribute in (("output", "Out"), ("error", "Err")):
            if self._is_stream_delivered(attribute, rules):
                path = ad.text(attribute)
                is_joined = stream == "error" and attempt.get("output") == [path]
                attempt[stream] = [path]
                self._plan[stream] = ["output" if is_joined else stream]
                self.changes[attribute] = "/dev/null"
        self._plan |= {"bell": [bell], **self._what_comes_back(), **self._endings()}

        inbox = self._make_inbox()
        attempt["inbox"] = [inbox]
        fields.write(f"{self._folder}/{ATTEMPT}", attempt)
        os.symlink(inbox, f"{self._folder}/{outbox.RESULTS}")
        os.close(os.open(f"{self._tasks}/{BELLS}/{bell}", os.O_CREAT | os.O_EXCL, 0o600))
        os.symlink(f"{self._tasks}/{BELLS}/{bell}", f"{self._folder}/{outbox.BELL}")
        os.mkfifo(f"{self._folder}/{outbox.GATE}", 0o600)
        self.changes |= {
            "TransferOutput": ",".join(outbox.SENT),
            "FailureFiles": ",".join(outbox.SENT),
            "TransferOutputRemaps": remaps.unparse(self._for_servers(rules)),
        }
        if "checkpoint_status" in self._plan:
            self.changes["TransferCheckpoint"] = outbox.RESULTS

    def _is_stream_delivered(self, attribute: str, rules: dict[str, str]) -> bool:
        """Whether the stream "Out" or "Err" comes to a file on this machine when the job ends."""
        ad = self._ad
        if not ad.flag(f"Transfer{attribute}", True) or ad.flag(f"Stream{attribute}"):
            return False
        path = ad.text(attribute)
        return path not in ("", "/dev/null") and not remaps.is_url(remaps.apply(rules, path))

    def _what_comes_back(self) -> fields.Fields:
        """The part of the plan that says which files are results."""
        ad = self._ad
        if ad.has("TransferOutput"):
            gather = "named"
        elif ad.flag("GlidepoolSubfolders"):
            gather = "all"
        else:
            gather = "top"
        never_sent = []
        if ad.flag("GlidepoolSendsProgram"):
            never_sent.append(ad.text("Cmd"))
        never_sent.append(ad.text("x509userproxy"))
        plan = {
            "gather": [gather],
            "named": ad.items("TransferOutput"),
            "never": [os.path.basename(path) for path in never_sent if path],
            "folder": ad.items("GlidepoolFolders"),
        }
        if ad.flag("PreserveRelativePaths"):
            plan["keep_paths"] = ["yes"]
        return plan

    def _endings(self) -> fields.Fields:
        """The part of the plan that says which wait statuses mean success and a checkpoint."""
        ad = self._ad
        # A wait status has the exit code in its second byte, or a signal in its first.
        plan = {"success_status": [str(ad.number("JobSuccessExitCode") << 8)]}
        if ad.has("JobSuccessExitCode"):
            plan["only_on_success"] = ["yes"]
        if ad.flag("WantFTOnCheckpoint"):
            if ad.flag("SuccessCheckpointExitBySignal"):
                status = ad.number("SuccessCheckpointExitSignal")
            else:
                status = ad.number("SuccessCheckpointExitCode") << 8
            plan["checkpoint_status"] = [str(status)]
            plan["checkpoint"] = ad.items("TransferCheckpoint")
        return plan

    def _for_servers(self, rules: dict[str, str]) -> dict[str, str]:
        """The remaps that lead to URLs.

        The pilot uploads those files itself, so each is also given under its name in the outbox.
        """
        urls = {}
        for name in rules:
            target = remaps.apply(rules, name)
            if remaps.is_url(target):
                urls[name] = target
        for name, url in list(urls.items()):
            is_flattened = name in self._plan["named"] and "keep_paths" not in self._plan
            in_outbox = os.path.basename(name) if is_flattened else name
            urls[f"{outbox.RESULTS}/files/{in_outbox}"] = url
        return urls

    def _make_inbox(self) -> str:
        """Make the folder in which the results arrive, and return its path.

        If possible it lies in the folder for which they are bound. They then get that folder's
        group, and need no copying.
        """
        inbox = f"{self._start}/{INBOXES}/{self._job}-{os.path.basename(self._store.path)[:8]}"
        for _ in range(5):
            try:
                os.makedirs(inbox, 0o700, exist_ok=True)
            except (FileNotFoundError, FileExistsError):
                # The last job to deliver has just removed the folder of inboxes.
                continue
            except OSError:
                break
            return inbox
        os.mkdir(f"{self._folder}/inbox")
        return f"{self._folder}/inbox"


def _store_of(ad: Ad, tasks: str) -> Store:
    """The store that the job names, which must be at USER/TOKEN in the folder `tasks`."""
    # A user can write this attribute, and the path goes into lists that the pilot acts on.
    parts = ad.text("GlidepoolFiles").removeprefix(f"{tasks}/").split("/")
    path = "/".join((tasks, *parts))
    if len(parts) != 2 or not all(map(str.isalnum, parts)) or not os.path.isdir(path):
        raise Refusal(NO_FILES, "the pool no longer has this task's files; submit it again")
    return Store(path)


def name_on_node(item: str, keeps_paths: bool) -> str:
    """The name that HTCondor gives an input or a named output on the node.

    That is "" for a folder of which only the contents travel.
    """
    is_below = not item.startswith("/") and ".." not in item.split("/")
    if keeps_paths and is_below and not remaps.is_url(item):
        return os.path.normpath(item)
    return os.path.basename(item)


def _is_same_input(source: str, link: str, copies: str) -> bool:
    """Whether `link` leads to `source`, or to another copy of the same file of the user's."""
    if os.path.samefile(source, link):
        return True
    linked = os.readlink(link)
    original = os.path.realpath(source.removeprefix(copies))
    return original == os.path.realpath(linked.removeprefix(copies))


def main(tasks: str) -> None:
    """Read a job's ad from standard input, and print the changes, or why the job is held."""
    try:
        attempt = Preparation(tasks, Ad(os.fsdecode(sys.stdin.buffer.read())))
        attempt.prepare()
        changes = attempt.changes
    except Refusal as refusal:
        changes = _hold(refusal.subcode, refusal.reason)
    except OSError as error:
        changes = _hold(NO_FILES, f"cannot prepare its files: {error}")
    lines = (f"{name} = {_literal(value)}\n" for name, value in changes.items())
    sys.stdout.buffer.write(os.fsencode("".join(lines)))
    sys.stdout.flush()
    os._exit(0)


def _hold(subcode: int, reason: str) -> dict[str, str | int]:
    return {"HookStatusCode": subcode, "HookStatusMessage": reason}


def _literal(value: str | int) -> str:
    """The value as ClassAd text, on one line."""
    if not isinstance(value, str):
        return str(value)
    escaped = value.replace("\n", " ").replace('"', '\\"')
    return f'"{escaped}"'
