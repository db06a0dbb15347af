"""Loads gridwarp beside the endpoints that a user would write, and prints Markdown tables.

All servers run on loopback with equal threads and their default logs, and take turns in bursts. A
rate is the median of its bursts. With few requests, p99 is close to the slowest of them. The exit
status is 1 if a peer's pixels differ from ours by more than they should. It needs Linux.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata

import numpy as np
import psutil

from benchmarks.cpu import cpu_name
from benchmarks.service_cases import (
    CASES,
    CEILING,
    GRPC,
    OPENCV,
    REST,
    TORCH,
    Contender,
    contenders,
)
from benchmarks.service_load import Server, Tally, free_port

PEERS = {OPENCV: "opencv", TORCH: "pillow_and_torch", CEILING: "ceiling"}
SETTINGS = ("threads", "device", "fronts", "codecs")
BURSTS = 3
COLUMNS = (
    *("Request", "Server", "Requests/s", "× OpenCV", "p50, ms", "p99, ms"),
    *("Peak memory, MB", "Front CPU, ms", "Answered", "Refused"),
)


@contextmanager
def running_servers(options: argparse.Namespace, grpc_port: int) -> Iterator[dict[str, Server]]:
    with ExitStack() as stack:

        def start(*arguments: object) -> Server:
            return stack.enter_context(closing(Server(arguments, free_port(), options.threads)))

        flags = [f"--{name}={getattr(options, name)}" for name in SETTINGS]
        own = start("gridwarp", "serve", f"--grpc-port={grpc_port}", *flags)
        peers = {
            name: start("uvicorn", "--factory", f"benchmarks.service_peers:{app}")
            for name, app in PEERS.items()
            if name not in options.skip
        }
        own.wait_until_ready("/readyz")
        for peer in peers.values():
            peer.wait_until_ready("/docs")
        yield {REST: own, GRPC: own, **peers}


def differences(field: Mapping[str, Contender]) -> dict[str, float]:
    """Each one's mean difference from our pixels over REST. This warms them up, too."""
    results = {}
    for name, contender in field.items():
        with contender.connect() as send:
            reply = send()
        if reply is None:
            sys.exit(f"{name} refused a lone request.")
        if contender.pixels_of:
            results[name] = contender.pixels_of(reply)
    ours = results.pop(REST)
    return {name: float(np.abs(pixels - ours).mean()) for name, pixels in results.items()}


def race(field: Mapping[str, Contender], connections: int, seconds: float) -> dict[str, Tally]:
    tallies = {name: Tally() for name in field}
    with ExitStack() as stack:
        senders = {
            name: [stack.enter_context(contender.connect()) for _ in range(connections)]
            for name, contender in field.items()
        }
        for name in [*field] * BURSTS:
            # Every connection sends at least once, so a slow server may use up its time at one go.
            if tallies[name].seconds < seconds:
                tallies[name].add_burst(field[name].server, senders[name], seconds / BURSTS)
    return tallies


def report(case: str, tallies: Mapping[str, Tally]) -> None:
    rates = {name: statistics.median(tally.rates) for name, tally in tallies.items()}
    for name, tally in tallies.items():
        answered = len(tally.latencies)
        p50, p99 = 1000 * np.percentile(tally.latencies or [np.nan], [50, 99])
        print_row(
            case,
            name,
            f"{rates[name]:,.1f}",
            f"{rates[name] / rates[OPENCV]:.2f}" if OPENCV in rates else "",
            f"{p50:,.1f}",
            f"{p99:,.1f}",
            f"{tally.peak_bytes / 1e6:,.0f}",
            f"{1000 * tally.front_cpu_seconds / (answered or np.nan):.1f}",
            answered,
            tally.refused,
        )


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 4, 32])
    parser.add_argument("--seconds", type=float, default=4.5, help="how long to load each server")
    parser.add_argument("--skip", nargs="+", default=[], choices=list(PEERS), help="peers to omit")
    parser.add_argument("--threads", type=int, default=len(psutil.Process().cpu_affinity()))
    parser.add_argument("--device", default="cpu", help="gridwarp's; the peers use the CPU")
    parser.add_argument("--fronts", type=int, default=1, help="gridwarp's; each peer has one")
    parser.add_argument("--codecs", default="host", help="gridwarp's: host or device")
    options = parser.parse_args()
    options.cases = [name for name in CASES if any(p in name for p in options.filters or [""])]
    if not options.cases:
        parser.error("no row matches; the rows are:\n" + "\n".join(CASES))
    return options


def main() -> int:
    options, grpc_port = parse_arguments(), free_port()
    packages = "torch", "opencv-python-headless", "pillow", "uvicorn", "grpcio"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    settings = ", ".join(f"{name}: {getattr(options, name)}" for name in SETTINGS)
    print(f"{cpu_name()}, {settings}. {versions}.\n")
    with running_servers(options, grpc_port) as servers:
        named = (name for name in servers if name != GRPC)
        idle = (f"{name} {servers[name].memory_bytes() / 1e6:,.0f}" for name in named)
        print(f"Idle memory, MB: {', '.join(idle)}.\n\nMean difference from our pixels:\n")
        fields, agreed = {}, True
        for case in options.cases:
            fields[case] = contenders(CASES[case], servers, grpc_port)
            found = differences(fields[case])
            agrees = max(found.values()) <= CASES[case].tolerance
            listed = ", ".join(f"{name} {difference:.2g}" for name, difference in found.items())
            print(f"- {case}: {listed}{'' if agrees else ' (too large)'}")
            agreed &= agrees
        for connections in sorted(options.connections):
            print(f"\nConnections: {connections}\n")
            print_row(*COLUMNS)
            print("|---|---|" + "--:|" * (len(COLUMNS) - 2))
            for case, field in fields.items():
                report(case, race(field, connections, options.seconds))
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
