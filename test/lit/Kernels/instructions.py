# The PTX that each primitive becomes.
# RUN: %python %s | FileCheck %s

import tlx
import triton
import triton.language as tl


def show(*args, **options):
    return lambda kernel: print(tlx.compile(kernel, *args, **options).ir["ptx"])


# CHECK-LABEL: .entry barriers
@show(5)
@triton.jit
def barriers(n):
    # CHECK: mbarrier.init.shared::cta.b64 [{{.*}} + 0], 256;
    each = tlx.alloc_warp_barrier(1, num_warps=4, num_arrivals=2)
    # CHECK: {{^[[:space:]]*}}mbarrier.arrive.shared::cta.b64 _,
    tlx.barrier_arrive(each[0])
    # CHECK: bra over; again: mbarrier.try_wait.parity.shared::cta
    tlx.barrier_wait(each[0], n, pred=n > 2)
    # CHECK: bar.arrive
    tlx.named_barrier_arrive(9, 256)
    # CHECK: bar.sync %r{{[0-9]+}}, %r
    tlx.named_barrier_wait(n, 256)
    # CHECK: fence.acq_rel.gpu
    tlx.fence("gpu")
    # CHECK: fence.acq_rel.sys
    tlx.fence("sys")
    # CHECK: fence.proxy.async.shared::cta
    tlx.fence_async_shared()


# CHECK-LABEL: .entry descriptors
@show(tl.float32, 64)
@triton.jit
def descriptors(x, n):
    slots = tlx.allocate_tensor_descriptor(2)
    # CHECK: tensormap.replace.tile.swizzle_mode
    # CHECK: fence.proxy.tensormap::generic.acquire.gpu
    tlx.make_tensor_descriptor(slots[1], x, [n, n], [n, 1], [16, 32])
    desc = tlx.reinterpret_tensor_descriptor(slots[1], [16, 32], tl.float32)
    # CHECK: prefetch.tensormap
    tlx.prefetch(desc, tensormap=True)
    # CHECK: cp.async.bulk.prefetch.tensor.2d.L2.global
    tlx.async_descriptor_prefetch_tensor(desc, (0, 0))
    tile, full = tlx.local_alloc((16, 32), tl.float32, 1), tlx.alloc_barriers(1)
    # CHECK: createpolicy.fractional.L2::evict_first
    # CHECK: cp.async.bulk.tensor.2d{{.*}}complete_tx::bytes.L2::cache_hint
    tlx.async_descriptor_load(desc, tile, (0, 0), full, eviction_policy="evict_first")
    # CHECK: cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group
    # CHECK: cp.async.bulk.commit_group
    tlx.async_descriptor_store(desc, tile, (16, 0), store_reduce="add")
    # CHECK: cp.async.bulk.wait_group.read 1
    tlx.async_descriptor_store_wait(1, read_only=True)


# CHECK-LABEL: .entry copies
@show(tl.float32, 64)
@triton.jit
def copies(x, n):
    rows, full = tlx.local_alloc((512,), tl.float32, 2), tlx.alloc_barriers(1)
    at = tl.arange(0, 512)
    # CHECK: cp.async.cg.shared.global {{.*}}, 0x10,
    tlx.async_load(x + at, rows[0], mask=at < n)
    # CHECK: cp.async.commit_group
    tlx.async_load_commit_group()
    # CHECK: cp.async.wait_group 2
    # CHECK: {{bar(rier)?.sync}}
    tlx.async_load_wait_group(2)
    # CHECK: cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
    tlx.async_load(x, rows[1], bulk=True, bulk_size=n, barrier=full)
    # CHECK: cp.async.bulk.global.shared::cta.bulk_group
    tlx.async_store(x, rows[0], 2048)
    # CHECK: ld.shared.b32
    picked = tlx.local_gather(rows[0], at % n, 0)
    # CHECK: st.shared.b32
    tlx.local_scatter(rows[1], picked, at ^ 1, 0)
    # CHECK: prefetch.global.L1
    tlx.prefetch(x + at, "L1")


# CHECK-LABEL: .entry cluster
# CHECK: .reqnctapercluster 2, 2, 1
@show(tl.float32, 64, ctas_per_cga=(2, 2, 1))
@triton.jit
def cluster(x, n):
    # CHECK: mbarrier.init
    # CHECK: fence.mbarrier_init.release.cluster
    # CHECK: barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned
    desc = tl.make_tensor_descriptor(x, [n], [1], [128])
    rows, full = tlx.local_alloc((128,), tl.float32, 2), tlx.alloc_barriers(1)
    # CHECK: cp.async.bulk.tensor.1d{{.*}}.multicast::cluster
    tlx.async_descriptor_load(desc, rows[0], (0,), full, multicast_targets=(0, 3))
    peer = tlx.cluster_cta_rank() ^ 1
    # CHECK: mbarrier.arrive.shared::cluster
    tlx.barrier_arrive(full, remote_cta_rank=peer)
    # CHECK: st.async.shared::cluster.mbarrier::complete_tx::bytes.b32
    tlx.async_remote_shmem_store(rows[1], tlx.local_load(rows[0]), peer, full)
    # CHECK: cp.async.bulk.shared::cluster.shared::cta.mbarrier{{.*}}, 512,
    tlx.async_remote_shmem_copy(rows[1], rows[0], peer, full)
    # CHECK: barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned
    tlx.cluster_barrier()


# CHECK-LABEL: .entry dots
@show(tl.float32)
@triton.jit
def dots(out):
    e4, e5 = tlx.local_alloc((64, 64), tl.float8e4nv, 1), tlx.local_alloc((64, 64), tl.float8e5, 1)
    # CHECK: wgmma.mma_async.sync.aligned.m64n64k32.f32.e4m3.e5m2
    acc = tlx.async_dot(e4, tlx.local_trans(e5))
    wide = tlx.local_alloc((64, 32), tl.float32, 1)
    # CHECK: wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32
    acc = tlx.async_dot(wide, tlx.local_trans(wide), acc)
    small = tlx.local_alloc((64, 64), tl.int8, 1)
    # CHECK: wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8
    exact = tlx.async_dot(small, tlx.local_trans(small))
    # CHECK: wgmma.wait_group.sync.aligned 1
    acc = tlx.async_dot_wait(1, acc)
    # CHECK: wgmma.wait_group.sync.aligned 0
    tl.store(out, tl.sum(acc + tlx.async_dot_wait(0, exact)))


# CHECK-LABEL: .entry utilities
@show(tl.int64)
@triton.jit
def utilities(out):
    # CHECK-DAG: %clock64
    # CHECK-DAG: %tid.x
    # CHECK-DAG: vote.sync.ballot.b32
    tl.store(out, tlx.clock64() + tlx.vote_ballot_sync(-1, tlx.thread_id(0) % 3 == 0))
