"""Thread-level values and hints.

A scalar that differs between threads is held as an array with one entry for each. Tensors have
no layouts here: element `i`, in row-major order, is taken to belong to thread `i` of the task,
wrapping around.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tlx.host.interpreter.arrays import array_of, int_of, scalar_of, tensor_of
from tlx.sim.simulator import Simulator, handles


@handles("thread_id")
def thread_id(sim: Simulator, *, result: Any, axis: int) -> Any:
    if axis:
        return scalar_of(0, result)
    task, warp_size = sim.task, sim.target.warp_size
    threads = np.arange(task.num_warps * warp_size, dtype=np.int32)
    return tensor_of(threads + np.int32(task.start_warp * warp_size), result)


@handles("ballot")
def ballot(sim: Simulator, mask: Any, pred: Any, *, result: Any) -> Any:
    votes, warp_size = array_of(pred), sim.target.warp_size
    threads = sim.task.num_warps * warp_size
    by_thread = np.resize(votes, max(threads, votes.size)).reshape(-1, threads).any(axis=0)
    by_warp = np.packbits(by_thread, bitorder="little").view(np.int32) & np.int32(int_of(mask))
    return tensor_of(np.resize(np.repeat(by_warp, warp_size), votes.shape), result)


@handles("task_any")
def task_any(sim: Simulator, flags: Any, *, result: Any) -> Any:
    return scalar_of(bool(array_of(flags).any()), result)


@handles("clock")
def clock(sim: Simulator, *, result: Any) -> Any:
    return scalar_of(next(sim.cycles), result)


@handles("prefetch", "prefetch_descriptor")
def prefetch(sim: Simulator, *operands: Any, **hints: Any) -> None:
    """Caches are not modelled, and a prefetch never faults."""


@handles("dump_layout")
def dump_layout(sim: Simulator, value: Any, *, compared: bool = False) -> None:
    if not compared:
        sim.warn(
            "tlx.dump_layout prints nothing in the simulator; compile the kernel to see layouts",
            code="warning.simulation",
        )
