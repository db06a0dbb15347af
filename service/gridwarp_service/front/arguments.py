"""Collects a request's named files and options, within the limits on them."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from gridwarp import InvalidInputError, RequestError, TooLargeError
from gridwarp.contract import npy
from gridwarp.contract.calls import Call
from gridwarp.contract.chains import MAX_STEPS_BYTES, steps_too_long
from gridwarp.contract.errors import option_too_long
from gridwarp.contract.ops import Op
from gridwarp.contract.spelling import MAX_NPY_BYTES, MAX_NUMBERS, RANKS, read_name
from gridwarp_service.front.upload import Upload
from gridwarp_service.settings import Settings

# A table of this length takes some milliseconds to read.
_MOST_BYTES_ON_THE_LOOP = 2**14


class Arguments:
    """The parts and options that a request has given so far. Files go to `upload`."""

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

    def limit_of(self, name: str) -> tuple[int, Callable[[], RequestError]]:
        """Give the most bytes that an option's text may have, and what builds the refusal."""
        if name == "steps":
            return MAX_STEPS_BYTES, steps_too_long
        limit = self.limits.max_option_bytes
        return limit, partial(option_too_long, name, limit)

    def check_length(
        self, name: str, content: bytearray | memoryview, is_file: bool = False
    ) -> None:
        """Refuse an option's text or file, or the start of one, if it is too long."""
        limit, too_long = self.limit_of(name)
        if len(content) <= limit:
            return
        if not _is_array_file(name, content, is_file):
            raise too_long()
        if len(content) > MAX_NPY_BYTES:
            detail = f"`{name}` has over {MAX_NUMBERS:,} numbers, or is a table of over 1 MiB."
            raise TooLargeError(f"{detail} Send fewer at a time.")

    def set_option(self, name: str, content: bytearray | memoryview, is_file: bool = False) -> None:
        """Keep an option. An empty file of boxes holds none, but an empty field is left out."""
        data = bytes(content)
        if _is_array_file(name, content, is_file):
            self.options[name] = data
        else:
            self.options[name] = data.decode(json.detect_encoding(data), errors="replace")

    async def to_call(self) -> Call:
        """Validate them. Ask only once the whole body has been read."""
        parts = {name: list(map(self.upload.view, files)) for name, files in self.parts.items()}
        if sum(map(len, self.options.values())) > _MOST_BYTES_ON_THE_LOOP:
            return await asyncio.to_thread(Call.parse, self.op, parts, self.options)
        return Call.parse(self.op, parts, self.options)


def _is_array_file(name: str, content: bytearray | memoryview, is_file: bool) -> bool:
    """Tell whether an option is a file of boxes, points, matrices or angles: npy, or a table."""
    is_npy = bytes(content[: len(npy.SIGNATURE)]) == npy.SIGNATURE
    return (is_file or is_npy) and read_name(name) in RANKS
