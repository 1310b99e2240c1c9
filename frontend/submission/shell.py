"""Reading shell commands just enough to find the files they name, and to give them an item."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from glidepool.pool.errors import GlidepoolError

PLACE = "{}"
ITEM = "glidepool_item"
_SHELLS = re.compile(r"(ba|da|z|k|t?c)?sh")
_PATH = re.compile(r"[\w./+@%~-]+")
_TOKENS = re.compile(r"""\{\}|\\.|\$\(\(|\$\(|\)\)|[()"'`]|.""", re.DOTALL)
_ARITHMETIC = "$(("
_OVERWRITING = (">", ">|", "&>")


class Named(NamedTuple):
    """What a command names under the current folder."""

    inputs: list[str]
    """Files and folders that are there."""
    folders: list[str]
    """Folders in which it names a file that is yet to be made."""


class _Mention(NamedTuple):
    """A piece of a command that may be a path."""

    path: str
    is_written: bool = False
    """Whether the shell would only write it."""


def named(words: Sequence[str]) -> Named:
    """The files and folders that a command names.

    A word may be a path, or hold some: as a script for sh -c does, or --config=run.cfg.
    """
    inputs = []
    folders = []
    has_shell = any(map(_is_shell, words))
    for number, word in enumerate(words):
        for path, is_written in _mentions(word, has_shell):
            if not is_below(path):
                continue
            # The program "make" does not mean a folder of that name.
            is_program = number == 0 and "/" not in path
            is_there = os.path.isfile(path) or (os.path.isdir(path) and not is_program)  # noqa: PTH112, PTH113
            if is_there and not is_written:
                inputs.append(os.path.normpath(path))
                continue
            parent = os.path.dirname(path)  # noqa: PTH120
            if is_below(parent) and os.path.isdir(parent):  # noqa: PTH112
                folders.append(os.path.normpath(parent))
    return Named(list(dict.fromkeys(inputs)), list(dict.fromkeys(folders)))


def is_below(path: str) -> bool:
    """Whether a path lies under the current folder, and so can be sent.

    Paths that start at the root, or above that folder, are the node's. Nor is the folder sent.
    """
    parts = set(path.split("/")) - {"", "."}
    return bool(parts) and not path.startswith("/") and ".." not in parts and "\0" not in path


def _is_shell(word: str) -> bool:
    return bool(_SHELLS.fullmatch(PurePath(word).name))


def _mentions(word: str, has_shell: bool) -> Iterator[_Mention]:
    """Try the word as a path, then as option=path, and then as a piece of shell."""
    yield _Mention(word)
    if _PATH.fullmatch(word) or os.path.lexists(word.replace("\0", "")):
        return
    option, _, value = word.partition("=")
    if _PATH.fullmatch(option) and os.path.lexists(value.replace("\0", "")):
        yield _Mention(value)
        return
    for previous, token in pairwise(["", *_shell_tokens(word)]):
        _, _, value = token.partition("=")
        if previous in _OVERWRITING:
            yield _Mention(token, is_written=True)
        elif os.path.lexists(token):
            yield _Mention(token)
        elif os.path.lexists(value):
            yield _Mention(value)
        else:
            yield from map(_Mention, _paths_within(token, has_shell))


def _shell_tokens(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # A quote is left open.
        return script.split()


def _paths_within(token: str, has_shell: bool) -> list[str]:
    """What a shell would expand the token to; or else the pieces of it that look like paths."""
    _, _, value = token.rpartition("=")
    pattern = re.sub(r"\$\{?\w+\}?", "*", value)  # A variable could hold anything.
    has_wildcard = bool(set(token) & set("*?["))
    if has_shell and has_wildcard and is_below(pattern) and pattern.strip("*"):
        return sorted(glob.glob(pattern))  # noqa: PTH207
    return _PATH.findall(token)


def with_script_name(words: list[str]) -> list[str]:
    """Put a name between a shell's script and its item, if the script needs one.

    A shell takes the word after its script for $0. A script that reads only "$@" or $1 would pass
    over that item.
    """
    if len(words) < 4:
        return words
    program, option, script, last = words[-4:]
    if not _is_shell(program) or last != PLACE or not re.fullmatch(r"-[a-z]*c", option):
        return words
    # The shell expands nothing that is escaped or in single quotes, so those parts are dropped.
    expanded = re.sub(
        r"""\\.|'[^']*'|(?P<double_quoted>"(?:\\.|[^"\\])*")""",
        lambda part: re.sub(r"\\.", "", part["double_quoted"] or ""),
        script,
    )
    if re.search(r"\$\{?[1@*]", expanded) and not re.search(r"\$\{?0", expanded):
        return [*words[:-1], "sh", PLACE]
    return words


def with_item(script: str, items: Sequence[object] | None) -> str:
    """The script with its first argument, as text, wherever {} stands.

    With no `items`, its arguments are files, and each of them stays a word of its own.
    """
    text = ""
    nesting = [""]
    for token in _TOKENS.findall(script):
        if token == PLACE:
            text += _reference(nesting[-1], items)
        else:
            _follow_nesting(nesting, token)
            text += token
    return f'{ITEM}="$*"; {text}' if ITEM in text else text


def _follow_nesting(nesting: list[str], token: str) -> None:
    """Update the stack of the quotes and brackets that are open. Its bottom, "", is the script."""
    inside = nesting[-1]
    if inside == "'":
        # A backslash escapes nothing here, so the token \' closes the quotes too.
        if token.endswith("'"):
            nesting.pop()
    elif token == inside and token in ('"', "`"):
        nesting.pop()
    elif token == "(" and inside.startswith(_ARITHMETIC):
        nesting.append(_ARITHMETIC + token)  # What is in these brackets is arithmetic still.
    elif token in ('"', "`", "$(", _ARITHMETIC) or (token in ("'", "(") and inside != '"'):
        nesting.append(token)
    elif token in (")", "))") and inside not in ('"', ""):
        # Two brackets close either one $(( or two other things.
        closed = 1 if token == ")" or inside == _ARITHMETIC else 2
        del nesting[max(1, len(nesting) - closed) :]


def _reference(inside: str, items: Sequence[object] | None) -> str:
    """The shell that stands for the item, or for the files, inside this quote or bracket."""
    if inside.startswith(_ARITHMETIC):
        # The shell would evaluate any other item as an expression, or as an octal number.
        if not items or not all(map(_is_whole_number, items)):
            raise GlidepoolError(
                "inside $(( )), {} can stand only for whole numbers with no leading zero"
            )
        return f"${ITEM}"
    if inside == '"':
        return "$@" if items is None else f"${{{ITEM}}}"
    reference = '"$@"' if items is None else f'"${ITEM}"'
    if inside == "'":
        return f"'{reference}'"  # This closes the single quotes, and opens them again.
    return reference


def _is_whole_number(item: object) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9]\d*)", str(item), re.ASCII))
