"""Triton's interpreter builder, with a GPU's rounding and with checked global memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder

from tlx.errors import KernelError
from tlx.host.interpreter import externs
from tlx.host.interpreter.arrays import Array, handle_of, numpy_type, triton_type
from tlx.sim import block_scales, numerics, polling
from tlx.sim.simulator import Simulator
from tlx.sim.tensor_maps import TensorMap, Tile

_ATOMICS = {"FADD": "add", "UMIN": "min", "UMAX": "max", "XCHG": "exchange"}
_MAX_FLAGS = 32  # An atomic on more addresses than this moves data; it is not a flag.


def _pointee(pointer: Any) -> tl.dtype:
    return pointer.dtype.scalar.element_ty


def _ints(handles: Sequence[Any]) -> tuple[int, ...]:
    return tuple(int(handle.data.item(0)) for handle in handles)


class Builder(InterpreterBuilder):
    """Executes Triton's own operations for whichever task is running.

    Arguments that releases disagree on, all of them cache hints, arrive in `*hints`.
    """

    options: Any

    def __init__(self, sim: Simulator) -> None:
        super().__init__()
        self._sim = sim
        self.grid_dim = sim.grid
        changed = {"debug": True, "sanitize_overflow": False, "arch": sim.target.name}
        if sim.target.backend == "hip":
            changed["default_dot_input_precision"] = "ieee"
        self.options = SimpleNamespace(**{**vars(self.options), **changed})
        self.options.num_warps = sim.launch_warps

    def __getattr__(self, name: str) -> Any:
        if name.startswith("create_"):
            raise KernelError(
                f"the simulator does not model {name.removeprefix('create_')}",
                code="tool.not_simulated",
            )
        raise AttributeError(name)

    @property
    def grid_idx(self) -> tuple[int, int, int]:
        return self._sim.task.cta.id

    # Values.

    def get_bf16(self, value: float) -> Any:
        return handle_of(np.array([value], numpy_type(tl.bfloat16)), tl.bfloat16)

    def get_null_value(self, type: tl.dtype) -> Any:
        return handle_of(np.zeros(1, numpy_type(type)), type)

    def get_all_ones_value(self, type: tl.dtype) -> Any:
        return handle_of(~np.zeros(1, numpy_type(type)), type)

    def create_splat(self, type: tl.block_type, scalar: Any) -> Any:
        shape = [int(extent) for extent in type.shape]
        if scalar.data.size == 1:
            return handle_of(np.full(shape, scalar.data.flat[0], scalar.data.dtype), scalar.dtype)
        return handle_of(np.resize(scalar.data, shape), scalar.dtype)  # One value per thread.

    def create_unsplat(self, block: Any) -> Any:
        return handle_of(block.data.reshape(1), block.dtype)

    def cast_impl(self, source: Any, type: tl.dtype) -> Any:
        return handle_of(numerics.convert(source.data, numpy_type(type)), type)

    def create_fp_to_fp(self, source: Any, type: tl.dtype, rounding: Any) -> Any:
        toward_zero = rounding is not None and rounding.name == "RTZ"
        return handle_of(numerics.convert(source.data, numpy_type(type), toward_zero), type)

    def create_bitcast(self, source: Any, type: tl.dtype) -> Any:
        return handle_of(source.data.view(numpy_type(type)), type)

    create_ptr_to_int = create_bitcast

    def create_int_to_ptr(self, source: Any, type: tl.dtype) -> Any:
        self._sim.memory.follows_pointers = True
        return handle_of(source.data.astype(np.uint64), type)

    # Arithmetic.

    def binary_op(self, lhs: Any, rhs: Any, op: Callable[..., Array]) -> Any:
        left, right = lhs.data, rhs.data
        if left.dtype == bool and op in (np.add, np.subtract):
            op = np.bitwise_xor  # One-bit integers wrap.
        result = op(left, right)
        if result.dtype == bool:
            return handle_of(result, tl.int1)
        return handle_of(result.astype(left.dtype, copy=False), lhs.dtype)

    def create_ashr(self, lhs: Any, rhs: Any) -> Any:
        signed = f"i{lhs.data.itemsize}"
        shifted = lhs.data.view(signed) >> rhs.data.view(signed)
        return handle_of(shifted.view(lhs.data.dtype), lhs.dtype)

    def create_minnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_clampf(self, x: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
        if propagate_nan.name == "NONE":
            return self.create_minnumf(self.create_maxnumf(x, low), high)
        return self.binary_op(self.binary_op(x, low, np.maximum), high, np.minimum)

    def create_fabs(self, x: Any) -> Any:
        return handle_of(np.abs(x.data), x.dtype)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        a, b, c = (operand.data.astype(np.float64) for operand in (x, y, z))
        return handle_of((a * b + c).astype(z.data.dtype), z.dtype)

    def create_dot(self, a: Any, b: Any, acc: Any, precision: Any, *hints: Any) -> Any:
        tf32 = precision.name == "TF32"
        return handle_of(numerics.dot(a.data, b.data, acc.data, acc.data.dtype, tf32), acc.dtype)

    def create_dot_scaled(self, *args: Any) -> Any:
        a, a_scale, a_format, b, b_scale, b_format, _, a_along_k, b_along_k, acc = args
        left = block_scales.decode(a.data, a_format.name, a_along_k, getattr(a_scale, "data", None))
        right = block_scales.decode(
            b.data.swapaxes(-1, -2), b_format.name, b_along_k, getattr(b_scale, "data", None)
        )
        product = numerics.dot(left, right.swapaxes(-1, -2), acc.data, acc.data.dtype, tf32=False)
        return handle_of(product, acc.dtype)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, args: Sequence[Any], type: Any, pure: bool
    ) -> Any:
        values = externs.libdevice(symbol, [arg.data for arg in args])
        return handle_of(numerics.convert(values, numpy_type(type)), type)

    def create_inline_asm(
        self, asm: str, constraints: str, args: Sequence[Any], types: Sequence[Any], *hints: Any
    ) -> Any:
        values = externs.instruction(asm, [arg.data for arg in args])
        result = handle_of(numerics.convert(values, numpy_type(types[0])), types[0])
        return SimpleNamespace(get_result=lambda index: result)

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition.data.all():
            raise KernelError(
                f"device assertion failed{': ' if message else ''}{message}", code="fault.assertion"
            )

    def create_assume(self, condition: Any) -> None:
        if not condition.data.all():
            raise KernelError("the condition of tl.assume is false", code="fault.assertion")

    def create_grid_dependency_wait(self) -> None:
        """Launches never overlap here."""

    create_grid_dependency_launch_dependents = create_grid_dependency_wait

    # Global memory.

    def create_addptr(self, pointer: Any, offset: Any) -> Any:
        size = np.uint64(numpy_type(_pointee(pointer)).itemsize)
        return handle_of(pointer.data + size * offset.data.astype(np.uint64), pointer.dtype)

    def create_masked_load(self, pointer: Any, mask: Any, other: Any, *hints: Any) -> Any:
        element, memory = _pointee(pointer), self._sim.memory
        memory.follows_pointers |= element.is_ptr()
        addresses, wanted = np.broadcast_arrays(pointer.data, np.asarray(mask.data))
        values = np.zeros(addresses.shape, numpy_type(element))
        if other is not None:
            values[...] = other.data.view(values.dtype)
        values[wanted] = memory.gather(addresses[wanted], values.dtype)
        if addresses.size == 1 and wanted.all():
            polling.observe(self._sim, addresses.item(), acquire=False)
        return handle_of(values, element)

    def create_masked_store(self, pointer: Any, value: Any, mask: Any, *hints: Any) -> None:
        addresses, values, wanted = np.broadcast_arrays(
            pointer.data, value.data, np.asarray(mask.data)
        )
        # Of several writers to one address the first wins, as thread 0 does for a scalar.
        self._sim.memory.scatter(addresses[wanted][::-1], values[wanted][::-1])
        if addresses.size == 1 and wanted.all():
            polling.publish(self._sim, addresses.item(), release=False)

    def _atomic(
        self, pointer: Any, mask: Any, order: Any, update: Callable[..., Array], *operands: Any
    ) -> Any:
        """Apply `update(old, *operands)` at each address in turn, and give the old values."""
        sim, memory = self._sim, self._sim.memory
        addresses, wanted, *args = (
            array.reshape(-1)
            for array in np.broadcast_arrays(pointer.data, mask, *(x.data for x in operands))
        )
        dtype = args[0].dtype if args else numpy_type(_pointee(pointer))
        olds, todo = np.zeros(addresses.size, dtype), np.flatnonzero(wanted)
        flags = addresses[todo].tolist() if todo.size <= _MAX_FLAGS else []
        while todo.size:
            _, firsts = np.unique(addresses[todo], return_index=True)
            now, todo = todo[firsts], np.delete(todo, firsts)
            old = olds[now] = memory.gather(addresses[now], dtype)
            new = update(old, *(arg[now] for arg in args))
            if new.tobytes() != old.tobytes():  # A failed attempt on a lock wakes nobody.
                memory.scatter(addresses[now], new)
        for flag in flags:
            polling.observe(sim, flag, acquire="ACQUIRE" in order.name)
            polling.publish(sim, flag, release="RELEASE" in order.name)
        if flags:
            sim.scheduler.pause()
        shape = np.broadcast_shapes(pointer.data.shape, *(x.data.shape for x in operands))
        return handle_of(olds.reshape(shape), operands[0].dtype if args else _pointee(pointer))

    def create_atomic_rmw(
        self, op: Any, pointer: Any, value: Any, mask: Any, order: Any, scope: Any
    ) -> Any:
        update = numerics.COMBINE[_ATOMICS.get(op.name, op.name.lower())]
        return self._atomic(pointer, mask.data, order, update, value)

    def create_atomic_cas(self, pointer: Any, cmp: Any, value: Any, order: Any, scope: Any) -> Any:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            bits = f"u{old.itemsize}"
            return np.where(old.view(bits) == expected.view(bits), new, old)

        return self._atomic(pointer, True, order, swap, cmp, value)

    def create_atomic_load(self, pointer: Any, mask: Any, order: Any, scope: Any) -> Any:
        return self._atomic(pointer, mask.data, order, lambda old: old)

    def create_atomic_store(
        self, pointer: Any, value: Any, mask: Any, order: Any, scope: Any
    ) -> None:
        self._atomic(pointer, mask.data, order, numerics.COMBINE["exchange"], value)

    def create_atomic_poll(
        self, pointer: Any, expected: Any, timeout: Any, order: Any, scope: Any
    ) -> Any:
        """There is no time here, so a poll with a timeout gives the others one turn."""
        loop = polling.WhileLoop(self._sim)
        while True:
            loop.lap(None)
            seen = self._atomic(pointer, True, order, lambda old: old).data == expected.data
            if timeout is not None or seen.all():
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
        return TensorMap(base.data.item(), _ints(shape), _ints(strides), extents, dtype, pad_nan)

    def _tile(self, desc: Any, offsets: Sequence[int]) -> Tile:
        described: TensorMap = desc.resolve(self._sim.memory)
        return described.tile(self._sim.memory, offsets)

    def create_descriptor_load(self, desc: Any, offsets: Sequence[Any], *hints: Any) -> Any:
        values = self._tile(desc, _ints(offsets)).read()
        return handle_of(values, triton_type(values.dtype))

    def create_descriptor_store(self, desc: Any, value: Any, offsets: Sequence[Any]) -> None:
        self._tile(desc, _ints(offsets)).write(value.data)

    def create_descriptor_reduce(
        self, kind: Any, desc: Any, value: Any, offsets: Sequence[Any]
    ) -> None:
        self._tile(desc, _ints(offsets)).write(value.data, kind.name.lower())

    def create_descriptor_gather(self, desc: Any, rows: Any, column: Any, type: Any) -> Any:
        tiles = [self._tile(desc, (row, *_ints([column]))).read() for row in rows.data.tolist()]
        return handle_of(np.concatenate(tiles), type)

    def create_descriptor_scatter(self, desc: Any, value: Any, rows: Any, column: Any) -> None:
        for row, values in zip(rows.data.tolist(), value.data, strict=True):
            self._tile(desc, (row, *_ints([column]))).write(values)
