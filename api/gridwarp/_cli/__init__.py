"""The `gridwarp` command."""

import sys

from gridwarp._cli.commands import app
from gridwarp._errors import GridwarpError


def main() -> None:
    """Run a command. What the user can put right is one line on stderr, not a traceback."""
    try:
        app()
    except GridwarpError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"gridwarp: {cause}")
