"""Adds launch options that steer LLVM's AMDGPU back end."""

from __future__ import annotations

import dataclasses
import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from triton.backends.amd.compiler import HIPBackend, HIPOptions

from tlx.host.patching import wraps_method
from tlx.host.version import TRITON

# The command-line switch of LLVM's that each option turns on.
_SWITCHES = {
    "reverse_local_assignment": "greedy-reverse-local-assignment",
    "regclass_priority_trumps_globalness": "greedy-regclass-priority-trumps-globalness",
    "sink_insts_to_avoid_spills": "sink-insts-to-avoid-spills",
}
SUMS_IN_VGPRS = "amdgpu-mfma-vgpr-form"  # The default from Triton 3.7 on.
_NO_POST_SCHEDULER = "TRITON_DISABLE_POST_MISCHED"
# The function attributes that limit resources, with how many integers each takes.
_LIMITS = {
    "amdgpu-agpr-alloc": (1, 2),
    "amdgpu-flat-work-group-size": (2,),
    "amdgpu-max-num-workgroups": (3,),
    "amdgpu-num-sgpr": (1,),
    "amdgpu-num-vgpr": (1,),
    "amdgpu-waves-per-eu": (1, 2),
}
_FLAGS = (*_SWITCHES, "enable_sched_group_barrier_scheduler")
_MFMA_PER_LOAD = "sched_group_barrier_mfma_per_dwordx4"


@dataclasses.dataclass(frozen=True)
class TunedOptions(HIPOptions):
    """The options of a launch that names one of these. Others keep Triton's own class."""

    llvm_fn_attrs: Any = ()
    reverse_local_assignment: bool = False
    regclass_priority_trumps_globalness: bool = False
    sink_insts_to_avoid_spills: bool = False
    enable_sched_group_barrier_scheduler: bool = False
    sched_group_barrier_mfma_per_dwordx4: int = 4
    ctas_per_cga: None = None


def _function_attributes(value: Any) -> tuple[tuple[str, str], ...]:
    """From "name=value,name", or from pairs."""
    if isinstance(value, str):
        value = [item.partition("=")[::2] for item in value.split(",") if item.strip()]
    try:
        return tuple((name.strip(), text.strip()) for name, text in value)
    except (TypeError, ValueError, AttributeError):
        raise ValueError(
            f'llvm_fn_attrs is {value!r}; it must be "name=value,name" or pairs of strings'
        ) from None


def _check_limits(attributes: Any) -> None:
    """LLVM ends the process over one that it cannot parse."""
    for name, text in attributes:
        numbers = [number.strip().isdecimal() for number in text.split(",")]
        if name in _LIMITS and not (all(numbers) and len(numbers) in _LIMITS[name]):
            raise ValueError(
                f"{name} in llvm_fn_attrs is {text!r}; it takes "
                f"{' or '.join(map(str, _LIMITS[name]))} integer(s), and several need the "
                'form of pairs, as in [(name, "1,2")]'
            )


def _parse_options(stock: Callable[..., Any], backend: Any, given: dict[str, Any]) -> Any:
    options = stock(backend, given)
    _check_limits(_function_attributes(given.get("llvm_fn_attrs") or ()))
    names = (*_FLAGS, _MFMA_PER_LOAD, "ctas_per_cga", *(["llvm_fn_attrs"] * (TRITON < (3, 8))))
    if not any(name in given for name in names):
        return options
    if given.get("ctas_per_cga") is not None:
        raise ValueError(f"{options.arch} has no clusters; leave ctas_per_cga out, or pass None")
    own = {name: given[name] for name in names if given.get(name) is not None}
    for name in _FLAGS:
        if not isinstance(own.get(name, False), int):
            raise ValueError(f"{name} is {own[name]!r}; it must be True or False")
    if not isinstance(count := own.get(_MFMA_PER_LOAD, 1), int) or count < 1:
        raise ValueError(f"{_MFMA_PER_LOAD} is {count!r}; it must be a positive integer")
    own["llvm_fn_attrs"] = _function_attributes(given.get("llvm_fn_attrs") or ())
    fields = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
    return TunedOptions(**{**fields, **own})


