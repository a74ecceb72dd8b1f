"""Wraps the stages of Triton's back ends, and reaches into some of them."""

from __future__ import annotations

import functools
import subprocess
import types
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from triton._C.libtriton import amd, llvm, passes
from triton.backends.amd.compiler import HIPBackend
from triton.backends.nvidia import compiler as nvidia

from tlx.host.patching import wraps_method

Stage = Callable[[Any, dict[str, Any]], Any]  # From its input and the metadata to its output.
TOTAL_WARPS = "ttg.total-num-warps"  # The attribute of a module that counts the workers too.


class AmdLowering(Protocol):
    """Has a say inside AMD's `llir` stage."""

    def finish_llvm_dialect(self, module: Any) -> Any:
        """The module to translate to LLVM's IR in place of `module`."""

    def function_attributes(self) -> dict[str, str]:
        """What to add to the kernel's function, before LLVM optimizes it."""


# Set these around a stock stage.
warps_are_assigned = ContextVar("tlx_warps_are_assigned", default=False)  # NVIDIA's `llir`.
ptxas_logs: ContextVar[list[str] | None] = ContextVar("tlx_ptxas_logs", default=None)  # `cubin`.
amd_lowering: ContextVar[AmdLowering | None] = ContextVar("tlx_amd_lowering", default=None)


def dispatches_workers(lowered: Any) -> bool:
    """Whether a module that NVIDIA's `llir` stage has lowered sends any warps to tasks."""
    return "llvm.switch" in lowered.str_nodebug()


def _allocate_warp_groups(stock: Callable[..., Any], *args: Any) -> None:
    if not warps_are_assigned.get():
        stock(*args)


def _run_and_keep_log(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Triton deletes ptxas's log unread, and only the log tells of spills and serialized dots."""
    done = stock(*args, **kwargs)
    if (logs := ptxas_logs.get()) is not None and hasattr(kwargs.get("stderr"), "name"):
        logs.append(Path(kwargs["stderr"].name).read_text(errors="replace"))
    return done


def _to_llvm_module(stock: Callable[..., Any], module: Any, *args: Any) -> Any:
    lowering = amd_lowering.get()
    return stock(lowering.finish_llvm_dialect(module) if lowering else module, *args)


def _set_arguments_in_registers(stock: Callable[..., Any], kernel: Any) -> None:
    """Triton's last word on the kernel's function before LLVM optimizes it."""
    stock(kernel)
    if lowering := amd_lowering.get():
        for name, value in lowering.function_attributes().items():
            kernel.add_fn_attr(name, value)


def _add_stages(
    compilation: Any, stock: Any, backend: Any, stages: dict[str, Stage], options: Any, *args: Any
) -> None:
    stock(backend, stages, options, *args)
    own = compilation(options)
    for name in filter(functools.partial(hasattr, own), stages):
        stages[name] = functools.partial(getattr(own, name), stages[name])


def install(for_nvidia: type, for_amd: type, cache_key: Callable[[], str]) -> None:
    """Patch the back ends, whose hashes then end in `cache_key()`.

    Each compilation makes an object of its vendor's class from the launch's options. A method that
    is named for a stage runs in its place, with the stock `Stage` as its first argument.
    """
    for backend, compilation in ((nvidia.CUDABackend, for_nvidia), (HIPBackend, for_amd)):
        wraps_method(backend, "add_stages", functools.partial(_add_stages, compilation))
        wraps_method(backend, "hash", lambda stock, self: f"{stock(self)}-tlx-{cache_key()}")
    wraps_method(passes.ttgpuir, "add_allocate_warp_groups", _allocate_warp_groups)
    nvidia.subprocess = types.SimpleNamespace(**vars(subprocess))  # For that module alone.
    wraps_method(nvidia.subprocess, "run", _run_and_keep_log)
    wraps_method(llvm, "to_module", _to_llvm_module)
    wraps_method(amd, "set_all_fn_arg_inreg", _set_arguments_in_registers)
