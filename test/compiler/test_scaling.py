"""The time in our stages grows in proportion to the kernel."""

import resource
import time

import pytest
import tlx
import triton
import triton.language as tl
from tlx.compiler import pipeline
from tlx.targets import SM90

from compiler import mutations
from compiler.marked_lines import descriptor


@triton.jit
def _one_ring(desc, out, COPIES: tl.constexpr):
    ring = tlx.pipe(2, desc)
    acc = tl.zeros((64, 64), tl.float32)
    for i in tl.static_range(8 * COPIES):
        ring.load(i, (desc, (0, 0)))
        acc = tlx.async_dot_wait(0, tlx.async_dot(ring.wait(i), ring.buffers(i + 1), acc))
        ring.release(i)
    tl.store(out, tl.sum(acc))


@triton.jit
def _repeated(desc, x, ids, n, WHAT: tl.constexpr, COPIES: tl.constexpr):
    if WHAT == "views":
        _one_ring(desc, x, COPIES)
    for _ in tl.static_range(COPIES):
        if WHAT == "regions":
            mutations.pipeline(desc, ids, n)
        if WHAT == "buffers":
            mutations.memory(x, n)


class _Marked(Exception):
    """Carries the text for tlx-opt out of a compilation, which need not go on."""


def _cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _seconds(what, copies, monkeypatch):
    def stop(text, target):
        raise _Marked(text)

    desc = descriptor(32 if what == "regions" else 64, 64)
    with monkeypatch.context() as patch, pytest.raises(_Marked) as caught:
        patch.setattr(pipeline, "lower", stop)
        tlx.compile(_repeated, desc, tl.float32, tl.int32, 5, what, copies, ctas_per_cga=(2, 1, 1))
    times = []
    for _ in range(3):
        start = _cpu_seconds()
        pipeline.lower(caught.value.args[0], SM90)
        times.append(_cpu_seconds() - start)
    return min(times)


@pytest.mark.parametrize("what", ["views", "regions", "buffers"])
@pytest.mark.sweep
def test_ten_times_the_kernel(what, monkeypatch):
    # Both are large, so that starting the process hides nothing. Quadratic growth would give 100.
    small, large = (_seconds(what, copies, monkeypatch) for copies in (10, 100))
    print(f"{small:.3f} s, then {large:.3f} s")
    assert large < 20 * small
