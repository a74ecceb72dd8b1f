"""gfx1250's tile copies. Loads and stores share one queue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tlx.errors import KernelError
from tlx.host.interpreter.arrays import int_of
from tlx.host.values import from_handles
from tlx.sim import descriptors, lifetimes
from tlx.sim.simulator import Simulator, handles
from tlx.sim.tensor_maps import TensorMap, Tile

_WAIT = "async_amd_descriptor_wait"


@dataclass(frozen=True)
class MovedMap(TensorMap):
    """A descriptor whose `base` is its tile's corner, from which its `shape` counts."""

    alignment: ClassVar[int] = 1
    enabled: bool = True


@handles("tdm_update")
def tdm_update(
    sim: Simulator,
    desc: Any,
    offsets: Sequence[Any],
    bounds: Sequence[Any],
    enabled: Any,
    *,
    result: Any,
    clamp: bool,
) -> Any:
    moved, steps = MovedMap(**vars(desc.handle)), [*map(int_of, offsets)]
    elements = sum(step * stride for step, stride in zip(steps, moved.strides, strict=False))
    shape = tuple(map(int_of, bounds)) or moved.shape
    if clamp and min(steps) < 0:
        raise KernelError(
            f"the offsets are {steps}; TDM has no bound before a tile, so it cannot clamp a "
            "negative one",
            code="fault.descriptor",
        )
    if clamp:
        shape = tuple(max(0, size - step) for size, step in zip(shape, steps, strict=True))
    is_enabled = moved.enabled if enabled is None else bool(int_of(enabled))
    base = moved.base + elements * moved.dtype.itemsize
    return from_handles(result, [replace(moved, base=base, shape=shape, enabled=is_enabled)])


def _tile(sim: Simulator, desc: Any) -> Tile | None:
    """None if its predicate is false."""
    if not getattr(desc.handle, "enabled", True):
        return None
    return desc.handle.tile(sim.memory, [0] * len(desc.handle.block))


def _start_load(sim: Simulator, tile: Tile, destination: Any) -> None:
    buffer, cta, queue = sim.used(destination), sim.task.cta, sim.task.queue(_WAIT)
    event = sim.queued_event("starts a tile load into", buffer, queue, proxy=False)
    sim.write("tdm_load", buffer, event, cta)
    descriptors.load(sim, tile, sim.checks.copy_read("starts a tile load from", [event]))
    lifetimes.must_outlive(cta, event)
    sim.scheduler.submit(queue.add(lambda: buffer.write(cta, tile.read())))


@handles("tdm_load")
def tdm_load(sim: Simulator, descs: Sequence[Any], buffers: Sequence[Any], **hints: Any) -> None:
    for desc, destination in zip(descs, buffers, strict=True):
        if tile := _tile(sim, desc):
            _start_load(sim, tile, destination)
    sim.task.queue(_WAIT).commit()


@handles("tdm_store")
def tdm_store(sim: Simulator, desc: Any, source: Any) -> None:
    cta, queue = sim.task.cta, sim.task.queue(_WAIT)
    if tile := _tile(sim, desc):
        buffer = sim.used(source)
        event = sim.queued_event("starts a tile store from", buffer, queue, proxy=False)
        sim.read("tdm_store", buffer, event)
        record = sim.checks.copy_write("starts a tile store to", queue)
        descriptors.store(sim, tile, record, lambda: buffer.read(cta), None)
        lifetimes.must_outlive(cta, event)
        sim.scheduler.submit(queue.add(lambda: tile.write(buffer.read(cta))))
    queue.commit()


@handles("tdm_wait")
def tdm_wait(sim: Simulator, *, pendings: int) -> None:
    sim.task.queue(_WAIT).wait(pendings, sim.task.clock)


@handles("tdm_prefetch")
def tdm_prefetch(sim: Simulator, *operands: Any, speculative: bool) -> None:
    """Caches are not modelled."""
