"""The factory's log: a JSON object on each line, in files that rotate."""

import json
import logging
import logging.handlers
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

LARGEST, KEPT = 10_000_000, 3  # bytes; older files
FIELDS = ("pilot", "site", "vo", "node", "user", "ending")


def start(path: Path, echo: bool) -> None:
    """With `echo`, plain lines go to standard error too."""
    file = _Private(path, maxBytes=LARGEST, backupCount=KEPT, encoding="utf-8")
    file.setFormatter(_Json())
    handlers: list[logging.Handler] = [file, *[logging.StreamHandler(sys.stderr)] * echo]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.getLogger("glidepool").setLevel(logging.INFO)


def about(pilot: Any) -> dict[str, Any]:
    """The `extra` of a line on a pilot."""
    return {
        "pilot": pilot.tag,
        "site": pilot.site,
        "vo": pilot.vo,
        "node": pilot.node,
        "ending": pilot.ending,
    }


class _Private(logging.handlers.RotatingFileHandler):
    def _open(self) -> Any:
        stream = super()._open()
        os.fchmod(stream.fileno(), 0o600)
        return stream


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = (
            datetime.fromtimestamp(record.created, UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )
        line = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        line |= {name: value for name in FIELDS if (value := getattr(record, name, None))}
        return json.dumps(
            line | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {})
        )
