"""TLX's share of a cold compile, and how its stages grow with a kernel's size. Needs no GPU.

    python benchmarks/compile_time.py

Times are CPU time, child processes included, so that a busy machine changes them little.
"Ours" is what TLX adds: primitives and their markers, the text exchange, tlx-opt, the report and
the cache key's fingerprint. Triton's passes, LLVM and ptxas are the rest.
"""

import argparse
import functools
import os
import resource
import statistics
import tempfile
import time
from collections import Counter
from unittest import mock

import tlx
import torch
import triton
import triton.language as tl
from tlx.compiler import cache_key, pipeline, ptxas
from tlx.host.backend import exchange
from tlx.ops._runtime.plan import Launch
from triton.compiler.code_generator import CodeGenerator

PARTS = ("markers", "exchange", "tlx-opt", "report", "fingerprint")
spent = Counter()


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def charge(owner, name, part, applies=lambda *args: True):
    """Count the time in `owner.name` towards `part`."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def timed(*args, **kwargs):
        if not applies(*args):
            return plain(*args, **kwargs)
        start = cpu_seconds()
        try:
            return plain(*args, **kwargs)
        finally:
            spent[part] += cpu_seconds() - start

    setattr(owner, name, timed)


def instrument():
    def is_primitive(generator, node, fn, *rest):
        return hasattr(fn, "targets")

    charge(CodeGenerator, "call_Function", "markers", is_primitive)
    charge(exchange, "to_text", "exchange")
    charge(exchange, "from_text", "exchange")
    charge(pipeline, "lower", "tlx-opt")
    charge(pipeline, "build_report", "report")
    charge(ptxas, "facts", "report")
    charge(cache_key, "fingerprint", "fingerprint")


@triton.jit
def handoff(x, out, COPIES: tl.constexpr):
    """The smallest useful kernel with tasks, `COPIES` times over."""
    ring = tlx.pipe(2, ((1024,), tl.float32))
    with tlx.async_tasks():
        with tlx.async_task("default"):
            for i in tl.static_range(COPIES):
                tl.store(out + i * 1024 + tl.arange(0, 1024), tlx.local_load(ring.wait(i)) * 2)
                ring.release(i)
        with tlx.async_task(num_warps=4):
            for i in tl.static_range(COPIES):
                tlx.local_store(ring.acquire(i), tl.load(x + i * 1024 + tl.arange(0, 1024)))
                ring.commit(i)


def compiler_of(op, *args, **kwargs):
    """A function that compiles the last kernel that this call would launch."""
    with tlx.simulate(), mock.patch.object(Launch, "run", autospec=True) as run:
        op(*args, **kwargs)
    return run.call_args.args[0].compile


def kernels():
    q = torch.empty(1, 4, 4096, 128, dtype=torch.float16)
    a = torch.empty(4096, 4096, dtype=torch.float16)
    return {
        "attention": compiler_of(tlx.ops.attention, q, q, q),
        "causal attention": compiler_of(tlx.ops.attention, q, q, q, is_causal=True),
        "matmul": compiler_of(tlx.ops.matmul, a, a),
        "small": lambda: tlx.compile(handoff, tl.float32, tl.float32, 1),
    }


def measure(compile_kernel, repeats):
    """Median seconds for each part, and for the whole."""
    runs = []
    for _ in range(repeats):
        spent.clear()
        start = cpu_seconds()
        compile_kernel()
        runs.append({**spent, "total": cpu_seconds() - start})
    return {key: statistics.median(run.get(key, 0) for run in runs) for key in (*PARTS, "total")}


def show(name, times):
    ours = sum(times[part] for part in PARTS)
    cells = "".join(f"{1e3 * times[key]:12.1f}" for key in (*PARTS, "total"))
    print(f"{name:22}{cells}{ours / times['total']:8.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    instrument()
    print(f"Triton {triton.__version__}; milliseconds, median of {repeats}")
    print(" " * 22 + "".join(f"{key:>12}" for key in (*PARTS, "total")) + "    ours")
    cases = kernels()
    show("small, first of all", measure(cases["small"], 1))
    for name, compile_kernel in cases.items():
        show(name, measure(compile_kernel, repeats))
    for copies in (16, 160):
        grown = functools.partial(tlx.compile, handoff, tl.float32, tl.float32, copies)
        show(f"small x {copies}", measure(grown, 1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        main()
