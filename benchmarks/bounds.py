"""What bounds the slow rows of a `tlx bench` run, by Nsight Compute's counters. Needs ncu.

    tlx bench attention-fp8 --dtypes bf16 --json run.json
    python benchmarks/bounds.py run.json --below 0.97

For each such row it profiles one call of TLX and one of the fastest peer, and prints a line for
each kernel. Every figure after the clock is a percentage of that unit's peak, over the kernel's
whole time.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from tlx.bench import catalog, results
from tlx.bench.runner import Selection

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# Each column's counter, and what to divide it by.
COLUMNS = {
    "us": ("gpu__time_duration.sum", 1e3),
    "GHz": ("sm__cycles_elapsed.avg.per_second", 1e9),
    "busy": ("sm__cycles_active" + _OF_PEAK, 1),
    "tensor": ("sm__pipe_tensor_cycles_active" + _OF_PEAK, 1),
    "issue": ("sm__issue_active" + _OF_PEAK, 1),
    "MUFU": ("sm__inst_executed_pipe_xu" + _OF_PEAK, 1),
    "L1/smem": ("l1tex__throughput" + _OF_PEAK, 1),
    "L2": ("lts__throughput" + _OF_PEAK, 1),
    "DRAM": ("gpu__dram_throughput" + _OF_PEAK, 1),
}
_SEPARATOR = "spin_kernel"  # What `torch.cuda._sleep` launches.


def contenders(row: results.Row) -> tuple[str, str]:
    """TLX and the row's fastest peer."""
    peers = row.values.keys() & catalog.PEERS
    return catalog.OURS, max(peers, key=row.values.__getitem__)


def launch_all(rows: list[results.Row], seed: int) -> None:
    """Call each row's `contenders` under the profiler, with a separator after each."""
    selection = Selection(list(catalog.SUITES), list(catalog.DTYPES), seed=seed)
    cases = {row.title: case for case, row in selection.cases()}
    for row in rows:
        problem = cases[row.title].build("cuda")
        for name in contenders(row):
            (call := problem.contenders[name]())()
            torch.cuda.synchronize()
            with torch.cuda.profiler.profile():
                call()
                torch.cuda._sleep(1)
                torch.cuda.synchronize()


def profile(arguments: list[str]) -> Iterator[list[dict[str, str]]]:
    """The counters of each call's kernels, from this script with `--plain` under ncu."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as log:
        options = ["--clock-control", "none", "--profile-from-start", "off", "--log-file", log.name]
        options += ["--csv", "--page", "raw", "--print-units", "base"]
        options += ["--metrics", ",".join(counter for counter, _ in COLUMNS.values())]
        done = subprocess.run(["ncu", *options, sys.executable, __file__, *arguments, "--plain"])
        lines = log.readlines()
    if done.returncode:
        sys.exit(f"ncu failed:\n{''.join(lines)}")
    _, *kernels = csv.DictReader(line for line in lines if line.startswith('"'))
    for separates, run in itertools.groupby(kernels, lambda k: _SEPARATOR in k["Kernel Name"]):
        if not separates:
            yield list(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="from `tlx bench --json`")
    parser.add_argument("--below", type=float, default=1, help="times the fastest peer's speed")
    parser.add_argument("--plain", action="store_true", help="only launch the kernels")
    args = parser.parse_args()
    run = results.load(args.run)
    rows = [row for row in results.slower_than(run, args.below) if row.ratio(results.BEST)]
    if args.plain:
        return launch_all(rows, int(run.setup.get("seed", 0)))
    if not rows:
        return print(f"No row is below {args.below} times its fastest peer.")
    if not shutil.which("ncu"):
        sys.exit("Nsight Compute's ncu is not on the PATH")
    calls = profile(sys.argv[1:])
    for row in rows:
        print(f"\n{row.title}: {row.ratio(results.BEST):.3f}")
        print(" " * 44 + "".join(f"{column:>9}" for column in COLUMNS))
        for name in contenders(row):
            for kernel in next(calls):
                figures = (float(kernel[c].replace(",", "")) / unit for c, unit in COLUMNS.values())
                cells = "".join(f"{figure:9.2f}" for figure in figures)
                print(f"{name:12}{kernel['Kernel Name'][:30]:32}{cells}")


if __name__ == "__main__":
    main()
