"""What this machine has of the things that TLX needs, and whether each is supported."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from typing import NamedTuple

import triton

import tlx
from tlx.host import tools
from tlx.host.runtime import cuda
from tlx.host.version import TRITON
from tlx.targets import DEFAULT_TARGET, TARGETS, Target

_OLDEST_TORCH = "2.11"
RUN_ON_HARDWARE = ("sm90",)  # The targets that `make test-gpu` has passed on.
_SUPPORTED = "supported"


class Finding(NamedTuple):
    """One line of the survey. `blocks` if no kernel can run until it is put right."""

    subject: str
    found: str
    verdict: str = _SUPPORTED
    blocks: bool = False


@dataclass(frozen=True)
class Machine:
    """`gpu` is the target of the current GPU, if TLX can use it."""

    findings: tuple[Finding, ...]
    gpu: Target | None

    def __str__(self) -> str:
        width = max(len(each.found) for each in self.findings)
        lines = (f"  {f.subject:8} {f.found:{width}}  {f.verdict}" for f in self.findings)
        return "\n".join([f"TLX {tlx.__version__} on Python {platform.python_version()}", *lines])


def _pytorch() -> Finding:
    try:
        import torch
    except ModuleNotFoundError as missing:
        if missing.name != "torch":
            raise
        return Finding("PyTorch", "none", "needed by tlx.ops: `pip install torch`", blocks=True)
    if torch.__version__ < _OLDEST_TORCH:
        advice = f"not supported: tlx.ops needs {_OLDEST_TORCH} or later"
        return Finding("PyTorch", torch.__version__, advice, blocks=True)
    if TRITON >= (3, 8) and torch.__version__ < "2.12":
        limit = "supported, but with this Triton torch.compile cannot trace your kernels"
        return Finding("PyTorch", torch.__version__, limit)
    return Finding("PyTorch", torch.__version__)


def _gpu() -> tuple[Finding, Target | None]:
    import torch

    from tlx.ops._runtime.launch import target_of

    if tlx.is_simulating():
        return Finding("GPU", "not used", "the simulator is switched on"), None
    if not torch.cuda.is_available():
        if cuda.has_driver() and not torch.version.cuda:
            return Finding("GPU", "none", "NVIDIA's driver is here, but PyTorch lacks CUDA"), None
        return Finding("GPU", "none", "not needed: kernels run in the CPU simulator"), None
    name = target_of(torch.device("cuda", torch.cuda.current_device()))
    found = f"{torch.cuda.get_device_name()} ({name})"
    if not (target := TARGETS.get(name)):
        return Finding("GPU", found, f"not supported: TLX has {', '.join(TARGETS)}"), None
    if (3, target.min_triton) > TRITON:
        return Finding("GPU", found, f"needs Triton 3.{target.min_triton} or later"), None
    if name not in RUN_ON_HARDWARE:
        untried = "supported, but we have never run on one: please send us `make report`"
        return Finding("GPU", found, untried), target
    return Finding("GPU", found), target


def _ptxas(target: Target) -> Finding:
    if not target.has("ptx"):
        return Finding("ptxas", "not used", "Triton has its own assembler for AMD")
    if not (ptxas := tools.ptxas(target.arch)):
        return Finding("ptxas", "none", "reinstall Triton, which brings one", blocks=True)
    is_tritons = ptxas.path.startswith(triton.__path__[0])
    found = f"{ptxas.version} ({'from Triton' if is_tritons else ptxas.path})"
    if ptxas.ptx < target.min_ptx:
        advice = f"too old for {target.name}, which needs PTX {target.min_ptx}: upgrade Triton"
        return Finding("ptxas", found, advice, blocks=True)
    return Finding("ptxas", found)


def survey() -> Machine:
    """Look at Triton, PyTorch, the GPU and ptxas. `import tlx` has refused any other Triton."""
    findings, gpu = [Finding("Triton", triton.__version__), pytorch := _pytorch()], None
    if not pytorch.blocks:
        found, gpu = _gpu()
        findings.append(found)
    findings.append(_ptxas(gpu or TARGETS[DEFAULT_TARGET]))
    if gpu and not tools.c_compiler():
        advice = "Triton needs a C compiler to launch on a GPU: install gcc, or set CC"
        findings.append(Finding("cc", "none", advice, blocks=True))
    return Machine(tuple(findings), gpu)
