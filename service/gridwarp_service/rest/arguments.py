"""The parts and options that a body has given so far, under the rules for forms and JSON alike."""

from collections import defaultdict

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import Op
from gridwarp_service.front.upload import Upload
from gridwarp_service.settings import Settings


class Arguments:
    """A reader fills these in, and writes the files to `upload`."""

    def __init__(self, op: Op, upload: Upload, limits: Settings) -> None:
        self.op = op
        self.upload = upload
        self.limits = limits
        self.parts: dict[str, list[slice]] = defaultdict(list)
        self.options: dict[str, str | bytes] = {}
        self.filenames: list[str] = []
        """What a form calls each file of the op's subject."""
        self._count = 0

    def begin(self, name: str) -> None:
        """Count one more file or option, and refuse it before it is read if it does not belong."""
        self._count += 1
        if self._count > (limit := self.limits.max_parts):
            detail = f"The body has more files and options than `max_parts`, {limit}. Split it."
            raise TooLargeError(detail)
        if name not in self.op.parts and not self.op.takes_option(name):
            raise self.op.unknown_name(name)
        if name in self.options:
            detail = f"`{name}` is given twice. Give it once; lists are comma-separated."
            raise InvalidInputError(detail, code="invalid_option")

    def to_call(self) -> Call:
        """Ask only once the whole body has been read."""
        parts = {name: list(map(self.upload.view, files)) for name, files in self.parts.items()}
        return Call.parse(self.op, parts, self.options)
