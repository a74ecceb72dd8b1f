"""`tlx check`: a verdict on each candidate kernel, whatever the candidate does."""

from __future__ import annotations

import argparse
import atexit
import gc
import math
import os
import sys

from tlx.check import results
from tlx.cli.progress import say, tracked
from tlx.host.version import REPORTS_LEAKS
from tlx.sim.settings import is_simulating
from tlx.targets import DEFAULT_TARGET, TARGETS, target_named

_STATUS = {"pass": 0, "fail": 1, "undecided": 3}
_USAGE, _INTERRUPTED, _OUTPUT_CLOSED = 2, 130, 141


def _targets(text: str) -> list[str]:
    try:
        return list(dict.fromkeys(target_named(name.strip()).name for name in text.split(",")))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _limit(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="defines inputs, candidate and reference")
    default = os.environ.get("TLX_TARGET") or DEFAULT_TARGET
    known = f"some of {','.join(TARGETS)} (default: {default})"
    add("--target", type=_targets, default=default, metavar="TARGETS", help=known)
    add("--json", action="store_true", help="print one line of JSON for each file")
    each = "for each file and target (default: %(default)s)"
    add("--timeout", type=_limit, default=60, metavar="SECONDS", help=f"the time limit {each}")
    add("--memory", type=_limit, default=8, metavar="GIB", help=f"the memory limit {each}")


def run(args: argparse.Namespace) -> int:
    """Run the command, and give its exit status."""
    if is_simulating():
        print("tlx check compiles as well as simulates; unset TRITON_INTERPRET", file=sys.stderr)
        return _USAGE
    try:
        return _run(args)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return _OUTPUT_CLOSED


def _run(args: argparse.Namespace) -> int:
    # The collector would walk PyTorch's objects during the import, in every worker, and at exit.
    gc.disable()
    try:
        from tlx.check import isolation, judge, observer
    finally:
        gc.freeze()
        gc.enable()
        if REPORTS_LEAKS:
            atexit.register(gc.unfreeze)
    observer.prepare()
    limits = isolation.Limits(args.timeout, round(args.memory * 2**30))
    encoding, verdicts = sys.stdout.encoding or "utf-8", []
    for file in tracked(args.files, "Checking"):
        found = [isolation.run(judge.check, file, target, limits) for target in args.target]
        text = (results.as_json if args.json else results.as_text)(file, found)
        say(text.encode(encoding, "backslashreplace").decode(encoding))
        verdicts += [result.verdict for result in found]
    return _STATUS[results.worst(verdicts)]
