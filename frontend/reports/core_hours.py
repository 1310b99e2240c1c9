"""Core-hours over a period, and periods as people name them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.factory.protocol.calls import CoreHoursRow  # slow to import

USES = {
    "useful": "useful",
    "failed": "failed jobs",
    "lost": "lost at a pilot's end",
    "startup": "start-up",
    "idle": "idle",
    "checks": "failed checks",
}
"""What an allocated core-hour can go to, each with its name for people."""
AMOUNTS = ("allocated", *USES)
_DAYS_AGO = {"today": 0, "yesterday": 1}


@dataclass(frozen=True)
class Report:
    """What became of the core-hours of a period."""

    since: datetime
    until: datetime
    rows: list["CoreHoursRow"]
    """Each has the keys that the report is by, and the AMOUNTS in core-hours."""
    total: dict[str, float]


def totals(rows: Sequence["CoreHoursRow"]) -> dict[str, float]:
    return {name: round(sum(amount(row, name) for row in rows), 6) for name in AMOUNTS}


def amount(row: Mapping[str, object], name: str) -> float:
    """One of a row's AMOUNTS."""
    hours = row[name]
    assert isinstance(hours, float | int)
    return hours


def moment(text: str) -> datetime:
    """Read a month, date or time, in UTC unless it says otherwise; or a time ago."""
    word = text.strip().lower()
    if word in _DAYS_AGO:
        midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight - timedelta(days=_DAYS_AGO[word])
    if re.fullmatch(r"\d+ *m", word):
        raise ValueError(f"{text!r} could be minutes or months: write 30min, or 30d")
    with suppress(ValueError):
        return datetime.now(UTC) - timedelta(seconds=units.seconds(text))
    iso_text = text.strip()
    if re.fullmatch(r"\d{4}-\d\d", iso_text):
        iso_text += "-01"  # A month stands for its first day.
    try:
        found = datetime.fromisoformat(iso_text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time such as 2027-03, 2027-03-01, 2027-03-01T08:00 or 7d"
        ) from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)
