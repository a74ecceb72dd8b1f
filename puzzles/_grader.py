"""Grades a puzzle: no hang, no race, the right values, the lesson used, and a clean compile."""

from __future__ import annotations

import argparse
import ast
import runpy
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tlx
import torch
import triton
from _lessons import LESSONS, Lesson, Missed
from _trace import recording
from tlx.errors import SourceLine

SEEDS = range(4)

Function = Callable[..., torch.Tensor]


class Failed(Exception):
    """An answer falls short. `kind` selects the hint."""

    def __init__(self, kind: str, verdict: str, report: object) -> None:
        super().__init__(f"{verdict}\n\n{report}")
        self.kind = kind


def _compare(out: torch.Tensor, expected: torch.Tensor, case: str) -> None:
    tolerance = 2e-3 if out.dtype == torch.float16 else 1e-4
    wrong = ~torch.isclose(out.float(), expected, atol=tolerance, rtol=tolerance)
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        found = f"{int(wrong.sum())} of {wrong.numel()} values differ. At {list(at)} the kernel "
        found += f"gives {out[at]:.4g} and the reference {expected[at]:.4g}."
        raise Failed("values", f"The values are wrong {case}.", found)


def _simulate(launch: Function, reference: Function, lesson: Lesson, size: int, seed: int) -> None:
    case = f"for size {size} and seed {seed}"
    torch.manual_seed(seed)
    inputs = launch.__globals__["make_inputs"](size)
    try:
        with tlx.simulate("sm90", seed), recording() as trace:
            out = launch(*inputs)
    except tlx.DeadlockError as error:
        raise Failed("deadlock", f"The kernel hangs {case}.", error) from None
    except tlx.RaceError as error:
        raise Failed(error.kind, f"The kernel has a race {case}.", error) from None
    except (tlx.KernelError, triton.CompilationError) as error:
        raise Failed("error", f"The kernel stops with an error {case}.", error) from None
    _compare(out, reference(*(x.float() for x in inputs)), case)
    try:
        lesson.check(trace, size)
    except Missed as missed:
        verdict = f"The values are right {case}, but the lesson is not used."
        raise Failed("lesson", verdict, missed) from None


def _compile(kernel: Any, args: Sequence[Any], meta: dict[str, Any]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tlx.KernelWarning)  # The report has ptxas's.
            report = tlx.compile(kernel, *args, target="sm90", **meta).report
    except triton.CompilationError as error:
        raise Failed("error", "The kernel simulates, but does not compile.", error) from None
    if report.warnings:
        raise Failed("error", "The kernel compiles to slow code.", "\n".join(report.warnings))


def _gaps(file: str) -> Iterator[SourceLine]:
    for node in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(node, ast.Expr) and getattr(node.value, "value", None) is Ellipsis:
            yield SourceLine(file, node.lineno)


def _take_answer(puzzle: dict[str, Any]) -> str:
    """Put the jit functions of `--answer` in place of the puzzle's. Gives the file to grade."""
    parser = argparse.ArgumentParser(
        description=puzzle["__doc__"], formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--answer", metavar="FILE", help="take the filled functions from FILE")
    file = parser.parse_args().answer
    if tlx.is_simulating():
        parser.error("unset TRITON_INTERPRET: the grader both simulates and compiles")
    if file is None:
        return str(puzzle["__file__"])
    if not Path(file).is_file():
        parser.error(f"there is no file {file}")
    filled = {
        name: value
        for name, value in runpy.run_path(file).items()
        if isinstance(value, triton.JITFunction) and name in puzzle
    }
    if not filled:
        parser.error(f"{file} defines none of this puzzle's jit functions")
    puzzle.update(filled)
    return str(file)


def grade(number: int, launch: Function, reference: Function, sizes: Sequence[int]) -> None:
    """Grade the puzzle that defines `launch`, beside `kernel` and `make_inputs`, and exit."""
    puzzle, lesson = launch.__globals__, LESSONS[number]
    file, launches = _take_answer(puzzle), []
    puzzle["kernel"].add_pre_run_hook(lambda *args, **meta: launches.append((args, meta)))
    try:
        for size in sizes:
            for seed in SEEDS:
                _simulate(launch, reference, lesson, size, seed)
        _compile(puzzle["kernel"], *launches[-1])
    except Failed as failure:
        parts = [f"Puzzle {number} is not solved yet. {failure}"]
        if failure.kind in lesson.hints:
            parts.append(f"Hint: {lesson.hints[failure.kind]}")
        if gaps := sorted(_gaps(file), key=lambda gap: gap.line):
            parts.append("\n".join(gap.annotate("a gap is still open") for gap in gaps))
        print("\n\n".join(parts))
        sys.exit(1)
    print(
        f"Puzzle {number} is solved: {lesson.praise}\n"
        f"Simulated for sizes {', '.join(map(str, sizes))} under {len(SEEDS)} seeds each, and "
        "compiled for sm90; not run on a GPU."
    )
    sys.exit(0)
