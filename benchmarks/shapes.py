"""Sweeps the drop-in `grid_sample` over shapes on the CPU, and prints its speed-ups over torch."""

from itertools import product

from benchmarks.cpu import medians
from benchmarks.drop_in_cases import lookup

SOURCES = [(300, 1), (5, 7), (32, 32), (256, 256)]
CHANNELS = [1, 3, 32]
# The batch, and each image's points.
POINTS = [(1, (16, 16)), (1, (256, 256)), (8, (2000, 4)), (1000, (9, 9))]
MOST_VALUES = 2**26


def speed_up(source: tuple[int, int, int, int], points: tuple[int, int], backward: bool) -> float:
    race = lookup(source, points, backward)
    race.ours()
    ours, torchs = medians([race.ours, race.peers[0].run], seconds=0)
    return torchs / ours


def main() -> None:
    print("Forward; forward + backward.\n")
    print("| C×H×W |", " | ".join(f"{n} at {h}×{w}" for n, (h, w) in POINTS), "|")
    print("|---|" + "--:|" * len(POINTS))
    for (height, width), channels in product(SOURCES, CHANNELS):
        cells = [f"{channels}×{height}×{width}"]
        for batch, points in POINTS:
            source = batch, channels, height, width
            fits = batch * channels * height * width <= MOST_VALUES
            ratios = (speed_up(source, points, backward) for backward in (False, True) if fits)
            cells.append("; ".join(f"{ratio:.2f}×" for ratio in ratios))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
