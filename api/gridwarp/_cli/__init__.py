"""The `gridwarp` command."""

import sys

from gridwarp._cli.commands import app
from gridwarp._cli.output import explain, spell_message
from gridwarp._client.mapping import FAULTS


def main() -> None:
    """Run a command. An error that the user can fix is one line on stderr, with no traceback."""
    try:
        app()
    except FAULTS as fault:
        sys.exit(spell_message(explain(fault)))
