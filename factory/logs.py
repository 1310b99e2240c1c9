"""The factory's log: a JSON object on each line, in files that rotate."""

import io
import json
import logging
import logging.handlers
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glidepool.pool.ledger.records import Pilot

LARGEST = 10_000_000  # bytes in one file
KEPT = 3  # older files
FIELDS = ("pilot", "site", "vo", "node", "user", "ending")


def start(path: Path, echo: bool) -> None:
    """Begin logging to `path`. With `echo`, plain lines go to standard error too."""
    file = _Private(path, maxBytes=LARGEST, backupCount=KEPT, encoding="utf-8")
    file.setFormatter(_Json())
    handlers: list[logging.Handler] = [file]
    if echo:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.getLogger("glidepool").setLevel(logging.INFO)


def about(pilot: "Pilot") -> dict[str, str | None]:
    """The `extra` of a line on a pilot."""
    return {
        "pilot": pilot.tag,
        "site": pilot.site,
        "vo": pilot.vo,
        "node": pilot.node,
        "ending": pilot.ending,
    }


class _Private(logging.handlers.RotatingFileHandler):
    """Writes rotating files that only their owner can read."""

    def _open(self) -> io.TextIOWrapper:
        stream = super()._open()
        os.fchmod(stream.fileno(), 0o600)
        return stream


class _Json(logging.Formatter):
    """Formats a record as one JSON object, with those of FIELDS that it has."""

    def format(self, record: logging.LogRecord) -> str:
        created = datetime.fromtimestamp(record.created, UTC)
        moment = created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        line = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        for name in FIELDS:
            if value := getattr(record, name, None):
                line[name] = value
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
