"""Run the cases: compile in parallel, then check and measure each case's contenders together."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, product
from pathlib import Path
from random import Random
from typing import Any

import torch
import triton
from tqdm import tqdm

import tlx
from tlx import timing
from tlx.bench import catalog, flash_attention
from tlx.bench.cases import Call, Case, Problem, relative_error
from tlx.bench.results import INTERRUPTED, RATES, BenchError, Results, Row
from tlx.bench.workers import WorkerError, Workers, reason
from tlx.ops._runtime.launch import target_of
from tlx.targets import TARGETS

_TOLERANCE = 2  # Times the dtype's epsilon. Rounding the result alone costs about a fifth of one.


@dataclass(frozen=True)
class Selection:
    """Which cases to run."""

    suites: Sequence[str]
    dtypes: Sequence[str]
    match: str = ""
    files: Sequence[Path] = ()  # Users' kernels, which take part under the files' names.
    seed: int = 0
    sample: int | None = None  # How many cases to draw from each suite, for each dtype.

    def build(self, case: Case, device: str) -> Problem:
        """The case's problem, with the users' functions among its contenders."""
        problem = case.build(device)
        contenders = dict(problem.contenders)
        for path, (name, arguments) in product(self.files, problem.arguments.items()):
            if function := _definitions(path).get(name):
                contenders[path.name] = partial(partial, function, *arguments)
        return replace(problem, contenders=contenders)

    def cases(self) -> list[tuple[Case, Row]]:
        """Each case, with an empty row for its results."""
        return [each for pair in product(self.suites, self.dtypes) for each in self._of(*pair)]

    def _of(self, name: str, dtype: str) -> list[tuple[Case, Row]]:
        module, function = catalog.SUITES[name]
        suite = getattr(importlib.import_module(f"tlx.bench.suites.{module}"), function)
        cases = suite(
            getattr(torch, catalog.DTYPES[dtype]), *[self.seed] * (name in catalog.SEEDED)
        )
        found = [(case, Row(case.group, case.shape, dtype, case.unit)) for case in cases]
        found = [(case, row) for case, row in found if self.match.lower() in row.title.lower()]
        count, draw = min(self.sample or len(found), len(found)), Random(f"{name} {self.seed}")
        # One from each of `count` stretches, so that a sample spans the suite.
        edges = [len(found) * number // count for number in range(count + 1)] if found else []
        return [found[draw.randrange(*stretch)] for stretch in pairwise(edges)]


@cache
def _definitions(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.resolve().parent))  # For the modules beside it.
    try:
        found = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise BenchError(f"cannot load {path}: {reason(error)}") from error
    if not found.keys() & {"attention", "matmul"}:
        raise BenchError(f"{path} defines neither attention(q, k, v) nor matmul(a, b)")
    return found


def check(problem: Problem, names: Sequence[str], dtype: torch.dtype, row: Row) -> dict[str, Call]:
    """The calls of those of `names` that give the right result. `row` records the others."""
    reference = problem.reference()
    torch.cuda.empty_cache()  # Other workers need the memory while this one compiles.
    tolerance = problem.tolerance or _TOLERANCE * torch.finfo(dtype).eps
    calls = {}
    for name in filter(problem.contenders.__contains__, names):
        try:
            call = problem.contenders[name]()
            result = call()
            tensors = [result] if isinstance(result, torch.Tensor) else result
            expected = (problem.exceptions or {}).get(name, reference)
            error = relative_error([problem.sample(tensor) for tensor in tensors], expected)
        except Exception as failure:  # A peer may refuse a case in any way.
            row.failures[name] = reason(failure)
            continue
        if error <= tolerance:
            calls[name], row.errors[name] = call, error
        else:
            row.failures[name] = f"wrong result: relative error {error:.1e} > {tolerance:.1e}"
    return calls


def _values(case: Case, calls: dict[str, Call], rounds: int, seconds: float) -> dict[str, float]:
    if case.unit in RATES:
        times = timing.device_times(calls, rounds, seconds)
        return {name: case.work / time / RATES[case.unit] for name, time in times.items()}
    if case.unit == "us":
        return {name: time * 1e6 for name, time in timing.host_times(calls, rounds).items()}
    return {name: size / 2**20 for name, size in timing.extra_memory(calls).items()}


def _run_case(
    selection: Selection, names: Sequence[str], turns: tuple[int, float] | None, number: int
) -> Row:
    """Check a case's contenders, which compiles their kernels, and give them any `turns`."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other workers have the other cores.
    case, row = selection.cases()[number]
    try:
        torch.manual_seed(0)
        calls = check(selection.build(case, "cuda"), names, case.dtype, row)
        if turns:
            row.values = _values(case, calls, *turns)
        del calls
    except Exception as failure:
        row.failures.setdefault(catalog.OURS, f"the case stopped: {reason(failure)}")
    torch.cuda.empty_cache()
    torch.cuda.synchronize()  # After a fault this raises, and so the worker is replaced.
    return row


def _run_cases(
    selection: Selection, names: Sequence[str], turns: tuple[int, float], jobs: int
) -> Iterator[Row]:
    """A case is timed in the process that compiled it, where its kernels and plans are loaded."""
    rows = [row for _, row in selection.cases()]
    # A group's shapes mostly share kernels, so the first of every group goes before any second.
    kinds = [(row.group, row.dtype) for row in rows]
    order = sorted(range(len(rows)), key=lambda number: kinds[:number].count(kinds[number]))
    with Workers(min(jobs, len(rows)), [__name__, "tlx.ops"]) as workers:
        compiled = workers.prepare(partial(_run_case, selection, names, None), order)
        for _ in tqdm(compiled, "Compiling", len(rows), leave=False, unit="case", disable=None):
            pass
        with tqdm(rows, "Timing", leave=False, unit="case", disable=None) as progress:
            for number, row in enumerate(progress):
                progress.set_postfix_str(row.title)
                try:
                    yield workers.finish(partial(_run_case, selection, names, turns), number)
                except WorkerError as failure:
                    yield replace(row, failures={catalog.OURS: f"the case stopped: {failure}"})


def measure(
    selection: Selection, peers: Sequence[str], rounds: int, seconds: float, jobs: int
) -> Results:
    """Run the selected cases on the first CUDA device. An interrupt keeps those that are done."""
    cases, own = selection.cases(), [path.name for path in selection.files]
    names = [catalog.OURS, *peers, *own]
    if len({catalog.OURS, *catalog.PEERS, *own}) <= len(catalog.PEERS) + len(own):
        raise BenchError(f"each file needs a name of its own, unlike a peer's: {', '.join(own)}")
    for path in selection.files:
        _definitions(path)
    if not cases:
        raise BenchError(f"no case's title contains {selection.match!r}")
    if not torch.cuda.is_available() or target_of(torch.device("cuda")) not in TARGETS:
        raise BenchError(
            "no Hopper or Blackwell GPU, MI300 or MI350 found; `--load FILE` shows saved results"
        )
    setup = {
        "device": torch.cuda.get_device_name(),
        "tlx": tlx.__version__,
        "triton": triton.__version__,
        "torch": str(torch.__version__),
        "cudnn": str(torch.backends.cudnn.version()),
        **flash_attention.versions(),
        "seed": str(selection.seed),
        "turns": f"{rounds} of {seconds * 1e3:g} ms",
    }
    rows: list[Row] = []
    try:
        rows.extend(_run_cases(selection, names, (rounds, seconds), jobs))
    except KeyboardInterrupt:
        if not rows:
            raise
        setup[INTERRUPTED] = f"after {len(rows)} of {len(cases)} cases"
    return Results(setup, rows)
