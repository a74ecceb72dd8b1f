"""Where Triton puts a compiled kernel's storages and scratch in shared memory."""

from __future__ import annotations

from typing import Any

from triton._C.libtriton import ir, nvidia, passes
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.compiler.compiler import make_backend

from tlx.host.backend import amd_passes, exchange
from tlx.host.backend.stages import TOTAL_WARPS
from tlx.host.version import TRITON


def _parse(ttgir: str, facts: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    make_backend(facts.target).load_dialects(context)
    return exchange.from_text(ttgir, context)


def _allocate(module: Any, facts: Any) -> int:
    if facts.target.backend == "cuda":
        manager = ir.pass_manager(module.context)
        version = get_ptx_version_from_options(facts, facts.target.arch)
        nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, facts.target.arch, version)
        manager.run(module, "tlx_allocate")
    else:
        amd_passes.mark_scratch(module, facts)
    return int(module.get_int_attr("ttg.shared"))


def shared_bytes(ttgir: str, facts: Any) -> int:
    """What Triton's allocator gives a module as it stands. `facts` are a kernel's metadata."""
    return _allocate(_parse(ttgir, facts), facts)


def allocated_ir(ttgir: str, facts: Any) -> tuple[str, int]:
    """A kernel's GPU IR with an `allocation.offset` on each user of memory, and the total.

    Triton keeps no stage that has the offsets, so its allocator runs again.
    """
    module = _parse(ttgir, facts)
    manager = ir.pass_manager(module.context)
    if facts.target.backend == "cuda":
        passes.ttgpuir.add_combine_tensor_select_and_if(manager)
        if module.get_int_attr(TOTAL_WARPS) is None:
            takes_a_flag = TRITON >= (3, 8)
            passes.ttgpuir.add_allocate_warp_groups(manager, *[False] * takes_a_flag)
    passes.convert.add_scf_to_cf(manager)
    passes.gluon.add_inliner(manager)
    manager.run(module, "tlx_prepare_allocation")
    total = _allocate(module, facts)
    return exchange.generic_text(module), total
