"""One log for the front and its workers: JSON lines for machines, or text for people."""

import json
import logging
import os
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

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
    # No line shows where, or in which thread or process, it was logged. Finding out takes time.
    logging._srcfile = None  # As the "Optimization" section of Python's logging HOWTO says.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.captureWarnings(True)
    logging.getLogger("gridwarp").setLevel(level)
    quiet_libraries()


def quiet_libraries() -> None:
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL)


class _Json(logging.Formatter):
    """Writes a record as one line of ASCII, whatever its message holds, with any `facts`."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        if request_id := current_request_id.get():
            fields["request_id"] = request_id
        fields["message"] = record.getMessage()
        if record.exc_info:
            fields["exc_info"] = self.formatException(record.exc_info)
        return json.dumps(fields | _facts(record))


class _Text(logging.Formatter):
    """Only a record starts at the margin, so no message can forge one or steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        request_id, trace_id = current_request_id.get(), _facts(record).get("trace_id")
        line = super().formatMessage(record) + (f" [{request_id}]" if request_id else "")
        return f"{line} [trace {trace_id}]" if trace_id else line

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(_printable, super().format(record).rstrip().split("\n")))


def _facts(record: logging.LogRecord) -> dict[str, Any]:
    return getattr(record, "facts", {})


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
