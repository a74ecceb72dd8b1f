"""Runs an operator's Python on stand-ins for its tensors, and writes down what it would do.

Nothing is allocated or launched meanwhile. The result is a `Path`: arithmetic on the sizes with
the conditions that were met, and then the allocations and launches.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx.host.runtime import replay, tensor_maps
from tlx.ops._runtime.plan import Launch, TensorSpec, dense_strides, is_dense, replaced
from tlx.ops._runtime.symbolic import Step, Steps, Symbol, is_known, source_of, value_of

_NO_DATA = torch.empty(0, device="cpu")
KERNELS: dict[Any, Callable[..., Any]] = {}  # For each op, what runs beneath all transforms.


class Untraceable(Exception):
    """The call does something with a tensor that a trace cannot hold, so PyTorch must see it."""


class Path(NamedTuple):
    """What calls do that meet the conditions among `steps`. Its sources refer to `constants`."""

    steps: list[Step]
    ending: list[str]
    constants: dict[str, Any]


class Storage(NamedTuple):
    """The memory of an argument, or of a tensor that the call allocates."""

    name: str
    address: Any  # Of a new tensor, only its alignment is known: this is 0.
    is_new: bool


class Traced(torch.Tensor):
    """A tensor, or a view from its first element, whose sizes may be symbols.

    What it does not define goes to `__torch_function__`, and is refused there.
    """

    # These hide the base class's properties, so that each object can have its own.
    shape: Any = None
    dtype: Any = None
    device = requires_grad = is_cuda = False
    trace: Trace
    storage_of: Storage
    strides: tuple[Any, ...]
    is_whole: bool  # Whether it covers its storage.

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.empty_like and not kwargs:
            return args[0].new_empty_strided(args[0].shape, _strides_like(args[0]))
        wants = any(isinstance(each, Traced) and each.requires_grad for each in args)
        if (wants and torch.is_grad_enabled()) or function not in KERNELS:
            raise Untraceable
        return KERNELS[function](*args, **kwargs or {})

    def _view(self, shape: Sequence[Any], strides: Sequence[Any], is_whole: bool = True) -> Traced:
        view = self.trace.tensor(self.storage_of, shape, strides, self.dtype)
        view.requires_grad, view.is_whole = self.requires_grad, self.is_whole and is_whole
        return view

    def dim(self) -> int:
        return len(self.strides)

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def numel(self) -> Any:
        return math.prod(self.shape)

    def stride(self, dim: int | None = None) -> Any:
        return self.strides if dim is None else self.strides[dim]

    def data_ptr(self) -> Any:
        return self.storage_of.address

    def contiguous(self) -> Traced:
        if not is_dense(self.shape, self.strides):
            raise Untraceable
        return self

    def view(self, dtype: Any, *others: Any) -> Traced:
        if dtype is not self.dtype or others:
            raise Untraceable
        return self

    to = view  # Under autocast, a tensor of the right type passes.

    def as_strided(self, shape: Sequence[Any], strides: Sequence[Any]) -> Traced:
        return self._view(shape, strides, is_whole=False)

    def reshape(self, shape: Sequence[Any]) -> Traced:
        return self.contiguous()._view(shape, dense_strides([size or 1 for size in shape]))

    def transpose(self, first: int, second: int) -> Traced:
        shape, strides = list(self.shape), list(self.strides)
        for each in (shape, strides):
            each[first], each[second] = each[second], each[first]
        return self._view(shape, strides)

    def unsqueeze(self, dim: int) -> Traced:
        shape, strides, dim = list(self.shape), list(self.strides), dim % (self.dim() + 1)
        strides.insert(dim, shape[dim] * strides[dim] if dim < self.dim() else 1)
        shape.insert(dim, 1)
        return self._view(shape, strides)

    def squeeze(self, dim: int) -> Traced:
        shape, strides = list(self.shape), list(self.strides)
        if shape[dim] == 1:
            del shape[dim], strides[dim]
        return self._view(shape, strides)

    def new_empty(self, *shape: Any, dtype: torch.dtype | None = None) -> Traced:
        sizes = shape[0] if isinstance(shape[0], (tuple, list)) else shape
        return self.new_empty_strided(sizes, dense_strides([n or 1 for n in sizes]), dtype=dtype)

    def new_empty_strided(self, shape: Any, strides: Any, dtype: Any = None) -> Traced:
        return self.trace.allocate(shape, strides, dtype or self.dtype)

    def zero_(self) -> Traced:
        self.trace.actions.append(f"{self.trace.source(self)}.zero_()")
        return self

    def copy_(self, values: Traced) -> Traced:
        self.trace.actions.append(f"{self.trace.source(self)}.copy_({self.trace.source(values)})")
        return self


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Let a `Traced` refuse calls even if the caller turned that off, and hide it from modes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C._EnableTorchFunction())
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _strides_like(tensor: Any) -> Sequence[Any]:
    """Those of `torch.empty_like`: the tensor's own if it has no gaps, or else in their order."""
    shape, strides = tensor.shape, tensor.strides
    if not all(shape) or not all(strides):
        raise Untraceable
    order = sorted(reversed(range(len(shape))), key=lambda dim: (strides[dim], shape[dim]))[::-1]
    sizes = [shape[dim] for dim in order]
    if is_dense(sizes, [strides[dim] for dim in order]):
        return strides
    dense = dense_strides(sizes)
    return [dense[order.index(dim)] for dim in range(len(shape))]


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a value, or of all that its tuples hold."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)([_each(function, each) for each in value])
    return function(value)


