"""Send a list of images in as many requests as the server's limits ask for."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from gridwarp._client.preparing import PreparedCall
from gridwarp._results.files import encode_tensor
from gridwarp._results.result import Result
from gridwarp.contract.calls import File, Reply, bytes_in, part_label
from gridwarp.contract.errors import GridwarpError, TooLargeError
from gridwarp.contract.spelling import spell

# More than a part's boundary and headers, and an npy header, take.
_FRAMING_BYTES = 512
_NAMED_PARTS = re.compile(r"`max_parts`, (\d[\d,]*)")
# The second form is gRPC's own: "larger than max (2000 vs. 1000)".
_NAMED_BYTES = re.compile(r"`max_body_bytes`(?:, |.* vs\. )(\d[\d,]*)")
_LABEL = re.compile(r"`(\w+)(?:\[(\d+)\])?`")


class Splitter:
    """Cuts lists into requests. It assumes the default limits until a refusal names lower ones."""

    def __init__(self) -> None:
        self._max_parts = 256
        self._max_bytes = 2**30

    async def results(
        self, whole: PreparedCall, send: Callable[[PreparedCall], Awaitable[Reply]]
    ) -> list[Result] | Result:
        """Give a result for each image, in order, or one stack. The first failure is raised."""
        whole.to_call().check_parts()  # The server would see only a slice of uneven lists.
        answered: list[tuple[_Piece, Reply]] = []
        start, most = 0, (total := len(whole.subjects))
        while start < total:
            count = self._count_that_fits(whole, range(start, min(start + most, total)))
            piece = _Piece(whole, range(start, start + count))
            try:
                answered.append((piece, piece.relabelled(await send(piece.call))))
                start += count
            except GridwarpError as error:
                if count == 1 or not _may_fit_in_pieces(error):
                    piece.relabel_error(error)
                    raise
                self._learn(error.detail)
                if self._count_that_fits(whole, piece.indices) >= count:
                    most = (count + 1) // 2  # Memory, the reply's length or a proxy is the limit.
        if "N" in (getattr(whole.options, "out_layout", None) or ""):
            return _stacked(whole, answered)
        return [result for piece, reply in answered for result in piece.call.results(reply)]

    def _count_that_fits(self, whole: PreparedCall, indices: range) -> int:
        """Count how many of these images fit in one request.

        It is at least 1, since only the server can say that an image is too large.
        """
        shared = [len(spell(value)) for value in whole.options.given().values()]
        own = [given for given in whole.parts.values() if len(given) > 1]
        for name, given in whole.parts.items():
            if len(given) == 1:
                is_id = whole.stored and name == whole.op.field
                shared.append(0 if is_id else len(bytes_in(given[0].content)))
        if not own:
            return 1
        if len(fields := whole.parts.get(whole.op.field or "", ())) > 1:  # One id to a request.
            handle = fields[indices.start].stored
            indices = indices[: len(list(takewhile(lambda i: fields[i].stored is handle, indices)))]
        indices = indices[: max(0, self._max_parts - len(shared)) // len(own)]
        room = self._max_bytes - sum(shared) - _FRAMING_BYTES * len(shared)
        sizes = (
            sum(len(bytes_in(given[index].content)) + _FRAMING_BYTES for given in own)
            for index in indices
        )
        return max(1, len(list(takewhile(lambda size: size <= room, accumulate(sizes)))))

    def _learn(self, refusal: str) -> None:
        if named := _NAMED_PARTS.search(refusal):
            self._max_parts = int(named[1].replace(",", ""))
        if named := _NAMED_BYTES.search(refusal):
            self._max_bytes = int(named[1].replace(",", ""))


class _Piece:
    """A slice of a list as one call. It renumbers images in errors and warnings for the list."""

    def __init__(self, whole: PreparedCall, indices: range) -> None:
        self.indices = indices
        self._total = len(whole.subjects)
        self._subject = whole.op.subject
        self._lists = [name for name, given in whole.parts.items() if len(given) > 1]
        sliced = {name: whole.parts[name][indices.start : indices.stop] for name in self._lists}
        field = whole.op.field or ""
        if field in sliced and sliced[field][0].stored and field != self._subject:
            sliced[field] = sliced[field][:1]
        options = whole.options.for_images(indices, self._total)
        self.call = whole._replace(parts={**whole.parts, **sliced}, options=options)
        self._lists += [k for k, v in whole.options.batched().items() if len(v) == self._total > 1]

    def relabelled(self, reply: Reply) -> Reply:
        warnings = [replace(each, detail=self._relabel(each.detail)) for each in reply.warnings]
        return replace(reply, warnings=warnings)

    def relabel_error(self, error: GridwarpError) -> None:
        detail = self._relabel(error.detail)
        is_alone = len(self.indices) == 1 < self._total
        if is_alone and _may_fit_in_pieces(error) and not _NAMED_PARTS.search(detail):
            detail = f"`{self._subject}[{self.indices.start}]`: {detail}"
        error.detail, error.args = detail, (detail,)

    def _relabel(self, text: str) -> str:
        def label(match: re.Match[str]) -> str:
            name, index = match.groups()
            # A request with one image gives it no index.
            if name not in self._lists or (index is None and len(self.indices) > 1):
                return match[0]
            return f"`{part_label(name, self.indices.start + int(index or 0), self._total)}`"

        return _LABEL.sub(label, text)


def _stacked(whole: PreparedCall, answered: list[tuple[_Piece, Reply]]) -> list[Result] | Result:
    """Join the replies as one request would have: in one stack if their shapes agree."""
    if len(answered) == 1:
        results = whole.results(answered[0][1])
        return results if len(results) > 1 else results[0]
    images = []
    for piece, reply in answered:
        for entries in (result._entries() for result in piece.call.results(reply)):
            count = len(piece.indices) // len(reply.files)
            split = (np.array_split(array, count) for array in entries.values())
            images += [dict(zip(entries, each, strict=True)) for each in zip(*split, strict=True)]
    if len({(each["image"].shape[1:], each["image"].dtype) for each in images}) == 1:
        images = [{name: np.concatenate([each[name] for each in images]) for name in images[0]}]
    format = whole.options.format or "npy"
    files = [File(format, [encode_tensor(format, entries)]) for entries in images]
    results = whole.results(replace(answered[0][1], files=files))
    return results if len(results) > 1 else results[0]


def _may_fit_in_pieces(error: GridwarpError) -> bool:
    """Tell whether the whole request was too large, and not a part that the error starts with."""
    return isinstance(error, TooLargeError) and not _LABEL.match(error.detail)
