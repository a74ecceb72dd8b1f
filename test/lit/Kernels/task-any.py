# task_any meets on its own task's hardware barrier, and a lone warp needs none.
# RUN: %python %s | FileCheck %s

import tlx
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, WARPS: tl.constexpr):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=WARPS):
            tl.store(out, tlx.task_any(tl.load(x + tl.arange(0, 256)) > 0))


# CHECK-LABEL: .entry kernel
# CHECK: bar.red.or.pred %p{{[0-9]+}}, 2, 128,
# CHECK: vote.sync.any.pred
print(tlx.compile(kernel, tl.float32, tl.int32, WARPS=4).ir["ptx"])

# CHECK-LABEL: .entry kernel
# CHECK-NOT: bar.red
# CHECK: vote.sync.any.pred
print(tlx.compile(kernel, tl.float32, tl.int32, WARPS=1).ir["ptx"])
