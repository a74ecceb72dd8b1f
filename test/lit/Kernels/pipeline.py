# A producer and two consumers, from Python through the dialect to PTX.
# RUN: %python %s %t
# RUN: FileCheck %s --check-prefix=TLX --input-file=%t.tlx
# RUN: FileCheck %s --check-prefix=PLAN --input-file=%t.tlx-planned
# RUN: FileCheck %s --check-prefix=PTX --input-file=%t.ptx

import sys
from pathlib import Path

import tlx
import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, n):
    a_desc = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 64])
    b_desc = tl.make_tensor_descriptor(b, [n, n], [n, 1], [64, 64])
    c_desc = tl.make_tensor_descriptor(c, [n, n], [n, 1], [64, 64])
    # TLX: tlx.alloc : !tlx.array<3 x !tlx.buffer<128x64xf16>>
    # TLX: tlx.alloc_barriers count 1
    # TLX: tlx.alloc_barriers count 2
    # PLAN: tlx.alloc_barriers in {{.*}} count 1
    # PLAN: tlx.alloc_barriers in {{.*}} count 8
    ring = tlx.pipe(3, a_desc, b_desc, consumers=2)
    staging = tlx.local_alloc((64, 64), tl.float16, 2)
    # PTX: .reqntid 384
    # PTX: .maxnreg 168
    with tlx.async_tasks():
        # TLX: tlx.task warps 4 from 0 {
        # TLX: tlx.barrier_expect {{.*}} bytes 24576
        # TLX-COUNT-2: tlx.descriptor_load
        # PLAN: tlx.task warps 4 from 0 registers 40
        # PTX-DAG: setmaxnreg.dec.sync.aligned.u32 {{[[:space:]]*}}40
        # PTX-DAG: mbarrier.arrive.expect_tx.shared::cta.b64 _, {{.*}}, 24576
        # PTX-DAG: cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        with tlx.async_task("default"):
            for k in range(n // 64):
                ring.load(k, (a_desc, (0, k * 64)), (b_desc, (k * 64, 0)))
        # TLX: tlx.task warps 4 from 4 registers 232
        # TLX: tlx.task warps 4 from 8 registers 232
        # PTX-DAG: setmaxnreg.inc.sync.aligned.u32 {{[[:space:]]*}}232
        with tlx.async_task(num_warps=4, replicate=2, registers=232):
            me: tl.constexpr = tlx.async_task_replica_id()
            acc = tl.zeros((64, 64), tl.float32)
            for k in range(n // 64):
                left, right = ring.wait(k)
                # PLAN: tlx.dot_wait 0
                # PLAN-NOT: tlx.task_sync
                # PLAN: tlx.barrier_arrive {{.*}} {per_warp}
                # PTX-DAG: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16
                # PTX-DAG: wgmma.wait_group.sync.aligned 0
                acc = tlx.async_dot(tlx.local_slice(left, (me * 64, 0), (64, 64)), right, acc)
                acc = tlx.async_dot_wait(0, acc)
                ring.release(k)
            # PLAN: tlx.local_store
            # PLAN-NEXT: tlx.fence "async_shared"
            # PLAN: tlx.task_sync
            # PLAN-NEXT: tlx.descriptor_store
            # PTX-DAG: cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
            # PTX-DAG: cp.async.bulk.wait_group 0
            tlx.local_store(staging[me], acc.to(tl.float16))
            tlx.async_descriptor_store(c_desc, staging[me], (me * 64, 0))
            tlx.async_descriptor_store_wait(0)


compiled = tlx.compile(gemm, tl.float16, tl.float16, tl.float16, 256)
for stage in ("tlx", "tlx-planned", "ptx"):
    Path(f"{sys.argv[1]}.{stage}").write_text(compiled.ir[stage])
