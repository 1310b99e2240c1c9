"""Sizes and durations as people write and read them."""

import re
from collections.abc import Sequence

_MEGABYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d{1,12}(?:\.\d+)?"


def megabytes(text: object) -> int:
    return round(size_in_bytes(text) / 2**20)


def size_in_bytes(text: object) -> int:
    """Read "2 GB". As in HTCondor, a gigabyte is 1024 megabytes."""
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?|b)", str(text).strip().lower())
    if not found:
        raise ValueError(f'{text!r} is not a size with a unit, such as "2 GB" or "500 MB"')
    return round(float(found[1]) * (_MEGABYTES[found[2]] * 2**20 if found[2] else 1))


def seconds(text: object) -> float:
    """Read "12 h", "1 h 30 min" or "12:00:00"."""
    words = str(text).strip().lower()
    if clock := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", words):
        return sum(
            int(n or 0) * unit for n, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, words)
    if not re.fullmatch(f"(?:{part})+", words) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'{text!r} is not a time with a unit, such as "12 h", "30 min" or "45 s"')
    total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if total > 3650 * 86400:
        raise ValueError(f"{text!r} is more than ten years")
    return total


def size(megabytes: float) -> str:
    for unit, step in (("TB", 1024**2), ("GB", 1024)):
        if megabytes >= step:
            return f"{round(megabytes / step, 2):g} {unit}"
    if megabytes < 1:
        return (
            f"{megabytes * 1024:.0f} KB" if megabytes >= 1 / 1024 else f"{megabytes * 2**20:.0f} B"
        )
    return f"{megabytes:.0f} MB"


def duration(seconds: float) -> str:
    for unit, step in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * step or seconds == step:
            return f"{round(seconds / step, 2 if unit == 'h' else 1):g} {unit}"
    return f"{seconds:.0f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[object], most: int = 5) -> str:
    """Such as "a, b, c and 4 more"."""
    named = ", ".join(map(str, names[:most]))
    return f"{named} and {len(names) - most:,} more" if names[most:] else named
