"""From a plain Triton attention kernel to a fast one, an idea at a time.

    python examples/attention_steps.py

docs/fast-attention.md explains each step. On a Hopper GPU this checks and times them all; without
one it checks them in the simulator. The kernels are not causal, and take contiguous fp16 or bf16
tensors of shape [batch, heads, length, 128], where the length is a multiple of 128.
"""

import math
from collections.abc import Callable
from functools import partial

import tlx
import torch
import triton
import triton.language as tl
from tlx.timing import device_times
from torch.nn.functional import scaled_dot_product_attention
from triton.tools.tensor_descriptor import TensorDescriptor

DIM = tl.constexpr(128)
BLOCK = tl.constexpr(128)  # Queries in a tile, and keys in a block.
ROWS = tl.constexpr(64)  # Queries of one consumer: the height of a wgmma.
SCALE = tl.constexpr(math.log2(math.e) / math.sqrt(DIM.value))  # For exp2.
TURN = tl.constexpr(9)  # The first consumer's named barrier. The compiler takes the low ids.
TURN_THREADS = tl.constexpr(256)  # Those of both consumers.


@triton.jit
def no_keys_yet(ROWS: tl.constexpr) -> tl.tuple:
    row_max, row_sum = tl.full([ROWS], float("-inf"), tl.float32), tl.zeros([ROWS], tl.float32)
    return tl.zeros([ROWS, DIM], tl.float32), row_max, row_sum


@triton.jit
def online_softmax(scores: tl.tensor, row_max: tl.tensor, row_sum: tl.tensor) -> tl.tuple:
    new_max = tl.maximum(row_max, tl.max(scores, 1) * SCALE)
    p, rescale = tl.exp2(scores * SCALE - new_max[:, None]), tl.exp2(row_max - new_max)
    return p, rescale[:, None], new_max, row_sum * rescale + tl.sum(p, 1)


@triton.jit
def pointer_kernel(q: tl.tensor, k: tl.tensor, v: tl.tensor, o: tl.tensor, length: int) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK
    first_key = row // length * length
    tile = tl.arange(0, BLOCK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + row * DIM + tile)
    acc, row_max, row_sum = no_keys_yet(BLOCK)
    for key in range(first_key, first_key + length, BLOCK):
        scores = tl.dot(queries, tl.load(k + key * DIM + tile).T)
        p, rescale, row_max, row_sum = online_softmax(scores, row_max, row_sum)
        acc = tl.dot(p.to(queries.dtype), tl.load(v + key * DIM + tile), acc * rescale)
    tl.store(o + row * DIM + tile, acc / row_sum[:, None])


@triton.jit
def tma_kernel(q: tl.tensor, k: tl.tensor, v: tl.tensor, o: tl.tensor, length: int) -> None:
    row = tl.program_id(0) * BLOCK
    first_key = row // length * length
    queries = q.load([row, 0])
    acc, row_max, row_sum = no_keys_yet(BLOCK)
    for key in range(first_key, first_key + length, BLOCK):
        scores = tl.dot(queries, k.load([key, 0]).T)
        p, rescale, row_max, row_sum = online_softmax(scores, row_max, row_sum)
        acc = tl.dot(p.to(q.dtype), v.load([key, 0]), acc * rescale)
    o.store([row, 0], (acc / row_sum[:, None]).to(o.dtype))


@triton.jit
def serial_loop(q: tl.tensor, keys: tlx.Pipe, values: tlx.Pipe, first: int, end: int) -> tl.tensor:
    acc, row_max, row_sum = no_keys_yet(ROWS)
    for i in range(first, end):
        scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(keys.wait(i))))
        keys.release(i)
        p, rescale, row_max, row_sum = online_softmax(scores, row_max, row_sum)
        acc = tlx.async_dot_wait(0, tlx.async_dot(p.to(q.dtype), values.wait(i), acc * rescale))
        values.release(i)
    return acc / row_sum[:, None]


@triton.jit
def pipelined_loop(
    q: tl.tensor, keys: tlx.Pipe, values: tlx.Pipe, first: int, end: int, PING_PONG: tl.constexpr
) -> tl.tensor:
    me: tl.constexpr = tlx.async_task_replica_id()
    acc, row_max, row_sum = no_keys_yet(ROWS)
    scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(keys.wait(first))))
    keys.release(first)
    p, _, row_max, row_sum = online_softmax(scores, row_max, row_sum)
    weights = p.to(q.dtype)
    for i in range(first + 1, end):
        k = keys.wait(i)
        if PING_PONG:
            tlx.named_barrier_wait(TURN + me, TURN_THREADS)
        scores = tlx.async_dot(q, tlx.local_trans(k))
        acc = tlx.async_dot(weights, values.wait(i - 1), acc)
        if PING_PONG:
            tlx.named_barrier_arrive(TURN + 1 - me, TURN_THREADS)
        scores = tlx.async_dot_wait(1, scores)  # Dots finish in order, so `acc` runs on.
        keys.release(i)
        p, rescale, row_max, row_sum = online_softmax(scores, row_max, row_sum)
        acc = tlx.async_dot_wait(0, acc) * rescale
        values.release(i - 1)
        weights = p.to(q.dtype)
    acc = tlx.async_dot_wait(0, tlx.async_dot(weights, values.wait(end - 1), acc))
    values.release(end - 1)
    return acc / row_sum[:, None]


