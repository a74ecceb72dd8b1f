"""Run the cases: compile in parallel, then check and measure each case's contenders together."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import runpy
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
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
from tlx.bench.results import RATES, BenchError, Results, Row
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


def _reason(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:200]}"


@cache
def _definitions(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.resolve().parent))  # For the modules beside it.
    try:
        found = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise BenchError(f"cannot load {path}: {_reason(error)}") from error
    if not found.keys() & {"attention", "matmul"}:
        raise BenchError(f"{path} defines neither attention(q, k, v) nor matmul(a, b)")
    return found


def check(problem: Problem, names: Sequence[str], dtype: torch.dtype, row: Row) -> dict[str, Call]:
    """The calls of those of `names` that give the right result. `row` records the others."""
    reference = problem.reference()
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
            row.failures[name] = _reason(failure)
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


def _warm(selection: Selection, number: int, name: str) -> None:
    """Call one contender once, which leaves its kernels in the compilers' caches on disk."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other workers have the other cores.
    with contextlib.suppress(Exception):  # It fails again, and is reported, when it is checked.
        if prepare := selection.build(selection.cases()[number][0], "cuda").contenders.get(name):
            prepare()()
        torch.cuda.synchronize()
    torch.cuda.empty_cache()


def _compile(selection: Selection, names: Sequence[str], jobs: int) -> None:
    rows = [row for _, row in selection.cases()]
    # A group's shapes mostly share kernels, so the first of every group goes before any second.
    kinds = [(row.group, row.dtype) for row in rows]
    order = sorted(range(len(rows)), key=lambda number: kinds[:number].count(kinds[number]))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tlx.ops"])
    with ProcessPoolExecutor(jobs, context) as pool:
        futures = [
            pool.submit(_warm, selection, number, name) for number in order for name in names
        ]
        for _ in tqdm(as_completed(futures), "Compiling", len(futures), leave=False, disable=None):
            pass


def measure(
    selection: Selection, peers: Sequence[str], rounds: int, seconds: float, jobs: int
) -> Results:
    """Run the selected cases on the current CUDA device."""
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
    if jobs > 1:
        _compile(selection, names, min(jobs, len(cases)))
    with tqdm(cases, leave=False, disable=None) as progress:
        for case, row in progress:
            progress.set_description(row.title)
            try:
                torch.manual_seed(0)
                calls = check(selection.build(case, "cuda"), names, case.dtype, row)
                row.values = _values(case, calls, rounds, seconds)
            except Exception as failure:
                row.failures.setdefault(catalog.OURS, f"the case stopped: {_reason(failure)}")
    return Results(setup, [row for _, row in cases])
