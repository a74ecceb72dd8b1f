"""Flash attention on Blackwell, with a task for each kind of work.

A CTA takes two tiles of 128 queries. While one tile's scores are in the softmax, the tensor cores
work on the other's.

    load        TMA for Q, and for K and V through one ring
    MMA         S = Q K^T and O += P V, for both tiles in turn
    softmax     one copy a tile: reads S, writes P and the factor `alpha` for the old O
    correction  multiplies O by `alpha` before the next P V, and at the end writes the output

The two S and the two O fill all 512 columns of tensor memory. So P, `alpha` and the row sums take
the place of S, which the softmax has in its registers by then.

Compiled and simulated, not run on hardware.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK = tl.constexpr(128)  # Queries in a tile, and keys in a step.
SLICE = tl.constexpr(16)  # Columns of O that the correction's few registers hold.
STAGES = tl.constexpr(4)  # K and V take turns in these slots of 32 KB.


@triton.jit
def ring(item):
    """The slot of an item, and the parity of its lap."""
    return item % STAGES, item // STAGES & 1


@triton.jit
def attention_kernel(q_desc, k_desc, v_desc, o_desc, scale, length):
    DIM: tl.constexpr = q_desc.block_shape[1]
    TILE_BYTES: tl.constexpr = BLOCK * DIM * tlx.size_of(q_desc.dtype)
    TMEM: tl.constexpr = tlx.storage_kind.tmem
    q = tlx.local_alloc((BLOCK, DIM), q_desc.dtype, 2)
    kv = tlx.local_alloc((BLOCK, DIM), q_desc.dtype, STAGES)
    o = tlx.local_alloc((BLOCK, DIM), tl.float32, 2, TMEM)
    columns = tlx.storage_alias_spec(TMEM)
    s = tlx.local_alloc((BLOCK, BLOCK), tl.float32, 2, TMEM, reuse=columns)
    p = tlx.local_alloc((BLOCK, BLOCK), q_desc.dtype, 2, TMEM, reuse=columns)
    alpha = tlx.local_alloc((BLOCK, 1), tl.float32, 2, TMEM, reuse=columns)
    sums = tlx.local_alloc((BLOCK, 1), tl.float32, 2, TMEM, reuse=columns)
    results = tlx.reuse_group(p, alpha, sums, group_type=tlx.reuse_group_type.distinct)
    columns.set_buffer_overlap(tlx.reuse_group(s, results))

    q_full = tlx.alloc_barriers(1)
    kv_full = tlx.alloc_barriers(STAGES)
    kv_empty = tlx.alloc_barriers(STAGES)
    s_full = tlx.alloc_barriers(2)
    alpha_full = tlx.alloc_barriers(2)
    ready = tlx.alloc_barriers(2, arrive_count=2)  # P is written, and O corrected.
    done = tlx.alloc_barriers(2, arrive_count=2)  # The sums are written, and O complete.
    head = tl.program_id(1) * length
    row, steps = head + tl.program_id(0) * 2 * BLOCK, length // BLOCK

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1, registers=40):
            tlx.barrier_expect_bytes(q_full[0], 2 * TILE_BYTES)
            for tile in tl.static_range(2):
                tlx.async_descriptor_load(q_desc, q[tile], [row + tile * BLOCK, 0], q_full[0])
            for step in range(steps):
                for is_v in tl.static_range(2):
                    slot, parity = ring(2 * step + is_v)
                    tlx.barrier_wait(kv_empty[slot], parity ^ 1)
                    tlx.barrier_expect_bytes(kv_full[slot], TILE_BYTES)
                    at = [head + step * BLOCK, 0]
                    tlx.async_descriptor_load(
                        v_desc if is_v else k_desc, kv[slot], at, kv_full[slot]
                    )

        with tlx.async_task(num_warps=1, registers=40):
            tlx.barrier_wait(q_full[0], 0)
            tlx.barrier_wait(kv_full[0], 0)
            for tile in tl.static_range(2):
                k = tlx.local_trans(kv[0])
                tlx.async_dot(q[tile], k, s[tile], use_acc=False, mBarriers=[s_full[tile]])
            tlx.tcgen05_commit(kv_empty[0])
            for step in range(steps):
                v_slot, v_parity = ring(2 * step + 1)
                k_slot, k_parity = ring(2 * step + 2)
                more = step + 1 < steps
                tlx.barrier_wait(kv_full[v_slot], v_parity)
                tlx.barrier_wait(kv_full[k_slot], k_parity, pred=more)
                for tile in tl.static_range(2):
                    tlx.barrier_wait(ready[tile], step & 1)
                    tlx.async_dot(p[tile], kv[v_slot], o[tile], step > 0, force_async=True)
                    # The hardware has the last dot read P before this one overwrites it.
                    k = tlx.local_trans(kv[k_slot])
                    tlx.async_dot(q[tile], k, s[tile], False, pred=more, mBarriers=[s_full[tile]])
                if more:
                    tlx.tcgen05_commit(kv_empty[v_slot])
                    tlx.tcgen05_commit(kv_empty[k_slot])
            for tile in tl.static_range(2):
                tlx.tcgen05_commit(done[tile])

        with tlx.async_task(num_warps=4, registers=200, replicate=2):
            TILE: tl.constexpr = tlx.async_task_replica_id()
            largest = tl.full((BLOCK,), -float("inf"), tl.float32)
            total = tl.zeros((BLOCK,), tl.float32)
            for step in range(steps):
                tlx.barrier_wait(s_full[TILE], step & 1)
                scores = tlx.local_load(s[TILE])
                new = tl.maximum(largest, tl.max(scores, 1) * scale)
                factor = tl.exp2(largest - new)
                tlx.local_store(alpha[TILE], factor[:, None])
                tlx.barrier_arrive(alpha_full[TILE])
                weights = tl.exp2(scores * scale - new[:, None])
                largest, total = new, total * factor + tl.sum(weights, 1)
                tlx.local_store(p[TILE], weights.to(q_desc.dtype))
                tlx.barrier_arrive(ready[TILE])
            tlx.local_store(sums[TILE], total[:, None])
            tlx.barrier_arrive(done[TILE])

        with tlx.async_task("default"):
            for step in range(steps):
                for tile in tl.static_range(2):
                    # This step's scores came after the last P V, so O is at rest.
                    tlx.barrier_wait(alpha_full[tile], step & 1)
                    if step > 0:
                        factors = tlx.local_load(alpha[tile])
                        for first in tl.static_range(0, DIM, SLICE):
                            part = tlx.subslice(o[tile], first, SLICE)
                            tlx.local_store(part, tlx.local_load(part) * factors)
                    tlx.barrier_arrive(ready[tile])
            for tile in tl.static_range(2):
                tlx.barrier_wait(done[tile], 0)
                inverse = 1 / tlx.local_load(sums[tile])
                for first in tl.static_range(0, DIM, SLICE):
                    values = tlx.local_load(tlx.subslice(o[tile], first, SLICE)) * inverse
                    o_desc.store([row + tile * BLOCK, first], values.to(o_desc.dtype))


def attention(q, k, v):
    """Attention over contiguous [batch, heads, length, dim]; the length is a multiple of 256."""
    batch, heads, length, dim = q.shape
    out = torch.empty_like(q)
    inputs = [TensorDescriptor.from_tensor(x.view(-1, dim), [BLOCK.value, dim]) for x in (q, k, v)]
    o_desc = TensorDescriptor.from_tensor(out.view(-1, dim), [BLOCK.value, SLICE.value])
    scale = 1.44269504 / dim**0.5  # With log2(e), for exp2.
    attention_kernel[length // (2 * BLOCK.value), batch * heads](*inputs, o_desc, scale, length)
    return out


def check(device):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 1, 512, 128).half().to(device)
    out = attention(q, k, v)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check, "sm100")
