"""What a kernel calls. Each primitive checks its arguments once, for compiler and simulator."""

# `name as name` tells type checkers and editors that the name is exported.
# ruff: noqa: I001  (It would give each such name a statement of its own.)
from typing import TYPE_CHECKING

from tlx.language.aliasing import (
    reuse_group as reuse_group,
    reuse_group_ir_type as reuse_group_ir_type,
    reuse_group_type as reuse_group_type,
    storage_alias_spec as storage_alias_spec,
    storage_alias_spec_type as storage_alias_spec_type,
    storage_alias_spec_type_class as storage_alias_spec_type_class,
)
from tlx.language.amd import (
    amd_sched_barrier as amd_sched_barrier,
    buffer_atomic_add as buffer_atomic_add,
    buffer_load as buffer_load,
    buffer_load_to_local as buffer_load_to_local,
    buffer_store as buffer_store,
    rematerialized_range as rematerialized_range,
    warp_pipeline_stage as warp_pipeline_stage,
)
from tlx.language.arithmetic import stoch_round as stoch_round, warp_redux as warp_redux
from tlx.language.barriers import (
    alloc_barriers as alloc_barriers,
    alloc_warp_barrier as alloc_warp_barrier,
    barrier_arrive as barrier_arrive,
    barrier_expect_bytes as barrier_expect_bytes,
    barrier_wait as barrier_wait,
    fence as fence,
    fence_async_shared as fence_async_shared,
    named_barrier_arrive as named_barrier_arrive,
    named_barrier_wait as named_barrier_wait,
)
from tlx.language.buffers import (
    local_alloc as local_alloc,
    local_gather as local_gather,
    local_load as local_load,
    local_reinterpret as local_reinterpret,
    local_reshape as local_reshape,
    local_scatter as local_scatter,
    local_slice as local_slice,
    local_store as local_store,
    local_trans as local_trans,
    local_transpose as local_transpose,
    local_view as local_view,
)
from tlx.language.cluster import (
    async_remote_shmem_copy as async_remote_shmem_copy,
    async_remote_shmem_store as async_remote_shmem_store,
    cluster_barrier as cluster_barrier,
    cluster_cta_rank as cluster_cta_rank,
    cluster_size_1d as cluster_size_1d,
    fence_mbarrier_init_cluster as fence_mbarrier_init_cluster,
    remote_shmem_store as remote_shmem_store,
    remote_view as remote_view,
)
from tlx.language.copies import (
    async_load as async_load,
    async_load_commit_group as async_load_commit_group,
    async_load_wait_group as async_load_wait_group,
    async_store as async_store,
)
from tlx.language.dependent_launch import (
    gdc_launch_dependents as gdc_launch_dependents,
    gdc_wait as gdc_wait,
)
from tlx.language.dots import async_dot as async_dot, async_dot_wait as async_dot_wait
from tlx.language.flags import (
    counter_next as counter_next,
    flag_signal as flag_signal,
    flag_wait as flag_wait,
)
from tlx.language.gfx1250 import (
    amd_descriptor_prefetch_tensor as amd_descriptor_prefetch_tensor,
    async_amd_descriptor_load as async_amd_descriptor_load,
    async_amd_descriptor_load_fused as async_amd_descriptor_load_fused,
    async_amd_descriptor_store as async_amd_descriptor_store,
    async_amd_descriptor_wait as async_amd_descriptor_wait,
    require_amd_wmma_layout as require_amd_wmma_layout,
    update_tensor_descriptor as update_tensor_descriptor,
)
from tlx.language.launch_control import (
    CLCPipelineContext as CLCPipelineContext,
    _alloc_clc_responses as _alloc_clc_responses,
    _clc_issue as _clc_issue,
    _clc_query as _clc_query,
    clc_consumer as clc_consumer,
    clc_create_context as clc_create_context,
    clc_producer as clc_producer,
    clc_response as clc_response,
    clc_response_type as clc_response_type,
)
from tlx.language.layouts import (
    DummyRegisterLayoutEncoding as DummyRegisterLayoutEncoding,
    dump_layout as dump_layout,
    layout as layout,
    layout_encoding as layout_encoding,
    nv_mma_shared_layout_encoding as nv_mma_shared_layout_encoding,
    padded_shared_layout_encoding as padded_shared_layout_encoding,
    shared_layout_encoding as shared_layout_encoding,
    shared_linear_layout_encoding as shared_linear_layout_encoding,
    swizzled_layout as swizzled_layout,
    swizzled_shared_layout_encoding as swizzled_shared_layout_encoding,
)
from tlx.language.paging import Pages as Pages, lookup_pages as lookup_pages
from tlx.language.pins import (
    amd_mfma_layout as amd_mfma_layout,
    assert_same_layout as assert_same_layout,
    dot_operand_layout as dot_operand_layout,
    extract_slice as extract_slice,
    release_layout as release_layout,
    require_layout as require_layout,
    zeros as zeros,
)
from tlx.language.pipes import Pipe as Pipe, pipe as pipe
from tlx.language.registers import (
    amd_mfma_commit as amd_mfma_commit,
    amd_register_handoff as amd_register_handoff,
    amd_register_resident as amd_register_resident,
    amd_scheduled_mfma as amd_scheduled_mfma,
    assume_uniform as assume_uniform,
    dot_scaled as dot_scaled,
)
from tlx.language.scopes import scope as scope
from tlx.language.tasks import (
    async_task as async_task,
    async_task_replica_id as async_task_replica_id,
    async_tasks as async_tasks,
)
from tlx.language.tensor_cores import (
    async_dot_scaled as async_dot_scaled,
    tcgen05_commit as tcgen05_commit,
)
from tlx.language.tensor_memory import (
    TMemCTAMode as TMemCTAMode,
    subslice as subslice,
    tensor_memory_layout_encoding as tensor_memory_layout_encoding,
    tmem_copy as tmem_copy,
)
from tlx.language.tile_schedulers import (
    TileScheduler as TileScheduler,
    tile_scheduler as tile_scheduler,
)
from tlx.language.tma import (
    allocate_tensor_descriptor as allocate_tensor_descriptor,
    async_descriptor_load as async_descriptor_load,
    async_descriptor_prefetch_tensor as async_descriptor_prefetch_tensor,
    async_descriptor_store as async_descriptor_store,
    async_descriptor_store_wait as async_descriptor_store_wait,
    make_tensor_descriptor as make_tensor_descriptor,
    reinterpret_tensor_descriptor as reinterpret_tensor_descriptor,
    tensor_descriptor_ptr as tensor_descriptor_ptr,
    tensor_descriptor_ptr_type as tensor_descriptor_ptr_type,
)
from tlx.language.types import (
    async_token as async_token,
    buffered_tensor as buffered_tensor,
    buffered_tensor_type as buffered_tensor_type,
    mbarrier as mbarrier,
    mbarrier_type as mbarrier_type,
    storage_kind as storage_kind,
)
from tlx.language.utilities import (
    clock64 as clock64,
    dtype_of as dtype_of,
    get_fp8_format_name as get_fp8_format_name,
    prefetch as prefetch,
    size_of as size_of,
    target_name as target_name,
    task_any as task_any,
    thread_id as thread_id,
    vote_ballot_sync as vote_ballot_sync,
)

if not TYPE_CHECKING:  # A type checker takes the names from the imports, as this does.
    __all__ = sorted(
        name
        for name, value in globals().items()
        if getattr(value, "__module__", "").startswith(f"{__name__}.")
    )
