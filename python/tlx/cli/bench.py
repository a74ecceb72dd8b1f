"""`tlx bench`: the operators against their peers, interleaved in one run."""

from __future__ import annotations

import argparse
import math
import os
import sys
from pathlib import Path

from tlx.bench import catalog, results

_MAX_JOBS = 12  # Each holds a CUDA context and one case's tensors.


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _ratio(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _suite(name: str) -> str:
    if name not in catalog.SUITES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(catalog.SUITES)}")
    return name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("suites", nargs="*", type=_suite, help=f"any of {', '.join(catalog.SUITES)} (default: all)")
    add("--dtypes", nargs="+", choices=catalog.DTYPES, default=list(catalog.DTYPES))
    add("--match", default="", metavar="TEXT", help="only cases whose title contains this")
    add("--sample", type=_positive, metavar="N", help="only N cases of each suite and dtype")
    add("--seed", type=int, default=0, help="of attention-random and of --sample (default: 0)")
    add("--peers", nargs="*", choices=catalog.PEERS, default=list(catalog.PEERS))
    slow = ", ".join(catalog.SLOW_TO_COMPILE)
    add("--quick", action="store_true", help=f"leave out the peers that compile slowly: {slow}")
    own = "also time the attention(q, k, v) or matmul(a, b) that each of these files defines"
    add("--kernels", nargs="+", type=Path, default=[], metavar="FILE", help=own)
    add("--min-ratio", type=_ratio, metavar="R", help="fail below R times the fastest peer's speed")
    add("--rounds", type=_positive, default=3, help="turns per contender (default: 3)")
    add("--ms", type=_positive, default=20, help="milliseconds per turn (default: 20)")
    jobs = min(_MAX_JOBS, os.cpu_count() or 1)
    add("--jobs", type=_positive, default=jobs, help=f"processes that compile (default: {jobs})")
    add("--json", type=Path, metavar="FILE", help="write the results here")
    add("--plot", type=Path, metavar="FILE", help="draw the results here (.png, .svg or .pdf)")
    add("--load", type=Path, metavar="FILE", help="show an earlier --json instead; needs no GPU")


def run(args: argparse.Namespace) -> int:
    """Run the command. Gives 1 if an operator failed or was too slow, and 2 if nothing was done."""
    try:
        return _run(args)
    except ModuleNotFoundError as missing:
        problem = f"{missing.name} is not installed; run `pip install torch tqdm matplotlib`"
    except (results.BenchError, OSError) as error:
        problem = str(error)
    print(f"tlx bench: {problem}", file=sys.stderr)
    return 2


def _run(args: argparse.Namespace) -> int:
    from tlx.bench import table

    if args.plot:  # A missing matplotlib shows before the measurements, not after.
        from tlx.bench import plot
    for path in filter(None, (args.json, args.plot)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if args.load:
        outcome = results.load(args.load)
    else:
        from tlx.bench import runner

        peers = [p for p in args.peers if not (args.quick and p in catalog.SLOW_TO_COMPILE)]
        suites = args.suites or list(catalog.SUITES)
        selection = runner.Selection(
            suites, args.dtypes, args.match, args.kernels, args.seed, args.sample
        )
        outcome = runner.measure(selection, peers, args.rounds, args.ms / 1e3, args.jobs)
    if args.json:
        results.save(outcome, args.json)
    print(table.render(outcome))
    if args.plot:
        plot.draw(outcome, args.plot)
    slow = results.slower_than(outcome, args.min_ratio) if args.min_ratio else []
    for row in slow:
        print(f"Not shown to reach {args.min_ratio:g} times the fastest peer: {row.title}")
    failed = any(catalog.OURS in row.failures for row in outcome.rows)
    return int(bool(slow) or failed or results.INTERRUPTED in outcome.setup)