@triton.jit
def specialized_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    length: int,
    tiles: int,
    PIPELINED: tl.constexpr = False,
    PING_PONG: tl.constexpr = False,
) -> None:
    queries = tlx.pipe(4, q)
    keys, values = tlx.pipe(2, k, consumers=2), tlx.pipe(2, v, consumers=2)
    blocks, my_tiles = length // BLOCK, tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))
    with tlx.async_tasks():
        with tlx.async_task("default"):  # The producer.
            for t in range(my_tiles):
                row = (tl.program_id(0) + t * tl.num_programs(0)) * BLOCK
                queries.load(2 * t, (q, [row, 0]))
                queries.load(2 * t + 1, (q, [row + ROWS, 0]))
                for block in range(blocks):
                    at = [row // length * length + block * BLOCK, 0]
                    keys.load(t * blocks + block, (k, at))
                    values.load(t * blocks + block, (v, at))
        with tlx.async_task(num_warps=4, registers=240, replicate=2):  # Two consumers.
            me: tl.constexpr = tlx.async_task_replica_id()
            if PING_PONG and me == 1:
                tlx.named_barrier_arrive(TURN, TURN_THREADS)  # The first turn is consumer 0's.
            for t in range(my_tiles):
                first, end = t * blocks, (t + 1) * blocks
                buffer = queries.wait(2 * t + me)
                if PIPELINED:
                    out = pipelined_loop(buffer, keys, values, first, end, PING_PONG)
                else:
                    out = serial_loop(buffer, keys, values, first, end)
                row = (tl.program_id(0) + t * tl.num_programs(0)) * BLOCK + me * ROWS
                tlx.local_store(buffer, out.to(o.dtype))  # Q is done with, so O takes its place.
                tlx.async_descriptor_store(o, buffer, [row, 0])
                tlx.async_descriptor_store_wait(0, read_only=True)
                queries.release(2 * t + me)
            if PING_PONG and me == 0:
                tlx.named_barrier_wait(TURN, TURN_THREADS)  # The turn that nobody uses.


def output_and_tiles(*qkv: torch.Tensor) -> tuple[torch.Tensor, int]:
    q = qkv[0]
    is_like_q = all(x.shape == q.shape and x.dtype == q.dtype and x.is_contiguous() for x in qkv)
    if not is_like_q or q.shape[-1] != DIM.value or q.shape[-2] % BLOCK.value:
        raise ValueError(
            "expected contiguous tensors of one type and shape [..., a multiple of 128, 128], "
            f"got {[(x.dtype, tuple(x.shape), x.stride()) for x in qkv]}"
        )
    return torch.empty_like(q), q.numel() // (BLOCK.value * DIM.value)


def describe(x: torch.Tensor, rows: tl.constexpr) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(x.flatten(0, -2), [rows.value, DIM.value])


def plain(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, tma: bool = False) -> torch.Tensor:
    out, tiles = output_and_tiles(q, k, v)
    kernel = tma_kernel if tma else pointer_kernel
    tensors = (describe(x, BLOCK) if tma else x for x in (q, k, v, out))
    kernel[(tiles,)](*tensors, q.shape[-2], num_warps=8, num_stages=3)
    return out


def specialized(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, persistent: bool = False, **ideas: bool
) -> torch.Tensor:
    out, tiles = output_and_tiles(q, k, v)
    sms = torch.cuda.get_device_properties(q.device).multi_processor_count if q.is_cuda else 1
    descriptors = map(describe, (q, k, v, out), (ROWS, BLOCK, BLOCK, ROWS))
    grid = (min(tiles, sms) if persistent else tiles,)
    specialized_kernel[grid](*descriptors, q.shape[-2], tiles, **ideas)
    return out


pipelined = partial(specialized, PIPELINED=True)
ping_pong = partial(pipelined, PING_PONG=True)
STEPS: dict[str, Callable[..., torch.Tensor]] = {
    "Plain Triton": plain,
    "TMA": partial(plain, tma=True),
    "Warp specialization": specialized,
    "Softmax under the next dot": pipelined,
    "Ping-pong": ping_pong,
    "Persistent grid": partial(ping_pong, persistent=True),
}


def check(step: Callable[..., torch.Tensor], device: str) -> None:
    qkv = torch.randn(3, 1, 1, 256, DIM.value).half().to(device)
    expected = scaled_dot_product_attention(*qkv.float())
    torch.testing.assert_close(step(*qkv).float(), expected, atol=1e-3, rtol=1e-3)


def measure(batch: int, length: int, heads: int = 16) -> None:
    qkv = torch.randn(3, batch, heads, length, DIM.value, dtype=torch.bfloat16, device="cuda")
    steps = {**STEPS, "tlx.ops.attention": tlx.ops.attention}
    times = device_times({name: partial(step, *qkv) for name, step in steps.items()}, 8, 0.01)
    print(f"Batch {batch}, {heads} heads, length {length}: TFLOP/s, and the gain on the line above")
    before = times["Plain Triton"]
    for name, seconds in times.items():
        rate = 4 * batch * heads * length**2 * DIM.value / seconds / 1e12
        print(f"  {name:28}{rate:5.0f}{before / seconds - 1:+7.1%}")
        before = seconds


def main() -> None:
    if torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0):
        for step in STEPS.values():
            check(step, "cuda")
        measure(batch=16, length=1024)
        measure(batch=4, length=4096)
    else:
        with tlx.simulate():
            for step in STEPS.values():
                check(step, "cpu")
        print("Ran in the CPU simulator, not on a GPU: every step matches PyTorch.")


if __name__ == "__main__":
    main()
