"""Each op's options: one definition for the SDK, the CLI and every transport."""

from gridwarp._schemas.common import *  # noqa: F403
from gridwarp._schemas.ops import *  # noqa: F403
