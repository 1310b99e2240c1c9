"""The submit language for a task that has one job for each part of a dataset."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from glidepool.data.splitting import SplitBy
from glidepool.factory.protocol import client, dataset_calls
from glidepool.factory.protocol.dataset_calls import TaskPlan
from glidepool.frontend.submission import (
    from_command,
    merging,
    queue_statements,
    software,
    submit_text,
)
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import places, units
from glidepool.pool.errors import GlidepoolError, NotQueued
from glidepool.pool.home import Home

_DATA = "$(glidepool_data)"  # the input by which a job asks its pilot for its part
_SPARE_DISK = 128  # megabytes for a job beyond its data


def over_dataset(
    given: Source, keys: Mapping[str, str], software_lines: Sequence[str], home: Home
) -> Source:
    """Have the factory split the dataset, and queue its parts in place of the file's one job."""
    _require_one_bare_statement(given)
    merge = keys.get("merge", "")
    merge_output = keys.get("merge_output", "")
    if bool(merge) != bool(merge_output):
        raise NotQueued(given.name, "--merge and --output, or merge and merge_output, go together")
    require_unchanged(given.name, keys["dataset"], home)
    by, most = _splitting_rule(given.name, keys)
    replaces = str(Path(merge_output).resolve()) if Path(merge_output).is_file() else ""
    split = dataset_calls.SplitDataset(keys["dataset"], by, most, given.dry_run, replaces)
    plan = client.ask(home, split)

    text = "\n".join((*given.assignments, queue_statements.without_statements(given.text)))
    our_inputs = f"{_DATA}, {software.INPUT}" if software_lines else _DATA
    lines = [text, *software_lines, *_plan_lines(plan, text)]
    lines.append(submit_text.adding_inputs(given, our_inputs))
    if "$(files)" not in text.lower():
        arguments = _in_new_syntax(submit_text.last_value(text, "arguments"))
        lines.append(f'arguments = "{arguments} $(files)"')
    if not submit_text.last_value(text, "request_disk"):
        lines.append(f"request_disk = {(plan.largest >> 20) + _SPARE_DISK} MB")
    if merge:
        lines += merging.PART_STREAMS
    if not software_lines:  # Those have set this key to the software's digest.
        lines.append(f'MY.GlidepoolWarmKey = "{plan.key[:12]}"')
    lines.append('MY.GlidepoolPart = "$(part)"')
    lines += ["queue part, glidepool_near, files from (", *_rows(plan), ")"]
    if merge:
        lines += merging.job_lines(
            merge, merge_output, text, len(plan.parts), has_software=bool(software_lines)
        )
    return replace(given, text="\n".join(lines), assignments=())


def for_places(plan: TaskPlan, shown: str) -> str:
    """A task whose jobs do nothing but have their pilots copy or verify files."""
    lines = [
        *_plan_lines(plan, text=""),
        "executable = /bin/true",
        "transfer_executable = false",
        "request_disk = 1 MB",
        f"MY.GlidepoolCommand = {from_command.quoted(shown)}",
        f"transfer_input_files = {_DATA}",
        "queue glidepool_near from (",
        *(places.list_text(part.near) for part in plan.parts),
        ")",
    ]
    return "\n".join(lines)


def require_unchanged(name: str, dataset: str, home: Home) -> None:
    """Refuse a dataset whose files have changed since they were added.

    A pilot's cache, or a site's copy, would give a job what the file used to hold.
    """
    from glidepool.data import changes  # slow to import

    found = changes.find(client.ask(home, dataset_calls.ListSuspects(dataset)), most_changed=1)
    if changed := [change for change in found if change.is_real]:
        how = f"To take in what has changed: glidepool data update {dataset}"
        raise NotQueued(
            name, f"{changed[0].replica} has changed since it was added to {dataset}. {how}"
        )
    if found:
        # These files were merely touched. Only the dataset's owner may note that.
        with suppress(GlidepoolError):
            client.ask(home, dataset_calls.UpdateFiles(dataset, found[: changes.NOTED_AT_ONCE]))


def _require_one_bare_statement(given: Source) -> None:
    statements = queue_statements.statements(given.text)
    if given.queue or len(statements) > 1 or not all(map(queue_statements.is_bare, statements)):
        raise NotQueued(
            given.name, "its dataset says what jobs there are, so its one queue statement is bare"
        )


def _splitting_rule(name: str, keys: Mapping[str, str]) -> tuple[SplitBy, int]:
    """What a part is measured in, and the most of that for one part."""
    rules: dict[SplitBy, str] = {
        by: keys[f"{by}_per_job"] for by in get_args(SplitBy) if keys.get(f"{by}_per_job")
    }
    if len(rules) > 1:
        raise NotQueued(name, "split by one of files, bytes and events")
    if not rules:
        return "files", 1
    by, amount = rules.popitem()
    try:
        most = units.size_in_bytes(amount) if by == "bytes" else int(amount)
        if most < 1:
            raise ValueError(f"{amount} is less than 1")
    except ValueError as error:
        raise NotQueued(name, f"{by}_per_job: {error}") from error
    return by, most


def _plan_lines(plan: TaskPlan, text: str) -> list[str]:
    """Tie each job to its part. The plan's VO pays, unless the user's `text` names another."""
    lines = [
        f"glidepool_data = glidepool://{plan.ticket}/$(Process)/data",
        f'MY.GlidepoolData = "{plan.ticket}"',
        'MY.GlidepoolNear = "$(glidepool_near)"',
    ]
    if plan.vo and not submit_text.last_value(text, "accounting_group"):
        lines.append(f"accounting_group = {plan.vo}")
    return lines


def _rows(plan: TaskPlan) -> list[str]:
    """Each part's number, places and files. Numbers are padded, so outputs sort in order."""
    digits = len(str(len(plan.parts) - 1))
    rows = []
    for number, part in enumerate(plan.parts):
        near = places.list_text(part.near) or " "
        files = " ".join(_argument(f"data/{name}") for name in part.names)
        rows.append(from_command.FIELDS.join((f"{number:0{digits}}", near, files)))
    return rows


def _in_new_syntax(arguments: str) -> str:
    """The value of `arguments` in HTCondor's newer syntax, without the quotes that mark that."""
    if arguments.startswith('"'):
        return arguments[1:-1]
    return arguments.replace("'", "''''").replace('\\"', '""')


def _argument(name: str) -> str:
    return f"'{name}'" if " " in name else name
