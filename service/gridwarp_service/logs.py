"""One log for the front and its workers: JSON lines for machines, or text for people."""

import logging
import os
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger.json import JsonFormatter

current_request_id: ContextVar[str] = ContextVar("current_request_id", default="")
"""The request that is being served. Whatever is logged meanwhile carries it."""

_FORMAT_VARIABLE, _LEVEL_VARIABLE = "GRIDWARP_LOG_FORMAT", "GRIDWARP_LOG_LEVEL"

# Each remarks on faults in what clients send, of which the client is told. What imagecodecs says is
# read, and then dropped, by the formats.
_CHATTY_LIBRARIES = ("nibabel", "PIL", "python_multipart", "tifffile")


def start_logging(format: str, level: str) -> None:
    """Log as the settings say, here and in the workers, which inherit the environment."""
    automatic = "text" if sys.stderr.isatty() else "json"
    chosen = automatic if format == "auto" else format
    os.environ.update({_FORMAT_VARIABLE: chosen, _LEVEL_VARIABLE: level})
    log_to_stderr()


def log_to_stderr() -> None:
    """Show the service's own progress, and only warnings from libraries."""
    is_json = os.environ.get(_FORMAT_VARIABLE, "").lower() == "json"
    level = logging.getLevelNamesMapping()[(os.environ.get(_LEVEL_VARIABLE) or "info").upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if is_json else _Text("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.captureWarnings(True)
    logging.getLogger("gridwarp").setLevel(level)
    quiet_libraries()


def quiet_libraries() -> None:
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL)


class _Json(JsonFormatter):
    """One line of ASCII a record, whatever its message holds."""

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        log_data.update(time=time, level=record.levelname.lower(), logger=record.name)
        if request_id := current_request_id.get():
            log_data["request_id"] = request_id
        super().add_fields(log_data, record, message_dict)


class _Text(logging.Formatter):
    """Only a record starts at the margin, so no message can forge one or steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        request_id = current_request_id.get()
        return super().formatMessage(record) + (f" [{request_id}]" if request_id else "")

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(_printable, super().format(record).rstrip().split("\n")))


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
