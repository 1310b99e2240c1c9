"""What a job's shadow runs before each attempt, as the job's owner: it reads the job's ad, and prints changes to it.

The changes reach the pilot's starter, for that attempt. The shadow has settled its own transfers by then, so the
queue names fixed places in the attempt's folder (see `templates/files.j2`), and this fills them. It runs for every
job, and so imports little.
"""

from __future__ import annotations

import os
import sys

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import remaps
from glidepool.pool.task_files.store import BELLS, INBOXES, Store, remove_inbox, stamp

ATTEMPT = "attempt"  # a file in the attempt's folder: what the receiver needs to know of the job
INPUT_CHANGED, NO_PART, NO_FILES = 1, 2, 3  # subcodes of the hold


class Refusal(Exception):
    """The job is held, with this subcode and these words."""


class Ad:
    """A job's attributes, as far as they are plain values."""

    def __init__(self, text: str) -> None:
        self._values = {
            name.lower(): value
            for name, _, value in (line.partition(" = ") for line in text.split("\n"))
        }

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


class Attempt:
    def __init__(self, tasks: str, ad: Ad) -> None:
        # A user can write this attribute, and the path goes into lists that the pilot acts on.
        parts = ad.text("GlidepoolFiles").removeprefix(f"{tasks}/").split("/")
        if (
            len(parts) != 2
            or not all(map(str.isalnum, parts))
            or not os.path.isdir("/".join((tasks, *parts)))
        ):
            raise Refusal(NO_FILES, "the pool no longer has this task's files; submit it again")
        self._tasks, self._ad, self._store = tasks, ad, Store("/".join((tasks, *parts)))
        self._job = f"{ad.number('ClusterId')}.{ad.number('ProcId')}"
        self._folder = f"{self._store.running}/{self._job}"
        self._inputs = f"{self._folder}/inputs"
        self._start = ad.text("Iwd")
        self._edition = ad.number("GlidepoolInputs")
        self._plan: fields.Fields = {
            "variable": self._store.environment(ad.number("ClusterId"), ad.number("ProcId"))
        }
        self._read: list[str] = []
        self.changes: dict[str, str | int] = {}

    def prepare(self) -> None:
        ad, stdin = self._ad, self._ad.text("GlidepoolIn")
        if self._is_in_place():
            self.changes |= {"In": stdin} if stdin else {}
            return
        if os.path.exists(f"{self._folder}/{ATTEMPT}"):
            remove_inbox(fields.one(fields.read(f"{self._folder}/{ATTEMPT}"), "inbox"))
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
        if not ad.text("OutputDestination"):  # with which all goes to a server
            self._outputs()
        fields.write(f"{self._inputs}/{outbox.PLAN}", self._plan)

    def _is_in_place(self) -> bool:
        transfer = self._ad.text("ShouldTransferFiles")
        is_shared = self._ad.text("MachineAttrFileSystemDomain0") == self._ad.text(
            "FileSystemDomain"
        )
        return transfer == "NO" or (transfer == "IF_NEEDED" and is_shared)

    def _add_input(self, item: str, name: str) -> None:
        """One that has no copy, as in a DAG, is read as it is now."""
        path = os.path.join(self._start, item)
        copy = self._store.copies(self._edition) + os.path.normpath(path)
        os.makedirs(os.path.dirname(f"{self._inputs}/{name}"), exist_ok=True)
        self._link(copy if os.path.lexists(copy) else path, f"{self._inputs}/{name}", ())

    def _link(self, source: str, link: str, above: tuple[str, ...]) -> None:
        copies = self._store.copies(self._edition)
        original = source.removeprefix(copies)
        shown = original.removeprefix(self._start + "/")
        if source != original and os.path.islink(source):
            stamped = fields.read(self._store.stamps(self._edition) + original)
            if stamp(source) != fields.one(stamped, "stamp"):
                raise Refusal(
                    INPUT_CHANGED, f"its input {shown} has changed since the task was submitted"
                )
        if os.path.isdir(source):
            os.makedirs(link, exist_ok=True)
            real = os.path.realpath(source)
            for name in os.listdir(source) if real not in above else ():
                if name != INBOXES:
                    self._link(os.path.join(source, name), f"{link}/{name}", (*above, real))
        elif not os.path.exists(source):
            raise Refusal(NO_FILES, f"cannot find its input {shown}")
        elif not os.path.lexists(link):
            os.symlink(source, link)
            self._read.append(original)
        elif not os.path.samefile(source, link) and not _are_copies_of_one(
            source, os.readlink(link), copies
        ):
            raise Refusal(
                NO_FILES, f"two of its inputs are named {link.removeprefix(self._inputs + '/')}"
            )

    def _add_parts(self) -> None:
        """For a merge: a folder with each part's output, in their order."""
        from glidepool.pool.task_files.record import Record

        cluster, count = self._ad.number("ClusterId"), self._ad.number("GlidepoolParts")
        folder = f"{self._inputs}/task-{cluster}"
        os.mkdir(folder)
        with Record(self._store) as record:
            outputs = record.outputs()
        for part in range(count):
            path = outputs.get(f"{cluster}.{part}", "")
            if not os.path.isfile(path):
                raise Refusal(
                    NO_PART,
                    f"nothing is merged: the output of {cluster}.{part} is gone from {path}",
                )
            os.symlink(path, f"{folder}/{part:0{len(str(count - 1))}}.out")

    def _outputs(self) -> None:
        ad, rules = self._ad, remaps.parse(self._ad.text("TransferOutputRemaps"))
        bell = self._store.new_bell(self._job, ad.number("NumShadowStarts"))
        attempt = {"bell": [bell], "start": [self._start], "into": [ad.text("GlidepoolInto")]}
        attempt |= {"remaps": [ad.text("TransferOutputRemaps")], "read": self._read}
        for stream, name in (("output", "Out"), ("error", "Err")):
            path = ad.text(name)
            is_sent = ad.flag(f"Transfer{name}", True) and not ad.flag(f"Stream{name}")
            if (
                is_sent
                and path not in ("", "/dev/null")
                and not remaps.is_url(remaps.apply(rules, path))
            ):
                is_joined = stream == "error" and attempt.get("output") == [path]
                attempt[stream] = [path]
                self._plan[stream] = ["output" if is_joined else stream]
                self.changes[name] = "/dev/null"
        self._plan |= {"bell": [bell], **self._what_comes_back(), **self._endings()}

        attempt["inbox"] = [self._make_inbox()]
        fields.write(f"{self._folder}/{ATTEMPT}", attempt)
        os.symlink(attempt["inbox"][0], f"{self._folder}/{outbox.RESULTS}")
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

    def _what_comes_back(self) -> fields.Fields:
        ad = self._ad
        is_named = ad.has("TransferOutput")
        program = [ad.text("Cmd")] if ad.flag("GlidepoolSendsProgram") else []
        plan = {
            "gather": ["named" if is_named else "all" if ad.flag("GlidepoolSubfolders") else "top"],
            "named": ad.items("TransferOutput"),
            "never": [
                os.path.basename(path) for path in (*program, ad.text("x509userproxy")) if path
            ],
            "folder": ad.items("GlidepoolFolders"),
        }
        return plan | ({"keep_paths": ["yes"]} if ad.flag("PreserveRelativePaths") else {})

    def _endings(self) -> fields.Fields:
        """The wait statuses that mean success and a checkpoint."""
        ad = self._ad
        plan = {"success_status": [str(ad.number("JobSuccessExitCode") << 8)]}
        if ad.has("JobSuccessExitCode"):
            plan["only_on_success"] = ["yes"]
        if ad.flag("WantFTOnCheckpoint"):
            by_signal = ad.flag("SuccessCheckpointExitBySignal")
            status = (
                ad.number("SuccessCheckpointExitSignal")
                if by_signal
                else ad.number("SuccessCheckpointExitCode") << 8
            )
            plan |= {
                "checkpoint_status": [str(status)],
                "checkpoint": ad.items("TransferCheckpoint"),
            }
        return plan

    def _for_servers(self, rules: dict[str, str]) -> dict[str, str]:
        """The pilot uploads these itself, so they are given under the names that they have in its outbox."""
        urls = {
            name: target for name in rules if remaps.is_url(target := remaps.apply(rules, name))
        }
        for name, url in list(urls.items()):
            is_flattened = name in self._plan["named"] and "keep_paths" not in self._plan
            urls[f"{outbox.RESULTS}/files/{os.path.basename(name) if is_flattened else name}"] = url
        return urls

    def _make_inbox(self) -> str:
        """Where the results are bound, if that can be: they then get that folder's group, and need no copying."""
        inbox = f"{self._start}/{INBOXES}/{self._job}-{os.path.basename(self._store.path)[:8]}"
        for _ in range(5):
            try:
                os.makedirs(inbox, 0o700, exist_ok=True)
            except (
                FileNotFoundError,
                FileExistsError,
            ):  # the last job to deliver has just removed the folder
                continue
            except OSError:
                break
            return inbox
        os.mkdir(f"{self._folder}/inbox")
        return f"{self._folder}/inbox"


