"""One log format for the front and its workers."""

import logging


def log_to_stderr() -> None:
    """Show the service's own progress, and only warnings from libraries."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gridwarp").setLevel(logging.INFO)
    # It warns of each malformed body, of which the client has already been told.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
