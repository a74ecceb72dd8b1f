"""Times the simulator against Triton's interpreter on attention, and shows how it scales.

Run `python benchmarks/simulator.py`; it needs no GPU. Both kernels use 128 x 128 tiles. Each
side runs in a process of its own under TRITON_INTERPRET=1, and only one of them imports TLX.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

HEADS, QUERIES, DIM, TILE = 2, 512, 128, 128
REPEATS = 15


@triton.jit
def softmax_step(scores, high, total, DIM: tl.constexpr):
    scores *= 1.4426950408889634 / DIM**0.5
    new_high = tl.maximum(high, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_high[:, None]), tl.exp2(high - new_high)
    return weights.to(tl.float16), decay, new_high, total * decay + tl.sum(weights, 1)


def plain_attention():
    @triton.jit
    def kernel(
        q_desc, k_desc, v_desc, out_desc, KEYS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr
    ):
        row = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * TILE
        q = q_desc.load([row, 0])
        high, total = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
        acc = tl.zeros((TILE, DIM), tl.float32)
        for i in range(KEYS // TILE):
            at = [tl.program_id(1) * KEYS + i * TILE, 0]
            scores = tl.dot(q, k_desc.load(at).T)
            weights, decay, high, total = softmax_step(scores, high, total, DIM)
            acc = tl.dot(weights, v_desc.load(at), acc * decay[:, None])
        out_desc.store([row, 0], (acc / total[:, None]).to(tl.float16))

    return kernel, TILE


def tlx_attention():
    import tlx

    @triton.jit
    def kernel(
        q_desc, k_desc, v_desc, out_desc, KEYS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr
    ):
        ROWS: tl.constexpr = TILE // 2
        row = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * TILE
        qs = tlx.pipe(2, q_desc)
        ks, vs = tlx.pipe(2, k_desc, consumers=2), tlx.pipe(2, v_desc, consumers=2)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                for half in tl.static_range(2):
                    qs.load(half, (q_desc, [row + half * ROWS, 0]))
                for i in range(KEYS // TILE):
                    at = [tl.program_id(1) * KEYS + i * TILE, 0]
                    ks.load(i, (k_desc, at))
                    vs.load(i, (v_desc, at))
            with tlx.async_task(num_warps=4, registers=232, replicate=2):
                mine: tl.constexpr = tlx.async_task_replica_id()
                q = qs.wait(mine)
                high = tl.full((ROWS,), -float("inf"), tl.float32)
                total, acc = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, DIM), tl.float32)
                for i in range(KEYS // TILE):
                    scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(ks.wait(i))))
                    ks.release(i)
                    weights, decay, high, total = softmax_step(scores, high, total, DIM)
                    acc = tlx.async_dot(weights, vs.wait(i), acc * decay[:, None])
                    acc = tlx.async_dot_wait(0, acc)
                    vs.release(i)
                out_desc.store([row + mine * ROWS, 0], (acc / total[:, None]).to(tl.float16))

    return kernel, TILE // 2


def measure(kernel, rows, keys):
    """The least seconds of a launch, and the peak bytes that Python and NumPy allocate in one."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, HEADS, n, DIM).half() for n in (QUERIES, keys, keys))
    out = torch.empty_like(q)
    descs = [
        TensorDescriptor.from_tensor(tensor.view(-1, DIM), [block, DIM])
        for tensor, block in ((q, rows), (k, TILE), (v, TILE), (out, rows))
    ]

    def launch():
        start = time.perf_counter()
        kernel[(QUERIES // TILE, HEADS)](*descs, keys, TILE, DIM)
        return time.perf_counter() - start

    seconds = min(launch() for _ in range(REPEATS))
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)
    tracemalloc.start()
    launch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def in_own_process(side, keys):
    # One BLAS thread, so that neither side gains from spare cores.
    env = {**os.environ, "TRITON_INTERPRET": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, side, str(keys)]
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main():
    stock, _ = in_own_process("triton", QUERIES)
    short, short_peak = in_own_process("tlx", QUERIES)
    long, long_peak = in_own_process("tlx", 10 * QUERIES)
    print(f"Attention (1, {HEADS}, {QUERIES}, {DIM}), fp16, Triton {triton.__version__}")
    print(f"Triton's interpreter, plain kernel  {stock:6.3f} s")
    print(
        f"Simulator, three tasks, checks on   {short:6.3f} s  {short_peak / 2**20:5.1f} MiB"
        f"  {short / stock:.2f}x the interpreter"
    )
    print(
        f"The same with ten times the keys    {long:6.3f} s  {long_peak / 2**20:5.1f} MiB"
        f"  {long / short:.1f}x the time, {long_peak / short_peak:.2f}x the memory"
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        make = {"triton": plain_attention, "tlx": tlx_attention}[sys.argv[1]]
        print(json.dumps(measure(*make(), int(sys.argv[2]))))
    else:
        main()
