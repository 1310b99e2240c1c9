"""Reading shell commands just enough to know the files that they name, and to give them an item as text."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from glidepool.pool.errors import GlidepoolError

PLACE = "{}"
ITEM = "glidepool_item"
_SHELLS = re.compile(r"(ba|da|z|k|t?c)?sh")
_PATH = re.compile(r"[\w./+@%~-]+")
_TOKENS = re.compile(r"""\{\}|\\.|\$\(\(|\$\(|\)\)|[()"'`]|.""", re.DOTALL)


class Named(NamedTuple):
    """What a command names under the current folder."""

    inputs: list[str]
    """Files and folders that are there."""
    folders: list[str]
    """Folders in which it names a file that is yet to be made."""


def named(words: Sequence[str]) -> Named:
    """A word may be a path, or hold some: as a script for sh -c does, or --config=run.cfg."""
    inputs, folders = [], []
    has_shell = any(_SHELLS.fullmatch(PurePath(word).name) for word in words)
    for number, word in enumerate(words):
        for path, is_written in _paths_in(word, has_shell):
            is_program = (
                not number and "/" not in path
            )  # "make" does not mean a folder of that name
            if not is_below(path):
                continue
            if not is_written and (
                os.path.isfile(path) or (os.path.isdir(path) and not is_program)
            ):
                inputs.append(os.path.normpath(path))
            elif (parent := os.path.dirname(path)) and is_below(parent) and os.path.isdir(parent):  # noqa: PTH112, PTH120
                folders.append(os.path.normpath(parent))
    return Named(list(dict.fromkeys(inputs)), list(dict.fromkeys(folders)))


def is_below(path: str) -> bool:
    """Paths that start at the root, or above the current folder, are the node's. Nor is the folder itself sent."""
    parts = set(path.split("/")) - {"", "."}
    return bool(parts) and not path.startswith("/") and ".." not in parts and "\0" not in path


def _paths_in(word: str, has_shell: bool) -> Iterator[tuple[str, bool]]:
    """Each with whether the shell would only write it."""
    yield word, False
    if _PATH.fullmatch(word) or os.path.lexists(word.replace("\0", "")):
        return
    option, _, value = word.partition("=")
    if _PATH.fullmatch(option) and os.path.lexists(value.replace("\0", "")):
        yield value, False
        return
    lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = word.split()
    for before, token in zip(["", *tokens], tokens, strict=False):
        is_written = before in (">", ">|", "&>")
        for path in (token, token.partition("=")[2]):
            if os.path.lexists(path) or is_written:
                yield path, is_written
                break
        else:
            pattern = re.sub(r"\$\{?\w+\}?", "*", token.rpartition("=")[2])
            if has_shell and set(token) & set("*?[") and is_below(pattern) and pattern.strip("*"):
                yield from ((path, False) for path in sorted(glob.glob(pattern)))  # noqa: PTH207
            else:
                yield from ((path, False) for path in _PATH.findall(token))


def with_script_name(words: list[str]) -> list[str]:
    """A shell takes the word after its script for $0. One that reads only "$@" or $1 would pass over that item."""
    if len(words) < 4 or not _SHELLS.fullmatch(PurePath(words[-4]).name) or words[-1] != PLACE:
        return words
    expanded = re.sub(
        r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")""",
        lambda part: re.sub(r"\\.", "", part[1] or ""),
        words[-2],
    )
    is_lost = re.search(r"\$\{?[1@*]", expanded) and not re.search(r"\$\{?0", expanded)
    return [*words[:-1], "sh", PLACE] if is_lost and re.fullmatch(r"-[a-z]*c", words[-3]) else words


def with_item(script: str, items: Sequence[object] | None) -> str:
    """The script with its first argument, as text, wherever {} stands. With no `items`, its arguments are files."""
    text, open_parts = "", [""]
    for token in _TOKENS.findall(script):
        inside = open_parts[-1]
        if token == PLACE:
            token = _reference(inside, items)
        elif inside == "'":
            if token.endswith("'"):
                open_parts.pop()
        elif token == inside and token in '"`':
            open_parts.pop()
        elif token in ('"', "`", "$(", "$((") or (inside != '"' and token in ("'", "(")):
            open_parts.append("$((" + token if inside.startswith("$((") and token == "(" else token)
        elif token in (")", "))") and inside not in ('"', ""):
            closed = 1 if token == ")" or inside == "$((" else 2
            del open_parts[max(1, len(open_parts) - closed) :]
        text += token
    return f'{ITEM}="$*"; {text}' if ITEM in text else text


def _reference(inside: str, items: Sequence[object] | None) -> str:
    if inside.startswith("$(("):
        if not items or not all(
            re.fullmatch(r"-?(0|[1-9]\d*)", str(item), re.ASCII) for item in items
        ):
            raise GlidepoolError(
                "inside $(( )), {} can stand only for whole numbers with no leading zero"
            )
        return f"${ITEM}"
    if items is None:
        return {"'": "'\"$@\"'", '"': "$@"}.get(inside, '"$@"')
    return {"'": f"'\"${ITEM}\"'", '"': f"${{{ITEM}}}"}.get(inside, f'"${ITEM}"')
