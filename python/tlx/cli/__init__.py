"""The `tlx` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import tlx
from tlx.cli import bench, check, draw, machine, profile

_COMMANDS = {
    "bench": (bench, "time tlx.ops beside their peers"),
    "check": (check, "compile and simulate candidate kernels, and compare each with its reference"),
    "draw": (draw, "run a script on the simulator, and draw its kernels' timelines and memory"),
    "profile": (
        profile,
        "run a script on the GPU, and show what bounds its kernels and where their tasks stall",
    ),
}


def _demo(_: argparse.Namespace) -> int:
    found = machine.survey()
    print(found, end="\n\n", flush=True)
    if blocking := [each.subject for each in found.findings if each.blocks]:
        print(f"tlx demo cannot run; see {' and '.join(blocking)} above", file=sys.stderr)
        return 2
    from tlx.cli import demo

    return demo.run(found)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and give the exit status."""
    parser = argparse.ArgumentParser(prog="tlx", description="Low-level extensions for Triton.")
    parser.add_argument("--version", action="version", version=f"tlx {tlx.__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    summary = "check the installation: run attention against PyTorch and, on a GPU, time it"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(run=_demo)
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except tlx.Error as error:
        print(f"tlx: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as missing:
        if missing.name != "torch":
            raise
        print(f"tlx {args.command} needs PyTorch; run `pip install torch`", file=sys.stderr)
        return 2
