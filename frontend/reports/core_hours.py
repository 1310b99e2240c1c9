"""Core-hours over a period, and periods as people name them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from glidepool.factory.protocol.calls import CoreHoursRow
from glidepool.pool import units

USES = {
    "useful": "useful",
    "failed": "failed jobs",
    "lost": "lost at a pilot's end",
    "startup": "start-up",
    "idle": "idle",
    "checks": "failed checks",
}
AMOUNTS = ("allocated", *USES)
_DAYS_AGO = {"today": 0, "yesterday": 1}


@dataclass(frozen=True)
class Report:
    since: datetime
    until: datetime
    rows: list[CoreHoursRow]
    """The keys that it is by, and in core-hours `allocated` and its parts, which are the keys of USES."""
    total: dict[str, float]


def totals(rows: Sequence[CoreHoursRow]) -> dict[str, float]:
    return {name: round(sum(amount(row, name) for row in rows), 6) for name in AMOUNTS}


def amount(row: Mapping[str, object], name: str) -> float:
    """One of a row's AMOUNTS."""
    hours = row[name]
    assert isinstance(hours, float | int)
    return hours


def moment(text: str) -> datetime:
    """A month, date or time, in UTC unless it says otherwise; or a time ago."""
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        return datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(
            days
        )
    if re.fullmatch(r"\d+ *m", text.strip().lower()):
        raise ValueError(f"{text!r} could be minutes or months: write 30min, or 30d")
    with suppress(ValueError):
        return datetime.now(UTC) - timedelta(seconds=units.seconds(text))
    try:
        found = datetime.fromisoformat(re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", text.strip()))
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time such as 2027-03, 2027-03-01, 2027-03-01T08:00 or 7d"
        ) from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)
