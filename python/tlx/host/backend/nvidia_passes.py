"""The passes of Triton's that choose register layouts for a lowered TLX kernel."""

from __future__ import annotations

from typing import Any

from triton._C.libtriton import ir, nvidia, passes
from triton.backends.nvidia.compiler import CUDABackend

from tlx.targets import Target

_LAST_WITH_ONLY_MMA_SYNC = 89


def stock_ttgir_as(module: Any, metadata: Any, options: Any, guest: Target, host: Target) -> Any:
    """Triton's own GPU IR for the target `guest`, to be lowered for `host`."""
    module = CUDABackend.make_ttgir(module, metadata, options, guest.arch)
    module.set_attr("ttg.target", ir.builder(module.context).get_string_attr(f"cuda:{host.arch}"))
    return module


def optimize_for_nvidia(
    module: Any, target: Target, has_tl_dot: bool, num_stages: int | None
) -> None:
    """Run them on `module`. With `num_stages`, also pipeline its loops.

    This is Triton's own sequence without what moves memory accesses or re-plans warps: the
    kernel's author has ordered those, with barriers that Triton cannot see.
    """
    manager = ir.pass_manager(module.context)
    dump = manager.enable_debug()
    gpu, nv = passes.ttgpuir, nvidia.passes.ttnvgpuir
    gpu.add_coalesce(manager)
    if has_tl_dot:
        gpu.add_f32_dot_tc(manager, True)
    gpu.add_remove_layout_conversions(manager)
    gpu.add_optimize_thread_locality(manager)
    if has_tl_dot:
        gpu.add_accelerate_matmul(manager)
        gpu.add_remove_layout_conversions(manager)
        gpu.add_optimize_dot_operands(manager, True)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_triton_licm(manager)
    gpu.add_combine_tensor_select_and_if(manager)
    if num_stages is not None:
        gpu.add_assign_latencies(manager, num_stages)
        gpu.add_schedule_loops(manager)
        gpu.add_pipeline(manager, num_stages, dump)
    gpu.add_coalesce_async_copy(manager)
    nv.add_tma_lowering(manager)
    gpu.add_remove_layout_conversions(manager)
    if has_tl_dot:
        gpu.add_reduce_data_duplication(manager)
        nv.add_fence_insertion(manager, target.arch)
        nv.add_lower_mma(manager)
    passes.ttir.add_loop_aware_cse(manager)
    passes.common.add_canonicalizer(manager)
    # Triton would put a `tl.dot` into tensor memory of its own, but a CTA allocates that once; and
    # under TLX_RUN_AS it must not use wgmma. So it is planned as for a chip with only `mma.sync`.
    string = ir.builder(module.context).get_string_attr
    if has_tl_dot and (target.has("tcgen05") or target.lowered_as):
        module.set_attr("ttg.target", string(f"cuda:{_LAST_WITH_ONLY_MMA_SYNC}"))
    manager.run(module, "tlx_optimize")
    module.set_attr("ttg.target", string(f"cuda:{target.arch}"))
