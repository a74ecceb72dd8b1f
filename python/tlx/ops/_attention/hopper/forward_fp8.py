"""What Hopper's forward kernel needs for 8-bit operands: V with its keys along the rows.

Of 16 columns, a thread has two pairs as scores, but four neighbours as an 8-bit operand. So the
keys are reordered, both in the weights and in the transposed V, and no weight changes threads.

The forward kernel can transpose each block of V as it arrives, but that takes a fifth of shared
memory's bandwidth. Where many tiles read each block, `transpose_values` does it once beforehand.
"""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import ROWS

_KEYS = 128  # Of a CTA of `transpose_values`.
# Written as one block, the second conversion merges its bytes with the first's at no cost.
_PACK_FP8 = tl.constexpr(
    "{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, $2, $1; "
    "cvt.rn.satfinite.e4m3x2.f32 high, $4, $3; mov.b32 $0, {low, high}; }"
)


@triton.jit
def as_operand(p: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Weights as a dot takes them from registers."""
    if dtype.primitive_bitwidth == 8:
        fours = p.reshape(ROWS, p.shape[1] // 16, 2, 4, 2).permute(0, 1, 3, 2, 4)
        # Joining puts them in neighbouring registers, as they are packed.
        even, odd = fours.split()
        p = tl.join(tl.join(*even.split()), tl.join(*odd.split())).reshape(p.shape)
        return tl.inline_asm_elementwise(_PACK_FP8, "=r,r,r,r,r", [p], tl.float8e4nv, True, 4)
    else:
        return p.to(dtype)


@triton.jit
def transpose_block(target: tlx.buffered_tensor, raw: tlx.buffered_tensor) -> None:
    """Write a block of V to `target` with its keys along the rows, in the order of `as_operand`."""
    split = tlx.local_reshape(raw, (raw.shape[0] // 16, 2, 4, 2, raw.shape[1]))
    reordered = tlx.local_reshape(tlx.local_trans(split, (0, 2, 1, 3, 4)), raw.shape)
    tlx.local_transpose(target, reordered)


@triton.jit(do_not_specialize=["heads", "blocks"])
def transpose_values(
    v_desc: tl.tensor_descriptor, out_desc: tl.tensor_descriptor, heads: tl.int32, blocks: tl.int32
) -> None:
    """`transpose_block` from global memory to global memory, with a CTA for each block."""
    head, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * v_desc.block_shape[2]
    raw = tlx.pipe(1, v_desc)
    staging = tlx.local_alloc(out_desc.block_shape[2:], out_desc.dtype, 1)[0]
    raw.load(0, (v_desc, (head // heads, head % heads, first, 0)))
    transpose_block(staging, raw.wait(0))
    tlx.async_descriptor_store(out_desc, staging, (head // heads, head % heads, 0, first))
    tlx.async_descriptor_store_wait(0)


def plan_transpose(plan: Plan, v: TensorSpec, width: int) -> TensorSpec:
    """Launch `transpose_values` on tiles of `width` columns. Gives [batch, head, dim, key]."""
    batch, heads, length, dim = v.shape
    blocks = -(-length // _KEYS)
    out = plan.buffer((batch, heads, dim, blocks * _KEYS), v.dtype)
    tiles = v.tiles(_KEYS, width), out.tiles(width, _KEYS)
    plan.launch(transpose_values, (batch * heads * blocks,), *tiles, heads, blocks)
    return out
