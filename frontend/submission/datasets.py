"""The keys with which a submit file names a dataset or a bundle of software, turned into plain submit language."""

import os
import re
import shlex
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from glidepool.data.files import ANYWHERE, File, Replica, measure
from glidepool.data.splitting import SplitBy
from glidepool.factory.protocol import client, dataset_calls
from glidepool.factory.protocol.dataset_calls import TaskPlan
from glidepool.frontend.submission import from_command, shell
from glidepool.frontend.submission.paths import MissingInputs
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import places, units
from glidepool.pool.demand import AFTER_PARTS
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.task_files.store import INBOXES

BUNDLES = Path(".glidepool-software")
_KEYS = "dataset|files_per_job|bytes_per_job|events_per_job|merge|merge_output|software"
_OURS = re.compile(rf"(?im)^[ \t]*({_KEYS})[ \t]*=[ \t]*(.*?)[ \t]*$")
_QUEUE = re.compile(r"(?im)^[ \t]*queue\b(?![ \t]*=).*$")
MERGED = "glidepool-merged"
# A program whose reader has had enough, as head may, ends with 141 and has not failed.
_STOP_AT_FAILURE = 'for s in "${PIPESTATUS[@]}"; do case $s in 0|141) ;; *) exit "$s";; esac; done'
_END = "s=$?; exit $((s == 141 ? 0 : s))"
_DISK = 128  # megabytes for a job beyond its data


def expand(given: Source, home: Home) -> tuple[Source, list[str]]:
    """With any warnings. Files from elsewhere may use these words as macros of their own, and are then left alone."""
    text = "\n".join((given.text, *given.assignments))
    keys = {
        key.lower(): value
        for key, value in _OURS.findall(text)
        if f"$({key.lower()})" not in text.lower()
    }
    if not keys.keys() & {"dataset", "software"}:
        return given, []

    def blanked(text: str) -> str:
        return _OURS.sub(lambda line: "" if line[1].lower() in keys else line[0], text)

    given = replace(
        given,
        text=blanked(given.text),
        assignments=tuple(filter(None, map(blanked, given.assignments))),
    )
    warnings: list[str] = []
    more = _software(Path(keys["software"]), given, home, warnings) if keys.get("software") else []
    if keys.get("dataset"):
        return _over_dataset(given, keys, more, home), warnings
    # Before the first queue statement, and before each later one for which the file names other inputs.
    parts = re.split(f"(?im)({_QUEUE.pattern.removeprefix('(?im)')})", given.text)
    for index in range(0, max(1, len(parts) - 1), 2):
        if not index or _value(parts[index], "transfer_input_files"):
            parts[index] += "\n".join(["", *more, _inputs(given, "$(glidepool_software)"), ""])
    return replace(given, text="".join(parts)), warnings


def for_places(split: TaskPlan, shown: str) -> str:
    """A task whose jobs do nothing but have their pilots copy or verify files."""
    lines = [
        *_part_lines(split),
        "executable = /bin/true",
        "transfer_executable = false",
        "request_disk = 1 MB",
    ]
    lines += [
        f"MY.GlidepoolCommand = {from_command.quoted(shown)}",
        "transfer_input_files = $(glidepool_data)",
    ]
    return "\n".join(
        [
            *lines,
            "queue glidepool_near from (",
            *(places.list_text(part.near) for part in split.parts),
            ")",
        ]
    )


def _over_dataset(given: Source, keys: dict[str, str], more: list[str], home: Home) -> Source:
    statements = _QUEUE.findall(given.text)
    if (
        given.queue
        or len(statements) > 1
        or any(line.split()[1:] not in ([], ["1"]) for line in statements)
    ):
        raise GlidepoolError(
            f"{given.name}: its dataset says what jobs there are, so its one queue statement is bare"
        )
    if bool(keys.get("merge")) != bool(keys.get("merge_output")):
        raise GlidepoolError(
            f"{given.name}: --merge and --output, or merge and merge_output, go together"
        )
    require_unchanged(given.name, keys["dataset"], home)
    output = Path(keys.get("merge_output", ""))
    by, most = _rule(given.name, keys)
    replaces = str(output.resolve()) if output.is_file() else ""
    split = client.ask(
        home, dataset_calls.SplitDataset(keys["dataset"], by, most, given.dry_run, replaces)
    )
    text = "\n".join((*given.assignments, _QUEUE.sub("", given.text)))
    lines = [
        *more,
        *_part_lines(split, text),
        _inputs(given, "$(glidepool_data), $(glidepool_software)" if more else "$(glidepool_data)"),
    ]
    if "$(files)" not in text.lower():
        lines.append(f'arguments = "{_in_new_syntax(_value(text, "arguments"))} $(files)"')
    if not _value(text, "request_disk"):
        lines.append(f"request_disk = {(split.largest >> 20) + _DISK} MB")
    if keys.get("merge"):
        lines += ["output = task-$(Cluster)/$(part).out", "error = task-$(Cluster)/$(part).err"]
    digits = len(str(len(split.parts) - 1))
    rows = [
        from_command.FIELDS.join(
            (
                f"{number:0{digits}}",
                places.list_text(near) or " ",
                " ".join(_argument(f"data/{n}") for n in names),
            )
        )
        for number, (names, near) in enumerate(split.parts)
    ]
    lines += [] if more else [f'MY.GlidepoolWarmKey = "{split.key[:12]}"']
    lines.append('MY.GlidepoolPart = "$(part)"')
    lines += ["queue part, glidepool_near, files from (", *rows, ")"]
    return replace(
        given,
        text="\n".join([text, *lines, *_merge(keys, bool(more), text, len(rows))]),
        assignments=(),
    )


