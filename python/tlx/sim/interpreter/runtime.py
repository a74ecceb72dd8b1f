"""What rewritten jit functions call: Triton's rules for operators, calls and control flow.

Compile-time values are plain Python here, and become `tl.constexpr` only on their way into a
builtin.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import inspect
import operator
import re
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, cast

import triton.language as tl

from tlx.errors import CompileError, KernelError
from tlx.host import TRITON
from tlx.host.frontend.composites import builtin_of
from tlx.host.frontend.functions import builtin_name
from tlx.host.frontend.source_errors import failed_assertion
from tlx.host.frontend.syntax_rules import constant_cdiv
from tlx.host.interpreter import JIT_TYPES
from tlx.host.interpreter.arrays import array_of, int_of, peek, promise_of, scalar_of
from tlx.host.values import (
    BaseValue,
    Composite,
    Record,
    Value,
    aggregate_method,
    as_argument,
    is_aggregate,
    is_builtin,
)
from tlx.language import shared_loops, task_rules  # noqa: F401  (Rewritten code calls the first.)
from tlx.language._core import kernel
from tlx.language.pieces import builtins as on_pieces
from tlx.language.pieces import registers
from tlx.language.tasks import TaskCopy, async_task, async_tasks, place_tasks
from tlx.sim import polling, regions, shortcuts
from tlx.sim.allocations import Allocation
from tlx.sim.frames import Span
from tlx.sim.interpreter import clamps, rewriter
from tlx.sim.interpreter.elementwise import require_uniform, vectorizing
from tlx.sim.simulator import Simulator

_SEQUENCES = (tuple, list, tl.tuple)
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "MatMult": operator.matmul,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
}


def _sim() -> Simulator:
    return cast(Simulator, kernel())


def plain(value: Any) -> Any:
    """`value` without `tl.constexpr`."""
    return value.value if isinstance(value, tl.constexpr) else value


def refuse(reason: str) -> NoReturn:
    """Reject the current line, as the compiler would."""
    raise CompileError(reason, _sim().where())


# Expressions.


def binary(name: str, left: Any, right: Any) -> Any:
    """The operator or comparison whose AST class is called `name`."""
    left, right = plain(left), plain(right)
    if (quick := shortcuts.binary(_OPERATORS[name], left, right)) is not None:
        return quick
    if (isinstance(left, Composite) or isinstance(right, Composite)) and name[:2] != "Is":
        return registers.operator(functools.partial(binary, name), left, right)
    if isinstance(left, _SEQUENCES) and isinstance(right, _SEQUENCES):
        left, right = tuple(map(plain, left)), tuple(map(plain, right))
    elif isinstance(left, tl.tuple):
        left = tuple(left)
    return _OPERATORS[name](left, right)


def logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """`and` or `or`. Only compile-time operands short-circuit."""
    tensors = []
    for operand in operands:
        value = plain(operand())
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = _sim().semantic.logical_and if is_and else _sim().semantic.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def negation(value: Any) -> Any:
    """`not value`."""
    return _sim().semantic.not_(value) if isinstance(value, tl.tensor) else not value


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`."""
    if isinstance(owner, tl.constexpr):
        if name in ("value", "type"):
            return getattr(owner, name)
        owner = owner.value
    try:
        found = getattr(owner, name)
    except AttributeError:
        if name == "value":  # The compiler would hold `owner` in a constexpr.
            return owner
        if not is_aggregate(owner):
            raise
        found = aggregate_method(owner, name)
    if isinstance(found, JIT_TYPES) and isinstance(owner, BaseValue):
        return types.MethodType(found, owner)
    return found


def chosen(value: Any, span: Span) -> Any:
    """The value of a conditional expression, which is a tensor if the condition was."""
    return _to_runtime(value) if span in _sim().frames.runtime_control_flow else value


# Calls.


def callee(fn: Any) -> Any:
    """What to call for `fn`."""
    fn = plain(fn)
    if isinstance(fn, types.MethodType):
        inner = callee(fn.__func__)
        return fn if inner is fn.__func__ else types.MethodType(inner, fn.__self__)
    if isinstance(fn, JIT_TYPES):
        return rewriter.rewritten(fn, sys.modules[__name__])
    if isinstance(fn, (types.FunctionType, type)):
        return _adapted(fn)
    if isinstance(fn, types.BuiltinFunctionType) and fn in _PYTHON_BUILTINS:
        return _PYTHON_BUILTINS[fn]
    return fn


def constant_callee(fn: Any) -> Any:
    """`callee` in the value of a `tl.constexpr`, where `tl.cdiv` keeps constants constant."""

    def cdiv(*args: Any, **kwargs: Any) -> Any:
        quotient = constant_cdiv(*args, **kwargs)
        return callee(fn)(*args, **kwargs) if quotient is None else quotient

    return cdiv if fn is tl.cdiv else callee(fn)


