"""Dispatches an operator to the plan for its target, and runs or replays that plan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from tlx.ops._runtime.plan import ALIGNMENT, Plan, TensorSpec, bind
from tlx.ops._runtime.replay import Replayer
from tlx.ops._runtime.trace import Traced
from tlx.sim.settings import current_settings, is_simulating
from tlx.targets import TARGETS

_SIMULATED_SMS = 4  # Few, so that small problems loop over tiles as large ones do.
# For each operator, its planning functions by the capability that each needs.
_PLANNERS: dict[str, dict[str, Callable[..., Any]]] = {}


@functools.cache
def _properties(device: torch.device) -> Any:
    return torch.cuda.get_device_properties(device)


@functools.cache
def _gpu_name(device: torch.device) -> str:
    gpu = _properties(device)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm{gpu.major}{gpu.minor}"


def target_of(device: torch.device) -> str:
    """The GPU that a launch on `device` runs on or simulates, such as "sm90"; else "cpu"."""
    if is_simulating():
        return current_settings().target.name
    return _gpu_name(device) if device.type == "cuda" else device.type


@functools.cache
def planner(op: str, target: str) -> Callable[..., Any] | None:
    """The first of `op`'s planning functions whose capability `target` has."""
    fitting = (plan for needs, plan in _PLANNERS[op].items() if TARGETS[target].has(needs))
    return next(fitting, None)


def check_device(op: str, device: torch.device) -> None:
    """Require a device, real or simulated, on which `op` has a kernel."""
    if (target := target_of(device)) not in TARGETS:
        found = _properties(device).name if device.type == "cuda" else str(device)
        raise ValueError(
            f"tlx.ops.{op}: the tensors are on {found}; use a GPU of {', '.join(TARGETS)}, "
            "or run on the CPU under `with tlx.simulate():`"
        )
    if not planner(op, target):
        public = (name for name in _PLANNERS if name[0] != "_" and planner(name, target))
        others = " and ".join(public) or "none"
        raise ValueError(f"tlx.ops.{op} has no kernel for {target}, which has {others}")


def _on_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and not is_simulating()


class Launcher:
    """Runs `op` on arguments of which the first is a tensor, and gives its plan's results.

    Each keyword is a capability, with the function that plans for a target that has it. That takes
    an empty `Plan` and the arguments, with a `TensorSpec` for each tensor, and reads nothing else.
    """

    def __init__(self, op: str, **planners: Callable[..., Any]) -> None:
        self._op, _PLANNERS[op] = op, planners
        self._replayer = Replayer(self._run)

    def plan(self, *args: Any, target: str | None = None) -> Plan:
        """The plan of a call, for `target` or else for the arguments' device."""
        device = args[0].device
        if target is None:
            check_device(self._op.removesuffix("_backward"), device)
            target = target_of(device)
        if not (fill := planner(self._op, target)):
            raise ValueError(f"tlx.ops.{self._op} has no kernel for {target}")
        sms = _properties(device).multi_processor_count if _on_gpu(device) else _SIMULATED_SMS
        specs = [
            TensorSpec(slot, tuple(t.shape), t.stride(), t.dtype, t.data_ptr() % ALIGNMENT == 0)
            if isinstance(t, torch.Tensor)
            else t
            for slot, t in enumerate(args)
        ]
        plan = Plan(TARGETS[target], sms, len(args))
        plan.results = fill(plan, *specs)
        return plan

    def __call__(self, *args: Any) -> Any:
        device = args[0].device
        if device.type == "cuda" and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(*args)
        return self._replayer.call(args, {})

    def _run(self, *args: Any) -> Any:
        plan = self.plan(*args)
        tensors = plan.allocate(args)
        for launch in plan.launches:
            if isinstance(args[0], Traced):
                args[0].trace.launch(launch, tensors)
            else:
                launch.run(tensors)
        return bind(plan.results, tensors)
