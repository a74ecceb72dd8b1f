# The PTX for sm100 that no conversion of TLX's writes, so that only a whole kernel shows it.
# RUN: %python %s | FileCheck %s

import tlx
import triton
import triton.language as tl

# isort: split
from triton.language.extra.cuda.inline_ptx_lib import _fma_f32x2, _mul_f32x2, _sub_f32x2


@triton.jit
def kernel(x, data):
    tiles, bar = tlx.local_alloc((128, 64), tl.uint8, 1), tlx.alloc_barriers(1)
    # A box is 128 elements of 4 bits, of type .b4x16_p64, in the 128-byte swizzle.
    # CHECK: tensormap.replace.tile.elemtype.{{.*}}, {{0xe|14}};
    # CHECK: tensormap.replace.tile.swizzle_mode.{{.*}}, {{(0x)?}}3;
    desc = tlx.make_tensor_descriptor(None, data, [128, 256], [256, 1], [128, 64])
    # CHECK: mov.b32 [[COLUMN:%r[0-9]+]], 384;
    # CHECK: cp.async.bulk.tensor.2d.{{.*}}, {[[COLUMN]], %r
    tlx.async_descriptor_load(desc, tiles, [0, 192], bar)
    acc = tlx.local_alloc((128, 128), tl.float32, 1, tlx.storage_kind.tmem)
    scales = tlx.local_alloc((128, 4), tl.uint8, 1, tlx.storage_kind.tmem)
    fp8 = tlx.local_alloc((128, 128), tl.float8e4nv, 1)
    tlx.async_dot_scaled(tiles, fp8, acc, scales, "e2m1", scales, "e4m3")

    # CHECK: mov.b64 a, {%r{{[0-9]+}}, %r{{[0-9]+}}}; {{.*}} mul.f32x2 d, a, b;
    # CHECK: sub.f32x2 d, a, b;
    # CHECK: fma.rn.f32x2 d, a, b, c;
    values = tl.load(x + tl.arange(0, 256))
    result = _fma_f32x2(_sub_f32x2(_mul_f32x2(values, values), values), values, values)
    tl.store(x + tl.arange(0, 256), result)


print(tlx.compile(kernel, tl.float32, tl.uint8, target="sm100").ir["ptx"])
