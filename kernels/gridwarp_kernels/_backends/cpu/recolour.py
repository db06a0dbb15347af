"""Converts 8-bit colours by tables: each channel's entry is a vector, and those are added up."""

from functools import partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels._tasks.sampling import Recolouring
from . import threads
from .simd.control import loop
from .simd.jit import Compiled, kernel
from .simd.memory import arg_words, load, pack_args, store
from .simd.values import Value, clamp

# An int in the launcher, and a Value in the kernel.
T = TypeVar("T")

_ENTRY_LANES, _ENTRY_BYTES, _LEVELS, _MOST = 4, 16, 256, 2**16 - 1


class _Variant(NamedTuple):
    channels: int
    out: torch.dtype


class _Args(NamedTuple, Generic[T]):
    """Addresses, and strides in bytes. The result is dense, with its channels last."""

    first_row: T
    end_row: T
    width: T
    image: T
    channel: T
    row: T
    step: T
    tables: T
    levels: T
    out: T


def recolour(task: Recolouring) -> None:
    image, tables, levels, out = task
    _, channels, height, width = image.shape
    code, cost = _recolour_rows(_Variant(channels, out.dtype)), 2 * image.numel()
    parts = threads.split(height, threads.piece_count(cost // len(image), torch.get_num_threads()))
    shared = tables.data_ptr(), levels.data_ptr()
    pieces = [
        pack_args(
            rows.start, rows.stop, width, own.data_ptr(), *own.stride(), *shared, to.data_ptr()
        )
        for own, to in zip(image, out, strict=True)
        for rows in parts
    ]
    _run(code, pieces, cost)


def look_up(light: Tensor, levels: Tensor, out: Tensor) -> None:
    """Write the level of each uint16 of light. The two tensors are dense, with the same strides."""
    code, count = _look_up_span(None), out.numel()
    spans = threads.split(count, threads.piece_count(count, torch.get_num_threads()))
    places = light.data_ptr(), levels.data_ptr(), out.data_ptr()
    _run(code, [pack_args(span.start, span.stop, *places) for span in spans], count)


def _run(code: Compiled, pieces: list[bytes], cost: int) -> None:
    between_steps()
    threads.run_on_pool([partial(code.run, piece, None) for piece in pieces], cost)


@kernel
def _look_up_span(variant: None, address: Value, scratch: Value) -> None:
    start, stop, light, levels, out = islice(arg_words(address), 5)
    for at in loop(start, stop):
        index = load(light + 2 * at, torch.uint16).to(torch.int64)
        store(out + at, load(levels + index, torch.uint8))


@kernel
def _recolour_rows(variant: _Variant, address: Value, scratch: Value) -> None:
    args = _Args(*islice(arg_words(address), len(_Args._fields)))
    channels, size = range(variant.channels), variant.out.itemsize
    for y in loop(args.first_row, args.end_row):
        for x in loop(0, args.width):
            pixel, entries = args.image + y * args.row + x * args.step, []
            for c in channels:
                index = load(pixel + c * args.channel, torch.uint8).to(torch.int64) + c * _LEVELS
                entries.append(
                    load(args.tables + index * _ENTRY_BYTES, torch.float32, _ENTRY_LANES)
                )
            light = clamp(sum(entries[1:], entries[0]), 0, _MOST)
            light = light if variant.out == torch.float32 else (light + 0.5).to(torch.int32)
            to = args.out + (y * args.width + x) * (len(channels) * size)
            for c in channels:
                if variant.out == torch.uint8:
                    store(to + c, load(args.levels + light[c].to(torch.int64), torch.uint8))
                else:
                    store(to + c * size, light[c].to(variant.out))
