"""The part of the builder that reaches global memory: pointers, atomics and descriptors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from tlx.host.interpreter.arrays import Array, handle_of, numpy_type, triton_type
from tlx.sim import atomics, descriptors, numerics, polling, releases
from tlx.sim.shadow import Picked
from tlx.sim.simulator import Simulator
from tlx.sim.tensor_maps import TensorMap

_ATOMICS = {"FADD": "add", "UMIN": "min", "UMAX": "max", "XCHG": "exchange"}
_MAX_FLAGS = 32  # An atomic on more addresses than this moves data; it is not a flag.


def _pointee(pointer: Any) -> tl.dtype:
    return pointer.dtype.scalar.element_ty


def _ints(handles: Sequence[Any]) -> tuple[int, ...]:
    return tuple(int(handle.data.item(0)) for handle in handles)


def _unmasked(mask: Any, *arrays: Array) -> tuple[tuple[int, ...], Any, list[Array]]:
    """The common shape, an index of the elements that `mask` lets through, and those of each."""
    wanted, shape = np.asarray(mask), arrays[0].shape
    if any(array.shape != shape for array in arrays) or wanted.size > arrays[0].size:
        shape = np.broadcast_shapes(wanted.shape, *(array.shape for array in arrays))
        arrays = tuple(np.broadcast_to(array, shape) for array in arrays)
    is_whole = np.count_nonzero(wanted) == wanted.size
    index = slice(None) if is_whole else np.flatnonzero(np.broadcast_to(wanted, shape))
    return shape, index, [array.reshape(-1)[index] for array in arrays]


class GlobalAccesses:
    """Executes Triton's own loads, stores and atomics for whichever task is running."""

    _sim: Simulator

    # Pointers.

    def create_addptr(self, pointer: Any, offset: Any) -> Any:
        size = np.uint64(numpy_type(_pointee(pointer)).itemsize)
        return handle_of(pointer.data + size * offset.data.astype(np.uint64), pointer.dtype)

    def create_masked_load(self, pointer: Any, mask: Any, other: Any, *hints: Any) -> Any:
        sim, element, memory = self._sim, _pointee(pointer), self._sim.memory
        memory.follows_pointers |= element.is_ptr()
        shape, wanted, (addresses,) = _unmasked(mask.data, pointer.data)
        values, is_volatile = np.zeros(shape, numpy_type(element)), hints[-1]
        if other is not None:
            values[...] = other.data.view(values.dtype)
        parts = memory.locate(addresses, values.dtype)
        found = memory.gather(parts, addresses.size, values.dtype)
        for part in parts:
            if not is_volatile:
                sim.checks.read(part.resolve(is_plain=True), sim.checks.record("reads"))
                continue
            if early := atomics.previous(sim, part.resolve()):
                found[part.which] = early.value.view(found.dtype)
            atomics.poll(sim, part, "reads", "relaxed", "sys", early)
        values.reshape(-1)[wanted] = found
        if parts and (is_volatile or values.size == 1):
            self._count_poll(addresses)
        return handle_of(values, element)

    def create_masked_store(self, pointer: Any, value: Any, mask: Any, *hints: Any) -> None:
        sim = self._sim
        _, _, (addresses, values) = _unmasked(mask.data, pointer.data, value.data)
        if pointer.data.size == 1:  # Of a scalar that differs between threads, thread 0's.
            addresses, values = addresses[:1], values[:1]
        parts = sim.memory.locate(addresses, values.dtype)
        for part in parts:
            record = sim.checks.record("writes")
            record.is_flag = values.size == 1 and bool(sim.task.at_last_fence)
            new = functools.partial(values.__getitem__, part.which)
            sim.checks.write(part.resolve(is_plain=True), record, new)
            if record.is_flag:
                releases.publish(sim.task, part, releases=False)
            sim.memory.scatter([part], values)
            if not part.is_run:
                sim.checks.written_once(part, record, new())

    def _count_poll(self, addresses: Array) -> None:
        task = self._sim.task
        task.polls, task.last_polled = task.polls + 1, addresses.item(0)

    def _atomic(
        self,
        kind: str,
        pointer: Any,
        mask: Any,
        order: Any,
        scope: Any,
        update: Callable[..., Array],
        *operands: Any,
    ) -> Any:
        """Apply `update(old, *operands)` at each address in turn, and give the old values."""
        sim, sem, reach = self._sim, order.name.lower(), scope.name.lower()
        shape, wanted, (addresses, *args) = _unmasked(
            mask, pointer.data, *(operand.data for operand in operands)
        )
        result = np.zeros(shape, args[0].dtype if args else numpy_type(_pointee(pointer)))
        if parts := sim.memory.locate(addresses, result.dtype):
            if reach == "cta":
                sim.checks.cta_scoped = sim.where()
            olds, changes = self._apply(parts, addresses, result.dtype, update, args)
            is_used = kind == "load" or (kind != "store" and not sim.frames.discards_result())
            for part in parts:
                part.resolve()
                if changes or (not is_used and args[-1].any()):
                    atomics.update(sim, part, kind, sem, reach, is_used, olds if changes else None)
                elif is_used:
                    early = atomics.previous(sim, part) if olds.size == 1 else None
                    old = early.value.view(olds.dtype) if early else olds
                    if early and update(old, *args).tobytes() != old.tobytes():
                        early, old = None, olds
                    atomics.poll(sim, part, "atomically reads", sem, reach, early)
                    olds = old
                else:
                    sim.checks.poll(part, sim.checks.record("atomically reads"))
                    atomics.drop_result(sim, sem, reach)
            result.reshape(-1)[wanted] = olds
            if is_used or addresses.size <= _MAX_FLAGS:
                self._count_poll(addresses)
            if addresses.size <= _MAX_FLAGS:
                sim.scheduler.pause()
        return handle_of(result, operands[0].dtype if args else _pointee(pointer))

    def _apply(
        self,
        parts: Sequence[Picked],
        addresses: Array,
        dtype: np.dtype[Any],
        update: Callable[..., Array],
        args: Sequence[Array],
    ) -> tuple[Array, bool]:
        """The old values, and whether any has changed. Each round takes distinct addresses."""
        memory, changes = self._sim.memory, False
        olds = np.empty(addresses.size, dtype)
        todo: Array = np.arange(addresses.size)
        while todo.size:
            firsts = todo if parts[0].is_run else np.unique(addresses[todo], return_index=True)[1]
            if firsts.size == addresses.size:
                now, todo, located = todo, todo[:0], parts
            else:
                now, todo = todo[firsts], np.delete(todo, firsts)
                located = memory.locate(addresses[now], dtype)
            old = olds[now] = memory.gather(located, now.size, dtype)
            new = update(old, *(arg[now] for arg in args))
            if new.tobytes() != old.tobytes():  # A failed attempt on a lock wakes nobody.
                memory.scatter(located, new)
                changes = True
        return olds, changes

    def create_atomic_rmw(
        self, op: Any, pointer: Any, value: Any, mask: Any, order: Any, scope: Any
    ) -> Any:
        kind = _ATOMICS.get(op.name, op.name.lower())
        update = numerics.COMBINE["fadd" if op.name == "FADD" else kind]
        return self._atomic(kind, pointer, mask.data, order, scope, update, value)

    def create_atomic_cas(self, pointer: Any, cmp: Any, value: Any, order: Any, scope: Any) -> Any:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            bits = f"u{old.itemsize}"
            return np.where(old.view(bits) == expected.view(bits), new, old)

        return self._atomic("cas", pointer, True, order, scope, swap, cmp, value)

    def create_atomic_load(self, pointer: Any, mask: Any, order: Any, scope: Any) -> Any:
        return self._atomic("load", pointer, mask.data, order, scope, lambda old: old)

    def create_atomic_store(
        self, pointer: Any, value: Any, mask: Any, order: Any, scope: Any
    ) -> None:
        self._atomic("store", pointer, mask.data, order, scope, numerics.COMBINE["exchange"], value)

    def create_atomic_poll(
        self, pointer: Any, expected: Any, timeout: Any, order: Any, scope: Any
    ) -> Any:
        """There is no time here, so a poll with a timeout tries twice."""
        loop, tries = polling.WhileLoop(self._sim), 0
        while True:
            loop.lap(None if timeout is None else tries)
            found = self._atomic("load", pointer, True, order, scope, lambda old: old)
            seen = found.data == expected.data
            tries += 1
            if (timeout is not None and tries == 2) or seen.all():
                return handle_of(seen, tl.int1)

    # Descriptors.

    def create_make_tensor_descriptor(
        self,
        base: Any,
        shape: Sequence[Any],
        strides: Sequence[Any],
        block: Sequence[int],
        is_signed: bool,
        padding: Any,
    ) -> TensorMap:
        dtype, pad_nan = numpy_type(_pointee(base)), padding.name == "PAD_NAN"
        extents = tuple(map(int, block))
        made = TensorMap(base.data.item(), _ints(shape), _ints(strides), extents, dtype, pad_nan)
        return descriptors.make(self._sim, made)

    def _load(self, desc: Any, offsets: Sequence[int]) -> Array:
        sim = self._sim
        tile, record = descriptors.tile(sim, desc, offsets, False), sim.checks.record("reads")
        descriptors.use(sim, desc, record)
        descriptors.load(sim, tile, record)
        return tile.read()

    def _store(
        self, desc: Any, offsets: Sequence[int], values: Array, reduce: str | None = None
    ) -> None:
        sim = self._sim
        tile = descriptors.tile(sim, desc, offsets, True)
        record = sim.checks.record("atomically updates" if reduce else "writes")
        descriptors.use(sim, desc, record)
        descriptors.store(sim, tile, record, lambda: values, reduce)
        tile.write(values, reduce)

    def create_descriptor_load(self, desc: Any, offsets: Sequence[Any], *hints: Any) -> Any:
        values = self._load(desc, _ints(offsets))
        return handle_of(values, triton_type(values.dtype))

    def create_descriptor_store(self, desc: Any, value: Any, offsets: Sequence[Any]) -> None:
        self._store(desc, _ints(offsets), value.data)

    def create_descriptor_reduce(
        self, kind: Any, desc: Any, value: Any, offsets: Sequence[Any]
    ) -> None:
        self._store(desc, _ints(offsets), value.data, kind.name.lower())

    def create_descriptor_gather(self, desc: Any, rows: Any, column: Any, type: Any) -> Any:
        tiles = [self._load(desc, (row, *_ints([column]))) for row in rows.data.tolist()]
        return handle_of(np.concatenate(tiles), type)

    def create_descriptor_scatter(self, desc: Any, value: Any, rows: Any, column: Any) -> None:
        for row, values in zip(rows.data.tolist(), value.data, strict=True):
            self._store(desc, (row, *_ints([column])), values)
