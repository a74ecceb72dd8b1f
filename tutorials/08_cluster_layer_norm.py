"""Layer norm over rows too long for one CTA, through distributed shared memory.

A cluster of CTAs shares a block of rows. Each keeps its own columns in registers, so the matrix is
read once, and they exchange only their partial sums.

`tlx.async_remote_shmem_store` writes a tensor into another CTA's buffer, and reports the bytes to
that CTA's barrier, as a TMA load would. Every CTA sends its part to all the others, so none can
exit while a store to it is still on its way.
"""

import tlx
import torch
import triton
import triton.language as tl

ROWS, CLUSTER = 4, 4


@triton.jit
def sum_over_cluster(part, inbox, arrived):
    """The sum of every CTA's `part`. `inbox` has a row for each CTA."""
    CLUSTER: tl.constexpr = inbox.shape[0]
    tlx.barrier_expect_bytes(arrived, CLUSTER * inbox.shape[1] * tlx.size_of(inbox.dtype))
    for peer in tl.static_range(CLUSTER):
        tlx.async_remote_shmem_store(inbox[tlx.cluster_cta_rank()], part, peer, arrived)
    tlx.barrier_wait(arrived, 0)
    return tl.sum(tlx.local_load(inbox), axis=0)


@triton.jit
def layer_norm_kernel(
    x, weight, bias, out, M, N, eps, ROWS: tl.constexpr, WIDTH: tl.constexpr, CLUSTER: tl.constexpr
):
    inboxes = tlx.local_alloc((CLUSTER, ROWS), tl.float32, 2)
    arrived = tlx.alloc_barriers(2)
    # No CTA may signal a barrier before its owner has initialized it.
    tlx.fence_mbarrier_init_cluster()
    tlx.cluster_barrier()

    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tlx.cluster_cta_rank() * WIDTH + tl.arange(0, WIDTH)[None, :]
    mask = (rows < M) & (columns < N)
    values = tl.load(x + rows * N + columns, mask, other=0).to(tl.float32)
    mean = sum_over_cluster(tl.sum(values, 1), inboxes[0], arrived[0]) / N
    centred = tl.where(mask, values - mean[:, None], 0)
    variance = sum_over_cluster(tl.sum(centred * centred, 1), inboxes[1], arrived[1]) / N

    normed = centred * tl.rsqrt(variance + eps)[:, None]
    result = normed * tl.load(weight + columns, columns < N) + tl.load(bias + columns, columns < N)
    tl.store(out + rows * N + columns, result, mask)


def layer_norm(x, weight, bias, eps=1e-5):
    """Normalize each row of the contiguous matrix `x`."""
    M, N = x.shape
    out = torch.empty_like(x)
    width = triton.next_power_of_2(triton.cdiv(N, CLUSTER))
    layer_norm_kernel[(triton.cdiv(M, ROWS), CLUSTER)](
        x, weight, bias, out, M, N, eps, ROWS, width, CLUSTER, ctas_per_cga=(1, CLUSTER, 1)
    )
    return out


def check(device):
    torch.manual_seed(0)
    x, (weight, bias) = torch.randn(10, 8000).to(device), torch.randn(2, 8000).to(device)
    out = layer_norm(x, weight, bias)
    torch.testing.assert_close(out, torch.nn.functional.layer_norm(x, [8000], weight, bias))
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
