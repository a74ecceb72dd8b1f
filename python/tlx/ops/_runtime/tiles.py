"""What kernels share: a tile's height, and its way from registers to global memory by TMA."""

import triton
import triton.language as tl

from tlx import language as tlx

ROWS = tl.constexpr(64)  # The height of one wgmma, and so of a consumer's part of a tile.
LOG2_E = tl.constexpr(1.4426950408889634)
# What is read only once is loaded with `evict_first`, up to so many bytes. That spares the rest of
# L2, but lowers the rate of a longer stream by 5%.
STREAMED_BYTES = 256 << 20


@triton.jit
def strips(tile: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """`tile` cut into strips of `WIDTH` columns, from the left. No value changes threads."""
    if tile.shape[1] & (tile.shape[1] - 1):  # It lies in pieces.
        found: tl.tuple = ()
        for piece in tl.static_range(len(tile.pieces)):
            found += strips(tile.pieces[piece], WIDTH)
        return found
    elif tile.shape[1] > WIDTH:
        left, right = tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()
        return strips(left, WIDTH) + strips(right, WIDTH)
    else:
        return (tile,)


@triton.jit
def columns_of(vector: tlx.buffered_tensor, STRIP: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """A strip's share of a vector that has a value per column."""
    return tlx.local_load(tlx.local_slice(vector, (STRIP * WIDTH,), (WIDTH,)))[None, :]


@triton.jit
def store(
    desc: tl.tensor_descriptor,
    staging: tlx.buffered_tensor,
    tile: tl.tensor,
    offsets: tl.tuple,
    BUFFERS: tl.constexpr,
) -> None:
    """Start storing `tile` through `staging`, one of `BUFFERS` that the task uses in turn."""
    tlx.async_descriptor_store_wait(BUFFERS - 1, read_only=True)
    tlx.local_store(staging, tile.to(desc.dtype))
    tlx.async_descriptor_store(desc, staging, offsets)
