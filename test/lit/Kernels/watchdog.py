# RUN: env TLX_WATCHDOG=1 TLX_WATCHDOG_SECONDS=0.25 %python %s | FileCheck %s
# RUN: env TLX_WATCHDOG=0 %python %s | FileCheck %s --check-prefix=OFF \
# RUN:   --implicit-check-not=tlx_watchdog --implicit-check-not=globaltimer

import tlx
import triton
import triton.language as tl


@triton.jit
def kernel(source):
    tiles = tlx.local_alloc((128,), tl.float32, 2)
    full = tlx.alloc_barriers(1)
    # CHECK: .visible .global .align 32 .b8 tlx_watchdog[

    # Once the launch is stopped, nothing signals a barrier or another CTA.
    # CHECK: ld.volatile.global.u64 stop, [tlx_watchdog]
    # CHECK: @%p{{[0-9]+}} mbarrier.arrive.expect_tx
    tlx.barrier_expect_bytes(full[0], 512)
    # CHECK: ld.volatile.global.u64 stop, [tlx_watchdog]
    # CHECK: @%p{{[0-9]+}} cp.async.bulk.shared::cluster.global
    tlx.async_load(source, tiles[0], bulk=True, barrier=full[0])

    # CHECK: mbarrier.try_wait.parity
    # CHECK-SAME: %globaltimer
    # CHECK-SAME: setp.lt.s64 test, stop, 250000000
    # CHECK-SAME: atom.global.cas.b64 stop, [tlx_watchdog], 0, now
    # CHECK-SAME: %ctaid.x
    # OFF: again: mbarrier.try_wait.parity{{[^;]*}}; @!done bra.uni again; }
    tlx.barrier_wait(full[0], 0)

    # CHECK: ld.volatile.global.u64 stop, [tlx_watchdog]
    # CHECK: @running st.shared::cluster
    tlx.remote_shmem_store(tiles[1], tlx.local_load(tiles[0]), 1)
    # CHECK: ld.volatile.global.u64 stop, [tlx_watchdog]
    # CHECK: @%p{{[0-9]+}} mbarrier.arrive.release.cluster.shared::cluster
    tlx.barrier_arrive(full[0], remote_cta_rank=1)


print(tlx.compile(kernel, tl.float32, ctas_per_cga=(2, 1, 1)).ir["ptx"])
