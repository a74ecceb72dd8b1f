"""Replaces repeated calls of a function on tensors by generated code that does only their work.

Calls are of one family if they agree in all but their tensors' sizes, strides and addresses. A
family's first call runs as it is written, and its second is traced. A size that has changed is a
symbol from then on, so one trace serves a length that keeps growing. Where the function decides by
such a size, the generated code branches, and a branch is traced when a call first takes it.
"""

from __future__ import annotations

import functools
import numbers
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch.autograd import forward_ad

from tlx.host.runtime import replay
from tlx.ops._runtime.trace import Path, Trace, Untraceable, tracing
from tlx.sim.settings import is_simulating

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Sizes = list[list[int | None]]  # Each tensor's shape and strides; None where they have changed.

_MAX_FAMILIES = 64  # Of a function. Options that keep changing must not fill the memory.
_MAX_PATHS = 96  # Of a family. Python nests at most 100 blocks.
_MISS = object()
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SWITCHES = torch.is_grad_enabled, torch._C._get_deterministic_algorithms


class _Family(NamedTuple):
    sizes: _Sizes
    paths: tuple[Path, ...] = ()
    code: Callable[..., Any] | None = None  # Gives `_MISS` for a call that it does not cover.


def _is_current_gpu(device: torch.device) -> bool:
    return bool(device.type == "cuda" and device.index == replay.device_and_stream()[0]())


