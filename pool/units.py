"""Sizes and durations as people write and read them."""

import re
from collections.abc import Sequence

_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_NUMBER = r"\d{1,12}(?:\.\d+)?"


def megabytes(text: object) -> int:
    """Read a size such as "2 GB", in whole megabytes."""
    return round(size_in_bytes(text) / 2**20)


def size_in_bytes(text: object) -> int:
    """Read "2 GB". As in HTCondor, a gigabyte is 1024 megabytes."""
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?|b)", str(text).strip().lower())
    if not found:
        raise ValueError(f'{text!r} is not a size with a unit, such as "2 GB" or "500 MB"')
    number, prefix = found.groups()
    unit = _BYTES[prefix] if prefix else 1
    return round(float(number) * unit)


def seconds(text: object) -> float:
    """Read "12 h", "1 h 30 min" or "12:00:00"."""
    words = str(text).strip().lower()
    if clock := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", words):
        days, hours, minutes, rest = map(int, clock.groups(default="0"))
        return days * 86400 + hours * 3600 + minutes * 60 + rest
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, words)
    if not re.fullmatch(f"(?:{part})+", words) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'{text!r} is not a time with a unit, such as "12 h", "30 min" or "45 s"')
    total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if total > 3650 * 86400:
        raise ValueError(f"{text!r} is more than ten years")
    return total


def size(megabytes: float) -> str:
    """Write a size, such as "1.5 GB"."""
    for unit, step in (("TB", 1024**2), ("GB", 1024)):
        if megabytes >= step:
            return f"{round(megabytes / step, 2):g} {unit}"
    if megabytes < 1 / 1024:
        return f"{megabytes * 2**20:.0f} B"
    if megabytes < 1:
        return f"{megabytes * 1024:.0f} KB"
    return f"{megabytes:.0f} MB"


def duration(seconds: float) -> str:
    """Write a duration in the largest unit of which it has exactly one, or at least two."""
    for unit, step, decimals in (("d", 86400, 1), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= 2 * step or seconds == step:
            return f"{round(seconds / step, decimals):g} {unit}"
    return f"{seconds:.0f} s"


def count(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 job" or "2,000 jobs"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def listed(names: Sequence[object], most: int = 5) -> str:
    """Write a list of names, such as "a, b, c and 4 more"."""
    named = ", ".join(map(str, names[:most]))
    if len(names) > most:
        return f"{named} and {len(names) - most:,} more"
    return named
