# What flags and dependent launches become, and the fences around them.
# RUN: %python %s | FileCheck %s

import tlx
import triton
import triton.language as tl


@triton.jit
def handover(x, flags, n):
    tlx.gdc_wait()
    tl.store(x + tl.arange(0, 256), 1.0)
    tlx.flag_signal(flags)
    tlx.flag_wait(flags + 1, n, waiters=n)
    tl.store(x + tl.arange(256, 512), tl.load(x + tl.arange(512, 768)))
    tlx.gdc_launch_dependents()


# CHECK-LABEL: .entry handover
# CHECK: griddepcontrol.wait;
# CHECK: st.global
# CHECK: bar.sync
# CHECK: {{atom|red}}.global.gpu.release.add
# CHECK: again: ld.acquire.gpu.global.s32 {{.*}} @done red.relaxed.gpu.global.inc.u32
# CHECK: bar.sync
# CHECK-NOT: bar.sync
# CHECK: ld.global
# CHECK: griddepcontrol.launch_dependents;
print(tlx.compile(handover, tl.float32, tl.int32, 2).ir["ptx"])


@triton.jit
def pipelined(x, out, flags, n, WAITS_INSIDE: tl.constexpr):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    tlx.flag_wait(flags)
    for i in range(n):
        if WAITS_INSIDE:
            tlx.flag_wait(flags + 1 + i)
        acc += tl.dot(tl.load(x + i * 4096 + square), tl.load(x - i * 4096 + square))
    tl.store(out + square, acc)


# Triton's pipeliner would load a tile before the wait for it.
# CHECK: pipelined: True, False
texts = (tlx.compile(pipelined, tl.float16, tl.float32, tl.int32, 9, w).ir["ptx"] for w in (0, 1))
print("pipelined: {}, {}".format(*("cp.async" in text for text in texts)))


@triton.jit
def on_amd(x, flags):
    tl.store(x + tl.arange(0, 256), 1.0)
    tlx.flag_signal(flags)
    tlx.flag_wait(flags + 1)
    tl.store(x + tl.arange(256, 512), tl.load(x + tl.arange(512, 768)))


# The L2 is written back before the signal, and invalidated after the poll.
# CHECK-LABEL: on_amd:
# CHECK: s_barrier
# CHECK: buffer_wbl2 sc1
# CHECK: global_atomic_add
# CHECK: buffer_inv sc1
# CHECK: s_barrier
# CHECK: {{(buffer|global)_load}}
print(tlx.compile(on_amd, tl.float32, tl.int32, target="gfx942").ir["amdgcn"])