def _descriptor(planned: TensorDescriptor, base: Any, shape: Any, strides: Any) -> Any:
    return replaced(planned, base=base, shape=list(shape), strides=list(strides))


class Trace:
    """What one call on `device` has done so far."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.steps = device, Steps()
        self.actions: list[str] = []
        self.constants = self.steps.constants
        self._new: dict[str, Traced] = {}  # For each allocation, the form in which it is made.
        self._used: set[str] = set()

    def tensor(self, storage: Storage, shape: Any, strides: Any, dtype: Any) -> Traced:
        with torch._C._DisableFuncTorch():
            made = torch.Tensor._make_subclass(Traced, _NO_DATA)
        own = {"trace": self, "storage_of": storage, "is_whole": True, "requires_grad": False}
        kind = {"dtype": dtype, "device": self.device, "is_cuda": self.device.type == "cuda"}
        vars(made).update(own, shape=tuple(shape), strides=tuple(strides), **kind)
        return made

    def argument(self, name: str, tensor: torch.Tensor, sizes: Sequence[int | None]) -> Traced:
        """The stand-in for an argument. `sizes` are its shape and strides, None where they vary."""
        rank, prefix = tensor.dim(), name.replace("[", "_item").replace("]", "")
        layout: list[list[Any]] = []
        for known, values, read in (
            (sizes[:rank], tensor.shape, f"{name}.shape"),
            (sizes[rank:], tensor.stride(), f"{name}.stride()"),
        ):
            names = [f"{prefix}_{len(layout)}_{dim}" for dim in range(rank)]
            if None in known:
                self.steps.append(Step(f"{', '.join(names)}, = {read}"))
            dims = zip(known, names, values, strict=True)
            layout.append([Symbol(self.steps, s, v) if n is None else n for n, s, v in dims])
        address = self.steps.compute(f"{name}.data_ptr()", tensor.data_ptr())
        made = self.tensor(Storage(name, address, False), layout[0], layout[1], tensor.dtype)
        made.requires_grad = tensor.requires_grad
        return made

    def allocate(self, shape: Any, strides: Any, dtype: Any) -> Traced:
        name = f"new{len(self._new)}"
        self._new[name] = self.tensor(Storage(name, 0, True), shape, strides, dtype)
        return self._new[name]

    def constant(self, value: Any) -> str:
        """The Python for any object that is the same in every call."""
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        self.constants[name := f"constant{id(value)}"] = value
        return name

    def _name(self, tensor: Traced) -> str:
        self._used.add(tensor.storage_of.name)
        return tensor.storage_of.name

    def _address(self, tensor: Traced) -> str:
        storage = tensor.storage_of
        return f"{self._name(tensor)}.data_ptr()" if storage.is_new else storage.address.source

    def source(self, value: Any, tensors: Sequence[Any] = ()) -> str:
        """The Python for a value, where specs stand for `tensors`."""
        if isinstance(value, Traced):
            return f"{self._name(value)}.as_strided{self.source((value.shape, value.strides))}"
        if isinstance(value, TensorSpec):
            return self._name(tensors[value.slot])
        if isinstance(value, TensorDescriptor):
            parts = self.source((value.base, tuple(value.shape), tuple(value.strides)), tensors)
            planned = _descriptor(value, None, (), ())
            return f"{self.constant(_descriptor)}({self.constant(planned)}, *{parts})"
        if isinstance(value, tuple):
            items = f"({''.join(f'{self.source(each, tensors)}, ' for each in value)})"
            return f"{self.constant(type(value))}(*{items})" if hasattr(value, "_make") else items
        return source_of(value) if isinstance(value, Symbol) else self.constant(value)

    def launch(self, launch: Launch, tensors: Sequence[Any]) -> None:
        """Add a launch: on Triton's C launcher alone, if the kernel needs no more."""
        options = {name: _each(_pinned, value) for name, value in launch.options.items()}
        bare = None
        # On AMD, Triton also specializes a kernel on the size of each tensor's storage.
        if launch.target.has("ptx"):
            bare = replay.bare_launcher(launch.kernel, _each(_example, launch.arguments), options)
        grid = self.source(launch.grid)
        if bare is None:
            arguments = self.source(launch.arguments, tensors)
            kernel, keywords = self.constant(launch.kernel), self.constant(options)
            self.actions.append(f"{kernel}[{grid}](*{arguments}, **{keywords})")
            return
        self.constant(bare)
        maps = iter(bare.maps)
        given = zip(launch.arguments, bare.signature, launch.kernel.params, strict=True)
        passed = ", ".join(self._passed(*each, tensors, maps) for each in given)
        stream = f"{self.constant(replay.device_and_stream()[1])}({self.device.index})"
        leading = ", ".join(
            [*map(self.source, launch.grid), stream, *map(self.constant, bare.fixed)]
        )
        passed = f"({passed},)" if replay.PACKS_ARGUMENTS else passed
        self.actions.append(f"{self.constant(bare.start)}({leading}, {passed})")

    def _passed(
        self,
        value: Any,
        kind: Any,
        parameter: Any,
        tensors: Sequence[Any],
        maps: Iterator[tensor_maps.TensorMaps],
        in_tuple: bool = False,
    ) -> str:
        """An argument for the C launcher. It is of the type `kind` as long as the path holds."""
        if isinstance(kind, tuple):
            pairs = zip(value, kind, strict=True)
            items = [self._passed(*pair, parameter, tensors, maps, True) for pair in pairs]
            return f"({''.join(f'{item}, ' for item in items)})"
        if kind == "constexpr":
            _each(_pinned, value)
            return "None"
        if isinstance(value, TensorDescriptor):
            return self._tensor_map(value, self._address(tensors[value.base.slot]), next(maps))
        if isinstance(value, TensorSpec):
            return self._address(tensors[value.slot])
        if isinstance(value, Symbol) and isinstance(value.value, int) and not value.is_pinned:
            for condition in replay.specialization(parameter, in_tuple):
                holds = eval(condition.format(source_of(value.value)))
                self.steps.require(condition.format(value.source), holds)
        return self.source(value)

    def _tensor_map(self, given: Any, address: str, maps: tensor_maps.TensorMaps) -> str:
        """A descriptor's arguments. A size that changes would miss the cache, which costs more."""
        shape, strides = tuple(given.shape), tuple(given.strides)
        sizes = ", ".join(map(self.source, shape + strides))
        rounds = getattr(given, "round_f32_to_tf32", False)
        if rounds or not maps.encode or all(map(is_known, shape + strides)):
            return f"*{self.constant(maps)}[{address}, {given.padding!r}, {rounds}, {sizes}]"
        if (prepare := f"{self.constant(tensor_maps.ensure_context)}()") not in self.actions:
            self.actions.append(prepare)
        fields = address, self.source(shape), self.source(strides), str(given.padding == "nan")
        return f"{self.constant(maps.encode)}({', '.join(fields)}), {sizes}"

    def finish(self, results: Any) -> Path:
        """The path of a call that gave `results`. Each is allocated as the view that it is."""
        returned: list[str] = []

        def result(value: Any) -> Any:
            if not isinstance(value, Traced):
                return value
            name = value.storage_of.name
            if not value.storage_of.is_new or not value.is_whole or name in returned:
                raise Untraceable
            self._new[name] = value
            returned.append(name)
            return TensorSpec(len(returned) - 1, (), (), value.dtype)

        specs = _each(result, tuple(results) if isinstance(results, list) else results)
        last = f"return {self.source(specs, [self._new[name] for name in returned])}"
        # Inductor's way to allocate, which skips the dispatcher.
        empty = self.constant(
            getattr(torch._C._dynamo.guards, f"_empty_strided_{self.device.type}")
        )
        allocations = [
            f"{name} = {empty}{self.source((tensor.shape, tensor.strides, tensor.dtype))}"
            for name, tensor in self._new.items()
            if name in self._used
        ]
        return Path(list(self.steps), [*allocations, *self.actions, last], self.constants)


def _pinned(value: Any) -> Any:
    return value.pin() if isinstance(value, Symbol) else value


def _example(value: Any) -> Any:
    """An argument as Triton sees it in this call."""
    if isinstance(value, TensorDescriptor):
        sizes = (map(value_of, each) for each in (value.shape, value.strides))
        return _descriptor(value, value.base, *sizes)
    return value_of(value)