def require_unchanged(name: str, dataset: str, home: Home) -> None:
    """A pilot's cache, or a site's copy, would give a job what the file used to hold."""
    from glidepool.data import changes  # slow to import

    found = changes.find(client.ask(home, dataset_calls.ListSuspects(dataset)), most_changed=1)
    if changed := [change for change in found if change.is_real]:
        how = f"To take in what has changed: glidepool data update {dataset}"
        raise GlidepoolError(
            f"{name}: {changed[0].replica} has changed since it was added to {dataset}. {how}"
        )
    if found:
        with suppress(GlidepoolError):  # only its owner may note that they were merely touched
            client.ask(home, dataset_calls.UpdateFiles(dataset, found[: changes.NOTED_AT_ONCE]))


def _part_lines(split: TaskPlan, text: str = "") -> list[str]:
    payer = [f"accounting_group = {split.vo}"] * bool(
        split.vo and not _value(text, "accounting_group")
    )
    return [
        f"glidepool_data = glidepool://{split.ticket}/$(Process)/data",
        f'MY.GlidepoolData = "{split.ticket}"',
        'MY.GlidepoolNear = "$(glidepool_near)"',
        *payer,
    ]


def _merge(keys: dict[str, str], software: bool, text: str, parts: int) -> list[str]:
    """The task's last job. It gets the parts' outputs, in the order of the parts."""
    if not keys.get("merge"):
        return []
    merge, output = keys["merge"], keys["merge_output"]
    if re.search(r'[";=\\]', output):
        raise GlidepoolError(
            f"the merge's output can have no quote, backslash, ; or = in its name: {output}"
        )
    # Its output gets its name only once it is whole, so a failure leaves the user's file as it was.
    keep = f'mv "$TMPDIR/merged" {MERGED}'
    if shell.is_below(output):  # a merge may write that file itself
        own = shlex.quote(f"./{output}")
        is_written = f'[ -f {own} ] && ! [ "$TMPDIR/began" -nt {own} ]'
        keep = f'if {is_written}; then cat "$TMPDIR/merged"; mv {own} {MERGED}; else {keep}; fi'
    script = (
        f'set -- "$0"/*.out; : > "$TMPDIR/began"; {_strict(merge)} > "$TMPDIR/merged" && {keep}'
    )
    try:
        program = shlex.split(merge)[0]
    except ValueError as error:
        raise GlidepoolError(f"{merge!r} is not a shell command: {error}") from error
    named = shell.named(["sh", "-c", merge]).inputs
    if program.startswith("./") and not Path(program).exists():
        raise MissingInputs("merge", [program])
    words, shown, _, files = from_command.row(["sh", "-c", script], named, merge, find_files=False)
    sent = [files, *["$(glidepool_software)"] * software]
    cleared = ("arguments", "transfer_output_files", "output_destination")
    return [
        *(f"{key} =" for key in cleared if _value(text, key) or key == "arguments"),
        "executable = /usr/bin/env",
        "transfer_executable = false",
        f'MY.Arguments = {words[:-1]} task-$(Cluster)"',
        "MY.Args = undefined",
        f"MY.GlidepoolCommand = {shown}",
        f"transfer_input_files = {', '.join(sent)}",
        "input = /dev/null",
        "preserve_relative_paths = true",
        f"MY.GlidepoolParts = {parts}",
        f'transfer_output_remaps = "{MERGED} = {output}"',
        "output = task-$(Cluster)/merge.log",
        "error = task-$(Cluster)/merge.err",
        f'MY.GlidepoolNear = "{AFTER_PARTS}"',
        "MY.GlidepoolPart = false",
        "queue",
    ]


