# RUN: env TRITON_ALWAYS_COMPILE=1 %python %s | FileCheck %s

import tlx
import triton
import triton.language as tl


@triton.jit
def kernel(out):
    tiles, row = tlx.local_alloc((64, 64), tl.float16, 1), tlx.local_alloc((256,), tl.int32, 1)
    # CHECK: dump-layout.py:[[#@LINE+1]]: Swizzle<3,3,3> o (_64,_64):(_64,_1)
    tlx.dump_layout(tiles[0])
    pinned: tl.constexpr = tlx.layout(shape=(128, 2), stride=(2, 1))
    values = tlx.local_load(row, layout=pinned)
    # CHECK: dump-layout.py:[[#@LINE+1]]: (_128,_2):(_2,_1)
    tlx.dump_layout(values)
    tl.store(out + tl.arange(0, 256), values)


tlx.compile(kernel, tl.int32)
