"""Decides whether an operation goes to `tlx.ops`, by timing both ways on the GPU."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch.fx import Node

from tlx import timing
from tlx.ops._runtime.trace import KERNELS
from tlx.pytorch import _graphs
from tlx.pytorch._decisions import Decision
from tlx.pytorch._graphs import Unsuited
from tlx.sim.settings import is_simulating

_MIN_SPEEDUP = 1.03  # Two timings of one kernel differ by nearly as much.
_TRIALS = 3
_MIN_SECONDS = 30e-6  # Less than any call of ours takes the host, so not worth compiling.


@dataclass
class Rewrite:
    """New nodes that are in the graph, but not yet used."""

    changes: dict[Node, Node]  # Each old node's successor.
    inputs: list[Node]  # Tensors from which both ways can be computed.
    ours: list[Node]  # What to time.
    theirs: list[Node]
    constants: list[Node] = field(default_factory=list)  # Computed once, outside the timing.
    compiled_rival: bool = False  # Whether Inductor writes kernels for `theirs`.
    compiled_ours: bool = False  # And for `ours`.
    samples: dict[Node, Callable[[], torch.Tensor]] = field(default_factory=dict)  # Not random.
    key: Hashable = None  # What else the times depend on, besides the problem and the layouts.


class Candidate(abc.ABC):
    """An operation of a kind that `tlx.ops` has."""

    op: str
    node: Node
    problem: str

    @abc.abstractmethod
    def rewrite(self) -> Rewrite:
        """Add the replacement to the graph, or raise `Unsuited`. It may add to `problem`."""


@dataclass(frozen=True)
class _Verdict:
    replace: bool
    reason: str
    speedup: float | None = None


_verdicts: dict[Hashable, _Verdict] = {}  # Layers repeat, within a graph and from graph to graph.


def _layout(node: Node) -> tuple[Any, ...]:
    fake = _graphs.value(node)
    offset = _graphs.hints([fake.storage_offset()])[0] % 8  # Whether it is aligned.
    return _graphs.hints(fake.shape), _graphs.hints(fake.stride()), offset, fake.dtype, fake.device


def _sample(node: Node, generator: torch.Generator) -> torch.Tensor:
    """Random values, as the card's speed depends on them, laid out as `node`'s."""
    shape, strides, offset, dtype, device = _layout(node)
    size = offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    if dtype.is_floating_point:
        flat = torch.randn(size, generator=generator, dtype=torch.half, device=device).to(dtype)
    else:  # They may be indices.
        flat = torch.full((size,), dtype == torch.bool, dtype=dtype, device=device)
    return flat.as_strided(shape, strides, offset)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} us"


def _times(calls: timing.Calls) -> dict[str, float]:
    """Our worst trial. A win must repeat, as a card that is bound by power drifts."""
    trials = []
    for _ in range(_TRIALS):
        trials.append(times := timing.device_times(calls, rounds=2, seconds=0.01))
        if times["theirs"] < times["ours"] * _MIN_SPEEDUP:
            break
    return min(trials, key=lambda times: times["theirs"] / times["ours"])


def _measure(rewrite: Rewrite, device: torch.device, in_cuda_graph: bool) -> _Verdict:
    generator = torch.Generator(device)  # The user's random numbers stay as they were.
    inputs: dict[Node, Any] = {node: _sample(node, generator) for node in rewrite.inputs}
    for node, make in rewrite.samples.items():
        inputs[node].copy_(make())
    inputs |= zip(rewrite.constants, _graphs.runner({}, rewrite.constants)(), strict=True)
    rival = _graphs.compiled_runner if rewrite.compiled_rival else _graphs.runner
    calls = {"theirs": rival(inputs, rewrite.theirs)}
    count = sum(node.target in KERNELS for node in _graphs.between(inputs, rewrite.ours))
    floor = _MIN_SECONDS * max(1, count)
    if not in_cuda_graph and timing.device_times(calls, 1, 0)["theirs"] < floor:
        return _Verdict(False, "it is too short to gain outside a CUDA graph")
    own = _graphs.compiled_runner if rewrite.compiled_ours else _graphs.runner
    calls["ours"] = own(inputs, rewrite.ours)
    times = _times(calls)
    ours, theirs = times["ours"], times["theirs"]
    speedup = theirs / ours
    found = f"{_microseconds(ours)} against PyTorch's {_microseconds(theirs)}"
    if speedup < _MIN_SPEEDUP:
        return _Verdict(False, f"not clearly faster, at {found}", speedup)
    if not in_cuda_graph:
        # The least, as the compiler's other processes may be keeping the cores busy.
        trials = [timing.host_times(calls, rounds=1, count=5) for _ in range(_TRIALS)]
        host, their_host = (min(trial[way] for trial in trials) for way in ("ours", "theirs"))
        if host > max(theirs, their_host):  # A slow host is as slow to launch PyTorch's.
            reason = f"{found}, but a launch takes {_microseconds(host)} outside a CUDA graph"
            return _Verdict(False, reason, speedup)
    return _Verdict(True, f"{speedup:.2f} times as fast, at {found}", speedup)


class Chooser:
    """Replaces or leaves candidates."""

    def __init__(self, only_if_faster: bool) -> None:
        self._only_if_faster = only_if_faster

    def settle(self, candidate: Candidate) -> Decision:
        """Decide, and leave only the chosen way in the graph."""
        rewrite = Rewrite({}, [], [], [])
        try:
            rewrite = candidate.rewrite()
            verdict = self._judge(candidate, rewrite)
        except Unsuited as reason:
            verdict = _Verdict(False, str(reason))
        if verdict.replace:
            for old, new in rewrite.changes.items():
                _graphs.replace(old, new)
        changes = rewrite.changes
        _graphs.erase_unused([*changes, *changes.values(), *rewrite.ours, *rewrite.theirs])
        source = _graphs.source_line(candidate.node)
        facts = verdict.replace, verdict.reason, verdict.speedup
        return Decision(candidate.op, candidate.problem, source, *facts)

    def _judge(self, candidate: Candidate, rewrite: Rewrite) -> _Verdict:
        if not self._only_if_faster:
            return _Verdict(True, "it is supported")
        if is_simulating():
            return _Verdict(True, "it is supported, and the simulator has no times")
        if torch.are_deterministic_algorithms_enabled() or inductor_config.deterministic:
            raise Unsuited(
                'a choice by timing is not deterministic; set "tlx.replace": "supported"'
            )
        in_cuda_graph = bool(inductor_config.triton.cudagraphs)
        rivals = tuple(node.target for node in rewrite.theirs)
        settings = in_cuda_graph, rewrite.compiled_rival and inductor_config.max_autotune
        key = candidate.problem, rewrite.key, settings, rivals, *map(_layout, rewrite.inputs)
        if key not in _verdicts:
            device = _graphs.value(rewrite.inputs[0]).device
            try:
                with _graphs.real_tensors(), torch.cuda.device(device):
                    _verdicts[key] = _measure(rewrite, device, in_cuda_graph)
            except torch.OutOfMemoryError:
                raise Unsuited("the GPU has too little free memory to time it") from None
            except timing.WaitsForDevice:
                raise Unsuited("the host could not keep ahead of the GPU to time it") from None
        return _verdicts[key]