@functools.lru_cache(maxsize=1024)
def _adapted(fn: Any) -> Any:
    if fn.__module__ == "triton.language.extra.libdevice":  # Each back end has the bodies.
        vendor = importlib.import_module("triton.language.extra.cuda.libdevice")
        return _adapted(getattr(vendor, fn.__name__))
    if (name := builtin_name(fn)) in _REPLACED_BUILTINS:
        return _REPLACED_BUILTINS[name]
    if fn is tl.static_range:  # In a comprehension.
        return lambda *bounds: range(*_bounds(*bounds))
    if fn in (int, float):
        return lambda value=0: fn(plain(value))
    if not is_builtin(fn):
        return fn
    parameters = inspect.signature(fn).parameters
    if "_semantic" not in parameters:
        return fn
    generator = {"_generator": _GENERATOR} if "_generator" in parameters else {}
    convert = _assembly_argument if name == "inline_asm_elementwise" else as_argument

    def call(*args: Any, **kwargs: Any) -> Any:
        keywords = {key: convert(value) for key, value in kwargs.items()}
        return fn(*map(convert, args), **keywords, **generator, _semantic=_sim().semantic)

    stock = functools.partial(clamps.as_compiled, call) if fn is tl.clamp else call
    if not (builtin := builtin_of(fn)):
        return stock

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (on_pieces.replacement(builtin, args, kwargs) or stock)(*args, **kwargs)

    return choose


def _assembly_argument(value: Any) -> Any:
    """A tuple of result types must hold them bare."""
    items = [*map(plain, plain(value))] if isinstance(plain(value), _SEQUENCES) else []
    are_types = items and all(isinstance(item, tl.dtype) for item in items)
    return tuple(items) if are_types else as_argument(value)


# The one service of Triton's code generator that builtins ask for.
_GENERATOR = types.SimpleNamespace(
    call_JitFunction=lambda fn, args, kwargs: callee(fn)(*args, **kwargs)
)


def _static_assert(cond: Any, msg: Any = "") -> None:
    if isinstance(cond, tl.tensor):
        refuse("tl.static_assert needs a compile-time condition; use tl.device_assert")
    if not cond:
        raise failed_assertion(plain(msg), _sim().where())


def _hint(input: Any, values: Any) -> Any:
    return input


def _map_elementwise(scalar_fn: Any, *args: Any, pack: Any = 1) -> Any:
    return _sim().semantic.mapped(scalar_fn, args, plain(pack))


def _print(*values: Any, **options: Any) -> None:
    print(*map(plain, values), **options)


def _extremum(python: Callable[..., Any], triton: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, (tl.tensor, Composite)) for arg in args):
            return functools.reduce(functools.partial(callee(triton), **kwargs), args)
        return python(*map(plain, args))

    return call


_REPLACED_BUILTINS: dict[str | None, Callable[..., Any]] = {
    "static_assert": _static_assert,
    "static_print": _print,
    "map_elementwise": _map_elementwise,
    "multiple_of": _hint,
    "max_contiguous": _hint,
    "max_constancy": _hint,
}
_PYTHON_BUILTINS: dict[Any, Callable[..., Any]] = {
    print: _print,
    min: _extremum(min, tl.minimum),
    max: _extremum(max, tl.maximum),
    len: lambda value: len(plain(value)),
    isinstance: lambda value, cls: isinstance(plain(value), cls),
}


# Statements.


def _to_runtime(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, (int, float)):
        return _sim().semantic.to_tensor(value)
    if isinstance(value, _SEQUENCES):
        return getattr(type(value), "_make", tuple)(map(_to_runtime, value))
    return value


def _give_names(value: Any, name: Any) -> None:
    """Let reports call buffers and barriers by the first variable that holds them."""
    if isinstance(value, tl.tensor) or name is None:
        return
    if isinstance(value, _SEQUENCES):
        names = name if isinstance(name, tuple) else [f"{name}[{i}]" for i in range(len(value))]
        for item, item_name in zip(value, names, strict=False):
            _give_names(item, item_name)
    elif isinstance(value, Value):
        allocation = getattr(value.handle, "allocation", value.handle)
        if isinstance(allocation, Allocation):
            allocation.variable = allocation.variable or name
    elif isinstance(value, Record):
        for suffix, part in value._named_parts():
            _give_names(part, f"{name}.{suffix}")
    elif is_aggregate(value):
        for field, part in vars(value).items():
            _give_names(part, f"{name}.{field}")


def assigned(value: Any, names: Any) -> Any:
    """`value` as a variable holds it: numbers become tensors."""
    if isinstance(value, tl.tensor):
        return value
    _give_names(value, names)
    return _to_runtime(value)


def returned(value: Any) -> Any:
    """`value` as a caller receives it."""
    return _to_runtime(value) if TRITON < (3, 7) else value


def check(condition: Any, message: Any = "") -> None:
    """`assert`."""
    if not (array_of(condition).all() if isinstance(condition, tl.tensor) else condition):
        _sim().fail_assertion(f"assertion failed{': ' if message else ''}{plain(message)}")


