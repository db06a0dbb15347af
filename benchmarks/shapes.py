"""Sweeps the drop-ins over shapes on the CPU, and prints their speed-ups over torch."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product

import torch

from benchmarks.cpu import medians
from benchmarks.cpu_cases import Race
from benchmarks.drop_in_cases import lookup, resizing

SOURCES = [(300, 1), (5, 7), (32, 32), (256, 256)]
CHANNELS = [1, 3, 32]
# The batch, and each image's points.
POINTS = [(1, (16, 16)), (1, (64, 64)), (1, (256, 256)), (8, (2000, 4)), (1000, (9, 9))]
MOST_VALUES = 2**26
# The source, the result's size, and whether channels come last.
RESIZES = [
    ((1, 3, 16, 16), (32, 32), False),
    ((1, 3, 256, 256), (512, 512), False),
    ((1, 3, 512, 512), (224, 224), False),
    ((1, 3, 512, 512), (224, 224), True),
    ((1, 3, 1080, 1920), (135, 240), False),
    ((8, 256, 16, 16), (32, 32), False),
    ((8, 256, 16, 16), (32, 32), True),
    ((8, 64, 64, 64), (32, 32), True),
    ((1000, 1, 7, 7), (14, 14), False),
]
MODES = ["nearest", "bilinear", "bicubic", "area"]
SECONDS = 0.8


def cell(make: Callable[..., Race]) -> str:
    return "; ".join(f"{speed_up(make(backward=each)):.2f}×" for each in (False, True))


def speed_up(race: Race) -> float:
    [peer] = race.peers
    torch.testing.assert_close(race.ours(), peer.run(), rtol=race.tolerance, atol=race.tolerance)
    ours, torchs = medians([race.ours, peer.run], SECONDS)
    return torchs / ours


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n|", " | ".join(head), "|\n|---|" + "--:|" * (len(head) - 1))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def sampling_row(source: tuple[int, int], channels: int) -> list[str]:
    cells = [
        cell(partial(lookup, (batch, channels, *source), points))
        if batch * channels * source[0] * source[1] <= MOST_VALUES
        else ""
        for batch, points in POINTS
    ]
    return [text((channels, *source)), *cells]


def resizing_row(source: tuple[int, ...], size: tuple[int, int], interleaved: bool) -> list[str]:
    name = f"{text(source)} to {text(size)}" + ", channels last" * interleaved
    return [name, *(cell(partial(resizing, source, size, mode, interleaved)) for mode in MODES)]


def main() -> None:
    print("Forward; forward + backward.")
    head = ["`grid_sample` of C×H×W", *(f"{batch} at {text(points)}" for batch, points in POINTS)]
    print_table(head, (sampling_row(*each) for each in product(SOURCES, CHANNELS)))
    print_table(["`interpolate`", *MODES], (resizing_row(*each) for each in RESIZES))


if __name__ == "__main__":
    main()