def name_on_node(item: str, keeps_paths: bool) -> str:
    """Of an input or a named output, as HTCondor has it. Nothing for a folder of which only the contents travel."""
    if (
        keeps_paths
        and not item.startswith("/")
        and not remaps.is_url(item)
        and ".." not in item.split("/")
    ):
        return os.path.normpath(item)
    return item.rpartition("/")[2]


def _are_copies_of_one(first: str, second: str, copies: str) -> bool:
    return os.path.realpath(first.removeprefix(copies)) == os.path.realpath(
        second.removeprefix(copies)
    )


def main(tasks: str) -> None:
    try:
        attempt = Attempt(tasks, Ad(os.fsdecode(sys.stdin.buffer.read())))
        attempt.prepare()
        changes = attempt.changes
    except Refusal as refusal:
        changes = {"HookStatusCode": refusal.args[0], "HookStatusMessage": refusal.args[1]}
    except OSError as error:
        changes = {
            "HookStatusCode": NO_FILES,
            "HookStatusMessage": f"cannot prepare its files: {error}",
        }
    lines = (f"{name} = {_literal(value)}\n" for name, value in changes.items())
    sys.stdout.buffer.write(os.fsencode("".join(lines)))
    sys.stdout.flush()
    os._exit(0)


def _literal(value: str | int) -> str:
    return (
        '"' + value.replace("\n", " ").replace('"', '\\"') + '"'
        if isinstance(value, str)
        else str(value)
    )
