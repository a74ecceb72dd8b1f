"""Allocation, aliasing, views, loads and stores in tensor memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tlx.host.interpreter.arrays import array_of, int_of, numpy_type, tensor_of
from tlx.host.values import from_handles
from tlx.sim.allocations import BadView
from tlx.sim.shared_memory import BufferArray
from tlx.sim.simulator import Simulator, handles
from tlx.sim.tensor_memory import COLUMN_BYTES, TmemBacking, TmemView

_ALIASED = "aliased or reinterpreted"


def _twin(sim: Simulator, make: Callable[[], Any]) -> Any:
    return sim.task.cta.cluster.twin(sim.task, sim.frames.site(), make)


def _grow(backing: TmemBacking) -> None:
    size = max(array.end for array in backing.arrays)
    if backing.limit is not None and size > backing.limit:
        raise ValueError(
            f"the arrays need {size} bytes, at {COLUMN_BYTES} a column, but the storage_alias_spec "
            f"at line {backing.where.line} has buffer_size_bytes={backing.limit}; raise it or "
            "leave it out"
        )
    backing.size = max(backing.size, size)


@handles("tmem_storage")
def tmem_storage(sim: Simulator, *, result: Any, size: int | None) -> Any:
    return from_handles(result, [_twin(sim, lambda: TmemBacking(sim.where(), size))])


@handles("tmem_alloc")
def tmem_alloc(sim: Simulator, reuse: Any, *, result: Any) -> Any:
    def make() -> BufferArray:
        target = TmemBacking(sim.where()) if reuse is None else reuse.handle
        alias = target if isinstance(target, BufferArray) else None
        backing: Any = alias.backing if alias else target
        backing.note("" if reuse is None else _ALIASED)
        array = BufferArray(sim.where(), backing, result.num, result.columns * COLUMN_BYTES, alias)
        _grow(backing)
        # A loop's trips share their columns.
        place = (sim.frames.site(), sim.task.start_warp) if sim.frames.in_control_flow() else array
        sim.task.cta.cluster.tensor_memory[place] = backing
        return array

    return from_handles(result, [_twin(sim, make)])


@handles("tmem_overlap")
def tmem_overlap(
    sim: Simulator,
    spec: Any,
    leaves: Sequence[Any],
    *,
    offsets: Sequence[int],
    groups: Sequence[int],
    stride: int,
) -> None:
    backing: TmemBacking = spec.handle

    def interleave() -> None:
        if any(array.interleaved for array in backing.arrays):
            raise ValueError("this storage_alias_spec already has an overlap; set it once")
        for leaf, offset, group in zip(leaves, offsets, groups, strict=True):
            array: BufferArray = leaf.handle
            if array.backing is not backing or array.alias:
                raise ValueError(f"{array.name} was not allocated with reuse= this spec")
            if array.interleaved:
                raise ValueError(f"{array.name} is in the tree twice; each leaf stands once")
            array.start, array.stride = offset * COLUMN_BYTES, stride * COLUMN_BYTES
            array.group, array.interleaved = group, True
        _grow(backing)

    _twin(sim, interleave)


@handles("tmem_view")
def tmem_view(sim: Simulator, source: Any, position: Any, *, result: Any) -> Any:
    array, index = source.handle, int_of(position)
    if 0 <= index < array.slots:
        return from_handles(result, [TmemView(array, index, result, numpy_type(result.element_ty))])
    problem = f"The index is {index}; it must be from 0 to {array.slots - 1}."
    return from_handles(result, [BadView(array, f"{array.name}[{index}]", problem, sim.where())])


def _derived(source: Any, result: Any, columns: int, role: str) -> Any:
    view = source.handle
    if not isinstance(view, BadView):
        view.backing.note(role)
        first = view.offset // COLUMN_BYTES + columns
        view = TmemView(view.allocation, view.slot, result, numpy_type(result.element_ty), first)
    return from_handles(result, [view])


@handles("tmem_slice")
def tmem_slice(sim: Simulator, source: Any, *, result: Any, offset: int) -> Any:
    return _derived(source, result, offset * result.columns // result.shape[1], "sliced")


@handles("tmem_reinterpret")
def tmem_reinterpret(sim: Simulator, source: Any, *, result: Any) -> Any:
    return _derived(source, result, 0, _ALIASED)


@handles("tmem_load")
def tmem_load(sim: Simulator, source: Any, *, result: Any, **layout: Any) -> Any:
    buffer: TmemView = sim.used(source)
    sim.read("tmem_load", buffer, sim.event("reads", buffer))
    return tensor_of(buffer.read(sim.task.cta), result)


@handles("tmem_store")
def tmem_store(sim: Simulator, destination: Any, values: Any) -> None:
    buffer: TmemView = sim.used(destination)
    data = array_of(values)
    sim.write("tmem_store", buffer, sim.event("writes", buffer), sim.task.cta)
    buffer.write(sim.task.cta, data)