def _strict(merge: str) -> str:
    """Shell that runs it on the parts' outputs, and fails if any of its commands does."""
    is_compound = re.search(
        r"[|;&<>#`]|\$\(", re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", "", merge)
    )
    if not re.search(r"\$\{?[@*]", merge):
        if is_compound:
            raise GlidepoolError(
                'in a merge of several commands, say where the outputs go, as in: cat "$@" | sort'
            )
        merge += ' "$@"'
    if not is_compound:
        return f"({merge})"
    # In eval, a comment or a last semicolon of the merge's own does no harm.
    for_bash = shlex.quote(
        f"trap {shlex.quote(_STOP_AT_FAILURE)} ERR; eval {shlex.quote(merge)}; {_END}"
    )
    in_bash, in_sh = (
        f"bash -E -o pipefail -c {for_bash}",
        f"sh -e -o pipefail -c {shlex.quote(merge)}",
    )
    return f'if command -v bash > /dev/null; then {in_bash} merge "$@"; else {in_sh} merge "$@"; fi'


def _rule(name: str, keys: dict[str, str]) -> tuple[SplitBy, int]:
    rules: dict[SplitBy, str] = {
        by: keys[f"{by}_per_job"] for by in get_args(SplitBy) if keys.get(f"{by}_per_job")
    }
    if len(rules) > 1:
        raise GlidepoolError(f"{name}: split by one of files, bytes and events")
    by, amount = rules.popitem() if rules else ("files", "1")
    try:
        most = units.size_in_bytes(amount) if by == "bytes" else int(amount)
        if most < 1:
            raise ValueError(f"{amount} is less than 1")
    except ValueError as error:
        raise GlidepoolError(f"{name}: {by}_per_job: {error}") from error
    return by, most


def _software(path: Path, given: Source, home: Home, warnings: list[str]) -> list[str]:
    if not path.exists():
        raise MissingInputs(given.name, [str(path)])
    if not path.is_dir() and not tarfile.is_tarfile(path):
        raise GlidepoolError(
            f"{given.name}: the software {path} is neither a folder nor a tar archive"
        )
    if given.dry_run:
        return ["glidepool_software = glidepool://0/0/software"]
    archive = _pack(path, warnings) if path.is_dir() else path
    with archive.open("rb") as file:
        size, digest = measure(file)
    key = client.ask(home, dataset_calls.BeginDataset(name=None, vo=None))
    bundle = File("the software", size, digest, None, (Replica(ANYWHERE, str(archive.resolve())),))
    client.ask(home, dataset_calls.AddFiles(key, first=0, files=[bundle]))
    ticket = client.ask(home, dataset_calls.FinishBundle(key))
    return [
        f"glidepool_software = glidepool://{ticket}/0/software",
        f'MY.GlidepoolWarmKey = "{digest[:12]}"',
    ]


def _pack(folder: Path, warnings: list[str]) -> Path:
    """As it is now, so that later edits do not change the task. The same content always gives the same archive."""
    top = folder.resolve()

    def add(archive: tarfile.TarFile, path: Path, name: str, within: tuple[Path, ...]) -> None:
        """A link that stays inside the folder stays a link, and one that leaves it is followed."""
        real = Path(os.path.realpath(path))
        member = archive.gettarinfo(real if real.exists() else path, name)
        if not real.exists():
            warnings.append(f"{folder / name} is a link to {path.readlink()}, which is not there")
        elif path.is_symlink() and (real.is_relative_to(top) or real in within):
            member = archive.gettarinfo(path, name)
            if real.is_relative_to(top):
                member.linkname = os.path.relpath(real, (top / name).parent)
        if member and member.isfile():
            with real.open("rb") as file:
                archive.addfile(plain(member), file)
        elif member:
            archive.addfile(plain(member))
            for entry in sorted(real.iterdir()) if member.isdir() else ():
                if entry.name not in (BUNDLES.name, INBOXES):
                    add(archive, entry, f"{name}/{entry.name}", (*within, real))

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime) * member.isfile()
        return member

    BUNDLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUNDLES) as scratch:
        draft = Path(scratch, "bundle")
        with tarfile.open(draft, "w") as archive:
            add(archive, top, ".", ())
        with draft.open("rb") as file:
            return draft.replace(BUNDLES / f"{measure(file)[1][:16]}.tar")


def _inputs(given: Source, ours: str) -> str:
    has_own = _value("\n".join((given.text, *given.assignments)), "transfer_input_files")
    return f"transfer_input_files = {'$(transfer_input_files), ' * bool(has_own)}{ours}"


def _value(text: str, key: str) -> str:
    return str(
        [
            "",
            *re.findall(rf"(?im)^[ \t]*{key}[ \t]*=[ \t]*(.*?)[ \t]*$", text.replace("\\\n", " ")),
        ][-1]
    )


def _in_new_syntax(arguments: str) -> str:
    return (
        arguments[1:-1]
        if arguments.startswith('"')
        else arguments.replace("'", "'" * 4).replace('\\"', '""')
    )


def _argument(name: str) -> str:
    return f"'{name}'" if " " in name else name
