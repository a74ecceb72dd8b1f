"""The passes of Triton's that choose register layouts for a lowered AMD kernel.

This is Triton's own sequence without what moves memory accesses: the kernel's author has ordered
those. It comes in parts, between which tlx-opt does its share.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from triton import knobs
from triton._C.libtriton import amd, ir, passes

from tlx.host.version import TRITON
from tlx.targets import TARGETS

_gpu, _amd = passes.ttgpuir, amd.passes.ttgpuir

_PACKED_K_BYTES = 64  # 16 bytes for each of the 4 lanes that share a row.


@contextmanager
def _running_on(module: Any, name: str) -> Iterator[Any]:
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    yield manager
    manager.run(module, name)


def _kpack(options: Any, dot_k_bytes: Sequence[int]) -> int:
    """How many MFMAs one read of LDS feeds. On gfx942 it takes two to fill 16 bytes.

    Triton gets the 4 x 64 MFMAs of a narrow dot wrong when they are packed,
    and crashes on a packed fp32 dot whose K is 16.
    """
    is_narrow = TARGETS[options.arch].has("mfma") and not TARGETS[options.arch].has(
        "wide_lds_reads"
    )
    packs = is_narrow and min(dot_k_bytes, default=0) >= _PACKED_K_BYTES
    return max(options.kpack, 2 if packs else 1)


def choose_layouts(
    module: Any, options: Any, pipeline_loops: bool, dot_k_bytes: Sequence[int]
) -> None:
    """Give loads, stores, copies and dots their layouts."""
    kpack = options.kpack if pipeline_loops else _kpack(options, dot_k_bytes)
    with _running_on(module, "tlx_choose_layouts") as manager:
        _gpu.add_coalesce(manager)
        _gpu.add_f32_dot_tc(manager, False)
        _gpu.add_remove_layout_conversions(manager)
        _gpu.add_optimize_thread_locality(manager)
        _amd.add_accelerate_matmul(manager, options.arch, options.matrix_instr_nonkdim, kpack)
        _gpu.add_remove_layout_conversions(manager)
        _amd.add_optimize_epilogue(manager)
        _amd.add_optimize_dot_operands(manager, options.arch)
        _amd.add_hoist_layout_conversions(manager)
        passes.common.add_canonicalizer(manager)
        passes.ttir.add_triton_licm(manager)
        if pipeline_loops:
            _amd.add_schedule_loops(manager, options.num_stages)
            _amd.add_pipeline(manager, False, False)
        _amd.add_coalesce_async_copy(manager, options.arch)
        if TARGETS[options.arch].has("tdm"):
            _amd.add_convert_to_tensor_ops(manager)
        passes.common.add_canonicalizer(manager)


def remove_conversions(module: Any) -> None:
    """Spread those layouts through the rest of the kernel."""
    with _running_on(module, "tlx_remove_conversions") as manager:
        passes.common.add_canonicalizer(manager)
        _gpu.add_remove_layout_conversions(manager)
        _gpu.add_reduce_data_duplication(manager)
        passes.common.add_canonicalizer(manager)


def finish(module: Any, options: Any, split_pointers: bool) -> None:
    """Use buffer instructions for the other accesses that allow it, and clean up."""
    with _running_on(module, "tlx_finish") as manager:
        if knobs.amd.use_buffer_ops and split_pointers:
            _amd.add_canonicalize_pointers(manager)
            passes.common.add_canonicalizer(manager)
        if knobs.amd.use_buffer_ops:
            _amd.add_convert_to_buffer_ops(
                manager,
                options.arch,
                False,  # Atomics: it cannot lower an exchange, and before 3.8 loses old values.
                knobs.amd.buffer_ops_analyze_small_tensor_range,
            )
        passes.common.add_canonicalizer(manager)
        passes.common.add_cse(manager)


def mark_scratch(module: Any, options: Any) -> None:
    """Give each op that needs scratch LDS an `allocation.offset`."""
    with _running_on(module, "tlx_mark_scratch") as manager:
        _amd.add_allocate_shared_memory(manager, *([options.arch] if TRITON >= (3, 8) else []))