def _key_bits(*names: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return int(functools.reduce(lambda left, right: left | right, sets).raw_repr())


@functools.cache
def _plain_keys(device: torch.device) -> int:
    name = device.type.upper()
    return _key_bits(name, f"Autograd{name}", f"Autocast{name}", "ADInplaceOrView")


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is on the current GPU, and is no subclass, wrapper, negated view or such."""
    if type(tensor) not in _PLAIN_TYPES or not _is_current_gpu(tensor.device):
        return False
    return not torch._C._dispatch_keys(tensor).raw_repr() & ~_plain_keys(tensor.device)


def _state(device: torch.device) -> Hashable:
    keys = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_tls_local_exclude_set
    cast_to = torch.get_autocast_dtype(device.type)
    return cast_to, *(each() for each in _SWITCHES), *(each().raw_repr() for each in keys)


def _is_transformed() -> bool:
    """Whether the dispatcher has more to do than autograd, as under `vmap` or `torch.jit.trace`."""
    usual = _key_bits("BackendSelect", "ADInplaceOrView")
    return bool(torch._C._dispatch_tls_local_include_set().raw_repr() & ~usual)


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    """`value` if it is a tensor, or all that its lists and tuples hold."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for each in value:
            yield from _tensors(each)


def _kind(value: Any) -> tuple[Any, ...]:
    """What calls of a family share of an argument."""
    if isinstance(value, torch.Tensor):
        keys = torch._C._dispatch_keys(value).raw_repr()
        return type(value), keys, value.dtype, value.device, value.dim(), value.requires_grad
    if isinstance(value, (tuple, list)):
        return type(value), *map(_kind, value)
    if value is None or isinstance(value, (numbers.Number, str, torch.dtype)) or callable(value):
        return type(value), value
    raise Untraceable


def _stand_in(name: str, value: Any, trace: Trace, sizes: Iterator[Any]) -> Any:
    """`value` with a `Traced` for each of its tensors, which take their `sizes` in turn."""
    if isinstance(value, torch.Tensor):
        return trace.argument(name, value, next(sizes))
    if not any(True for _ in _tensors(value)):
        return value
    items = [_stand_in(f"{name}[{at}]", each, trace, sizes) for at, each in enumerate(value)]
    return getattr(type(value), "_make", type(value))(items)


def _checks(name: str, value: Any, trace: Trace, sizes: Iterator[Any]) -> Iterator[str]:
    """The conditions under which `name` is of the `_kind` of `value`, and has the known `sizes`."""
    if isinstance(value, torch.Tensor):
        yield f"{trace.constant(_tensor_check(value, next(sizes)))}({name})"
        return
    if not isinstance(value, (tuple, list, numbers.Number, str)) or isinstance(value, bool):
        yield f"{name} is {trace.constant(value)}"
        return
    yield f"type({name}) is {trace.constant(type(value))}"
    if isinstance(value, (tuple, list)):
        yield f"len({name}) == {len(value)}"
        for at, each in enumerate(value):
            yield from _checks(f"{name}[{at}]", each, trace, sizes)
    else:
        yield f"{name} == {trace.constant(value)}"


def _tensor_check(tensor: torch.Tensor, sizes: list[int | None]) -> Callable[[Any], bool]:
    """Dynamo's check of type, dtype, device, dispatch keys, `requires_grad` and known sizes."""
    shape, strides = sizes[: tensor.dim()], sizes[tensor.dim() :]
    guards = torch._C._dynamo.guards.TensorGuards
    return guards(tensor, dynamic_dims_sizes=[shape], dynamic_dims_strides=[strides]).check


def _branches(paths: Sequence[Path], start: int = 0) -> Iterator[str]:
    """The code of `paths`, which agree before step `start`."""
    for at, step in enumerate(paths[0].steps[start:], start):
        others = [path for path in paths if path.steps[at : at + 1] != [step]]
        paths = [path for path in paths if path.steps[at : at + 1] == [step]]
        if step.holds is None:
            yield step.source
        else:
            yield f"if {'not ' * step.holds}({step.source}):"
            yield from (
                f" {line}" for line in (_branches(others, at) if others else ["return MISS"])
            )
    yield from paths[0].ending


class Replayer:
    """Calls `function`, or does what it would do.

    `function` may read its arguments, autocast's type and the `_SWITCHES`, but no other state. If
    it is `public`, it reaches its kernels through the dispatcher, which a replay skips.
    """

    def __init__(self, function: Callable[..., Any], public: bool = False) -> None:
        self._function, self._public = function, public
        self._families: dict[Hashable, _Family] = {}
        # By the number of arguments and the keywords' names. Other threads may be reading these.
        self._codes: dict[Hashable, tuple[Callable[..., Any], ...]] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_dynamo_compiling() or is_simulating() or replay.has_launch_hooks():
            return self._function(*args, **kwargs)
        form, values = (len(args), *kwargs), (*args, *kwargs.values()) if kwargs else args
        for code in self._codes.get(form, ()):
            if (results := code(*values)) is not _MISS:
                return results
        try:
            learned, failure = self._learn(form, values), None
        except Exception as error:  # If the arguments are at fault, the call itself says so.
            learned, failure = None, repr(error)
        if learned and (results := learned(*values)) is not _MISS:
            return results
        results = self._function(*args, **kwargs)
        if failure:
            message = f"tlx.ops cannot replay this call, which makes it slower: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return results

    def _learn(self, form: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
        """Note a call that no code covers. Gives the code for it, unless it is the first."""
        tensors = list(_tensors(values))
        if not tensors or not all(map(_is_plain, tensors)):
            return None
        try:
            key = form, _state(tensors[0].device), _kind(values)
        except Untraceable:
            return None
        sizes: _Sizes = [[*tensor.shape, *tensor.stride()] for tensor in tensors]
        if (family := self._families.get(key)) is None:
            self._keep(key, _Family(sizes))
            return None
        sizes = [
            [old if old == new else None for old, new in zip(*pair, strict=True)]
            for pair in zip(family.sizes, sizes, strict=True)
        ]
        paths = family.paths if sizes == family.sizes and len(family.paths) < _MAX_PATHS else ()
        paths = (*paths, self._trace(form, values, sizes))
        self._keep(key, family := _Family(sizes, paths, self._generate(values, sizes, paths)))
        return family.code

    def _keep(self, key: Any, family: _Family) -> None:
        families = dict([*{**self._families, key: family}.items()][-_MAX_FAMILIES:])
        codes: dict[Hashable, tuple[Callable[..., Any], ...]] = {}
        for each, kept in families.items():
            if kept.code:
                codes[each[0]] = (kept.code, *codes.get(each[0], ()))
        self._families, self._codes = families, codes

    def _trace(self, form: tuple[Any, ...], values: tuple[Any, ...], sizes: _Sizes) -> Path:
        """The path of this call. It raises what the call would."""
        (count, *keywords), trace, known = form, Trace(next(_tensors(values)).device), iter(sizes)
        names = [f"arg{at}" for at in range(len(values))]
        given = [_stand_in(*pair, trace, known) for pair in zip(names, values, strict=True)]
        try:
            if self._public and _is_transformed():
                raise Untraceable
            named = dict(zip(keywords, given[count:], strict=True))
            with tracing():
                return trace.finish(self._function(*given[:count], **named))
        except Untraceable:
            passed = ", ".join([*names[:count], *map("{}={}".format, keywords, names[count:])])
            ending = f"return {trace.constant(self._function)}({passed})"
            return Path(list(trace.steps), [ending], trace.constants)

    def _generate(self, values: Sequence[Any], sizes: _Sizes, paths: Sequence[Path]) -> Any:
        device = next(_tensors(values)).device
        names, trace, known = [f"arg{at}" for at in range(len(values))], Trace(device), iter(sizes)
        options: list[str] = []
        tensors: list[str] = []  # Last, as their checks cost more.
        for name, value in zip(names, values, strict=True):
            (tensors if torch.is_tensor(value) else options).extend(
                _checks(name, value, trace, known)
            )
        state = [
            *(f"{trace.constant(switch)}() is {switch()}" for switch in _SWITCHES),
            f"{trace.constant(replay.device_and_stream()[0])}() == {device.index}",
        ]
        if torch.is_autocast_enabled(device.type):  # That much is in a tensor's dispatch keys.
            dtype = trace.constant(torch.get_autocast_dtype(device.type))
            state.append(f"{trace.constant(torch.get_autocast_dtype)}({device.type!r}) is {dtype}")
        lines = [f"if not ({' and '.join([*options, *tensors, *state])}):", " return MISS"]
        source = "\n ".join([f"def replay({', '.join(names)}):", *lines, *_branches(paths)])
        scope = {"MISS": _MISS, **trace.constants}
        for path in paths:
            scope.update(path.constants)
        exec(compile(source, f"<replay of {self._function.__name__}>", "exec"), scope)
        return scope["replay"]


def replayed(operator: _Function) -> _Function:
    """`operator`, without its checks and the dispatcher where a call is like an earlier one."""
    replayer = Replayer(operator, public=True)
    is_compiling, is_profiling = torch.compiler.is_compiling, torch._C._autograd._profiler_enabled
    in_function_mode = torch._C._is_torch_function_mode_enabled
    dispatch_modes = torch._C._len_torch_dispatch_stack

    def replaying(*args: Any, **kwargs: Any) -> Any:
        if (
            is_compiling()
            or in_function_mode()
            or dispatch_modes()
            or is_profiling()
            or forward_ad._current_level >= 0
        ):
            return operator(*args, **kwargs)
        return replayer.call(args, kwargs)

    # Dynamo counts recompilations by code object, so each operator gets its own.
    replaying.__code__ = replaying.__code__.replace(co_name=operator.__name__)
    return cast(_Function, functools.wraps(operator)(replaying))
