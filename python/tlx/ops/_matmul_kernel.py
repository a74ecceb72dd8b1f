"""The persistent GEMM kernel on Hopper.

A producer streams tiles of A and B through one pipe. Two consumers each multiply half of a
tile's rows, and store their results while the producer is already loading the next tile. In a
cluster, the CTAs take neighbouring rows of tiles and share B by multicast.
"""

import triton
import triton.language as tl

import tlx

CONSUMERS = tl.constexpr(2)


@triton.jit
def _locate(
    tile: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, GROUP: tl.constexpr
) -> tl.tuple:
    """A tile's row and column. Tiles go down `GROUP` rows at a time, so that L2 serves most."""
    first = tile // (GROUP * tiles_n) * GROUP
    height = tl.minimum(GROUP, tiles_m - first)
    within = tile - first * tiles_n
    return first + within % height, within // height


@triton.jit
def _store(
    c_desc: tl.tensor_descriptor,
    staging: tlx.buffered_tensor,
    tile: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
) -> None:
    """Store `tile` through `staging`, in halves for as long as it is the wider."""
    ROWS: tl.constexpr = tile.shape[0]
    WIDTH: tl.constexpr = tile.shape[1]
    if staging.shape[1] < WIDTH:
        left, right = tile.reshape(ROWS, 2, WIDTH // 2).permute(0, 2, 1).split()
        _store(c_desc, staging, left, row, column)
        _store(c_desc, staging, right, row, column + WIDTH // 2)
    else:
        tlx.async_descriptor_store_wait(0, read_only=True)
        tlx.local_store(staging, tile)
        tlx.async_descriptor_store(c_desc, staging, (row, column))


@triton.jit(do_not_specialize=["M", "N", "K"])
def matmul_kernel(
    a_desc: tl.tensor_descriptor,
    b_desc: tl.tensor_descriptor,
    c_desc: tl.tensor_descriptor,
    M: tl.int32,
    N: tl.int32,
    K: tl.int32,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    STAGES: tl.constexpr,
    CLUSTER: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """C = A @ B. A transposed operand's descriptor is that of its transpose."""
    ROWS: tl.constexpr = BLOCK_M // CONSUMERS
    operands = tlx.pipe(STAGES, a_desc, b_desc, consumers=CONSUMERS, multicast=(False, CLUSTER > 1))
    staging = tlx.local_alloc(c_desc.block_shape, c_desc.dtype, CONSUMERS)
    # A cluster computes one tall tile.
    tiles_m, tiles_n, steps = (
        tl.cdiv(M, BLOCK_M * CLUSTER),
        tl.cdiv(N, BLOCK_N),
        tl.cdiv(K, BLOCK_K),
    )
    first, stride = tl.program_id(0) // CLUSTER, tl.num_programs(0) // CLUSTER
    rank = tl.program_id(0) % CLUSTER

    with tlx.async_tasks():
        with tlx.async_task("default"):
            item = 0
            for tile in range(first, tiles_m * tiles_n, stride):
                m, n = _locate(tile, tiles_m, tiles_n, GROUP)
                row, column = (m * CLUSTER + rank) * BLOCK_M, n * BLOCK_N
                for k in range(0, K, BLOCK_K):
                    a_at = (k, row) if A_TRANSPOSED else (row, k)
                    b_at = (column, k) if B_TRANSPOSED else (k, column)
                    operands.load(item, (a_desc, a_at), (b_desc, b_at))
                    item += 1
            if CLUSTER > 1:
                operands.drain(item)

        with tlx.async_task(num_warps=4, num_regs=232, replicate=CONSUMERS):
            me: tl.constexpr = tlx.async_task_replica_id()
            item = 0
            acc = tl.zeros([ROWS, BLOCK_N], tl.float32)
            for tile in range(first, tiles_m * tiles_n, stride):
                for step in range(steps):
                    a, b = operands.wait(item)
                    a_rows = tlx.local_slice(
                        tlx.local_trans(a) if A_TRANSPOSED else a, (me * ROWS, 0), (ROWS, BLOCK_K)
                    )
                    acc = tlx.async_dot(
                        a_rows, tlx.local_trans(b) if B_TRANSPOSED else b, acc, use_acc=step > 0
                    )
                    # This dot stays in flight; the one before is done with its slot.
                    acc = tlx.async_dot_wait(1, acc)
                    operands.release(item - 1, pred=step > 0)
                    item += 1
                m, n = _locate(tile, tiles_m, tiles_n, GROUP)
                acc = tlx.async_dot_wait(0, acc)
                operands.release(item - 1)
                row = (m * CLUSTER + rank) * BLOCK_M + me * ROWS
                _store(c_desc, staging[me], acc.to(c_desc.dtype), row, n * BLOCK_N)
            tlx.async_descriptor_store_wait(0)