def llvm_switches(options: Any, uses_tlx: bool) -> dict[str, str]:
    """The switches that this launch asks for, by the name that the user gave."""
    asked = {name: switch for name, switch in _SWITCHES.items() if getattr(options, name, False)}
    if uses_tlx and environment():
        asked[_NO_POST_SCHEDULER] = "disable-post-ra"
    return asked


def risky_attributes(options: Any) -> str:
    """Those of `llvm_fn_attrs` that limit resources, which LLVM may be unable to meet."""
    attributes = getattr(options, "llvm_fn_attrs", ())
    return ", ".join(f"{name}={text}" for name, text in attributes if name in _LIMITS)


def needed_switches(options: Any) -> list[str]:
    """Before Triton 3.7, LLVM gives an MFMA's result AGPRs even where it may have none."""
    allowed = dict(getattr(options, "llvm_fn_attrs", ())).get("amdgpu-agpr-alloc", "")
    has_none = allowed.split(",")[-1].strip() == "0"
    return [SUMS_IN_VGPRS] * (has_none and TRITON < (3, 7))


def kernel_name(llvm_ir: str) -> str:
    """What Triton's own stage would record."""
    return str(re.findall(r"define amdgpu_kernel void @(\w+)", llvm_ir)[0])


def environment() -> bool:
    """Whether the environment turns off LLVM's scheduling after register allocation."""
    return os.environ.get(_NO_POST_SCHEDULER) == "1"


# LLVM's switches belong to the process, and Triton never turns one off again.
_CODEGEN = """
import sys
from triton.backends.amd import compiler
from triton._C.libtriton import llvm
arch, fusion, *switches = sys.argv[1:]
options = compiler.HIPOptions(arch=arch, enable_fp_fusion=fusion == "True")
if hasattr(compiler, "get_llvm_flags"):
    compiler.get_llvm_flags = lambda arch: switches
else:
    stock = llvm.translate_to_asm
    llvm.translate_to_asm = lambda *args: stock(*args[:4], switches, *args[5:])
llvm.init_targets()
sys.stdout.write(compiler.HIPBackend.make_amdgcn(sys.stdin.read(), {}, options))
"""


def generate_in_child(
    switches: list[str], llvm_ir: str, options: Any
) -> subprocess.CompletedProcess[str]:
    """Run LLVM's back end with `switches` on. It writes the assembly to standard output."""
    command = [sys.executable, "-c", _CODEGEN, options.arch, str(options.enable_fp_fusion)]
    inherited = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "AMDGCN_ENABLE_DUMP": "0"}
    return subprocess.run(
        [*command, *switches], input=llvm_ir, env=inherited, capture_output=True, text=True
    )


def assembly_with(switches: list[str], llvm_ir: str, options: Any) -> str | None:
    """The assembly that LLVM makes with `switches` on, or None if it refuses them."""
    done = generate_in_child(switches, llvm_ir, options)
    return None if done.returncode else done.stdout


def _is_within_2gb(stock: Callable[..., bool], argument: Any) -> bool:
    """Before 3.8, Triton imports PyTorch here even for an argument that is not its tensor."""
    if sys.modules.get("torch") is not None:
        return stock(argument)
    return hasattr(argument, "ptr_range") and argument.ptr_range() < 2**31


def install() -> None:
    """Patch the options, and the specialization of pointers."""
    if TRITON < (3, 8):
        wraps_method(HIPBackend, "is_within_2gb", _is_within_2gb)
        HIPBackend.is_within_2gb = staticmethod(HIPBackend.is_within_2gb)
    wraps_method(HIPBackend, "parse_options", _parse_options)