def truth(condition: Any, span: Span) -> bool:
    """Whether to take the branch or loop at `span`."""
    if isinstance(condition, tl.condition):
        condition = condition.condition
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    _sim().frames.runtime_control_flow.add(span)
    values = array_of(condition)
    if values.size > 1:
        if condition.type.is_block():
            refuse("a condition must be a scalar; for a tensor, use tl.where or a mask")
        if values.any() != values.all():
            require_uniform(values != 0)
            _sim().warn(
                "threads disagree here; the simulator follows the task's first thread",
                code="warning.simulation",
            )
    return bool(values.flat[0])


def static_truth(condition: Any) -> bool:
    """Whether to take a branch that chooses tasks."""
    if isinstance(condition, tl.tensor):
        refuse(task_rules.RUNTIME_CHOICE)
    return bool(condition)


def _bounds(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **more: Any) -> list[Any]:
    first, last = (0, arg1) if arg2 is None else (arg1, arg2)
    return [plain(first), plain(last), 1 if step is None else plain(step)]


def loop(span: Span, fn: Any, /, *args: Any, **kwargs: Any) -> Iterable[Any]:
    """The values that `for _ in fn(*args)` takes. They are tensors, except in a static range."""
    if fn is tl.static_range:
        bounds = _bounds(*args, **kwargs)
        if any(isinstance(bound, tl.tensor) for bound in bounds):
            refuse("tl.static_range needs compile-time bounds; use range")
        return _sim().frames.loops.unrolled(range(*bounds))
    if fn is not builtins.range and fn is not tl.range:
        refuse("a `for` loop runs over range, tl.range or tl.static_range")
    sim = _sim()
    sim.frames.runtime_control_flow.add(span)
    bounds = [sim.semantic.to_tensor(bound) for bound in _bounds(*args, **kwargs)]
    if any(bound.type.is_block() or not bound.dtype.is_int() for bound in bounds):
        refuse("the bounds and step of a loop must be integer scalars")
    for bound in bounds:
        require_uniform(array_of(bound))
    step = int_of(bounds[2])
    if not step or (step < 0 and isinstance(_bounds(*args, **kwargs)[2], tl.tensor)):
        raise KernelError(
            f"the loop's step is {step}; a compiled loop counts down only by a compile-time step, "
            "and by any other that is not positive it runs never or without end"
        )
    dtype = functools.reduce(sim.semantic.integer_promote_impl, [bound.dtype for bound in bounds])
    return sim.frames.loops.counted(scalar_of(n, dtype) for n in range(*map(int_of, bounds)))


def comprehended(values: Any) -> Iterable[Any]:
    """What a comprehension runs over."""
    return _sim().frames.loops.unrolled(plain(values))


def variables(depth: int = 1) -> dict[str, Any]:
    """The caller's variables."""
    return dict(sys._getframe(depth).f_locals)


def _leaves(value: Any) -> Iterator[Any]:
    """What a tuple, aggregate or record is made of."""
    if isinstance(value, Record):
        value = value._parts
    elif is_aggregate(value) and not isinstance(value, type):
        value = list(vars(value).values())
    if isinstance(value, _SEQUENCES):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


class While:
    """One execution of a `while` loop that assigns the variables `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._loop = names, polling.WhileLoop(_sim())

    def lap(self) -> bool:
        """Runs before each test of the condition."""
        _sim().frames.loops.trips += 1
        if not vectorizing.get():
            values = variables(2)
            leaves = _leaves([values.get(name) for name in self._names])
            self._loop.lap(tuple(map(self._state, leaves)))
        return True

    @staticmethod
    def _state(value: Any) -> Hashable:
        if isinstance(value, tl.tensor):
            return promise_of(value) or peek(value).tobytes()
        return cast(Hashable, getattr(value, "handle", None) or str(value))


class Region:
    """One execution of `with tlx.async_tasks():`."""

    def __init__(self, header: async_tasks) -> None:
        self._header = header
        self._bodies: dict[async_task, Callable[[dict[str, Any]], dict[str, Any]]] = {}
        self.left: dict[str, Any] = {}  # The variables that outlive the region.

    def add(self, body: Callable[[dict[str, Any]], dict[str, Any]], task: async_task) -> None:
        """Declare a task."""
        self._bodies[task] = body

    def run(self) -> None:
        """Run the tasks, each from the caller's variables as they are now."""
        sim, outer = _sim(), variables(2)
        copies = place_tasks(self._header, list(self._bodies), sim.target.warp_size)
        if not copies:
            (body,) = self._bodies.values()
            self.left = body(outer)
            return
        bodies = [(copy, functools.partial(self._run_copy, copy, outer)) for copy in copies]
        regions.run_region(sim, self._header, bodies)

    def _run_copy(self, copy: TaskCopy, outer: dict[str, Any]) -> None:
        hidden = set()
        if not (copy.task.is_default and copy.task.replicate == 1):
            for name, value in outer.items():
                if any(isinstance(x, tl.tensor) and x.type.is_block() for x in _leaves(value)):
                    hidden.add(name)
        try:
            self._bodies[copy.task]({k: v for k, v in outer.items() if k not in hidden})
        except NameError as error:
            unbound = re.search(r"variable '(\w+)'", str(error))
            if unbound and unbound[1] in hidden:
                error.args = (task_rules.CAPTURED_TENSOR.format(unbound[1]),)
            raise
