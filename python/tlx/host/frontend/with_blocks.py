"""Lets TLX generate a kernel's `with` statements, and name the values that it assigns."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator, enter_sub_region

from tlx.errors import SourceLine
from tlx.host.frontend.markers import MarkerEmitter, TaskContext, current_line
from tlx.host.patching import wraps_method
from tlx.host.values import BaseValue, Record, Value, handles_of, is_builtin, unwrap

_UNNAMED = re.compile(r'loc\("[^"]*":\d')  # A location that is only a file's line.


def _holds_block_tensor(value: Any) -> bool:
    return isinstance(value, BaseValue) and any(
        str(handle.get_type()).startswith("tensor<") for handle in handles_of(value)
    )


class Statement:
    """A statement of a kernel, with the code generator that is about to visit it."""

    def __init__(self, generator: Any, node: Any) -> None:
        self._generator, self.node = generator, node
        self.where = current_line(generator, node)

    @property
    def arch(self) -> str | None:
        """The target's name; None in Gluon."""
        return None if self._generator.is_gluon else str(self._generator.builder.options.arch)

    def inner(self, nodes: Sequence[ast.stmt]) -> Iterator[Statement]:
        """These statements of its body."""
        return (Statement(self._generator, node) for node in nodes)

    def evaluate(self, expression: ast.expr) -> Any:
        """The plain value of an expression of this statement."""
        return unwrap(self._generator.visit(expression))

    def opened(self) -> Any:
        """`f`, if this is `with f(...):` and `f` is a name or a dotted name."""
        call = self.node.items[0].context_expr if isinstance(self.node, ast.With) else None
        if not isinstance(call, ast.Call):
            return None
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        return self.evaluate(call.func) if isinstance(root, ast.Name) else None

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Evaluate the arguments of that `f`."""
        generator, call = self._generator, self.node.items[0].context_expr
        args = [generator.visit(arg) for arg in call.args]
        kwargs = dict(generator.visit(keyword) for keyword in call.keywords)
        generator.cur_node = self.node
        return args, kwargs

    def call(self, primitive: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call one of TLX's primitives, as the kernel would."""
        return primitive(*args, **kwargs, _generator=self._generator)

    def emitter(self) -> MarkerEmitter:
        """Adds markers that stand at this statement's line."""
        self._generator.cur_node = self.node
        return MarkerEmitter(self._generator)

    def generate_body(self) -> None:
        """Add the body's IR."""
        self._generator.visit_compound_statement(self.node.body)

    @contextmanager
    def region(self, op: str, task: TaskContext | None = None, **attrs: Any) -> Iterator[None]:
        """Generate into an `scf.if` on a marker, as `task` if given. No binding leaves it."""
        generator, builder = self._generator, self._generator.builder
        outer = generator.caller_context
        generator.caller_context = task or outer
        taken = self.emitter().emit(op, (), tl.int1, attrs)
        branch = builder.create_if_op([], taken.handle, False)
        with enter_sub_region(generator):
            builder.set_insertion_point_to_start(branch.get_then_block())
            self.emitter().emit("region_start", (), None, {})
            generator.scf_stack.append(branch)
            yield
            generator.scf_stack.pop()
        generator.caller_context = outer

    @contextmanager
    def hiding_block_tensors(self, error: Callable[[str, SourceLine], Exception]) -> Iterator[None]:
        """Raise `error(name, line)` where the body reads a block tensor from outside it."""
        generator = self._generator
        hidden = {name for name, value in generator.lscope.items() if _holds_block_tensor(value)}
        generator.lscope = {k: v for k, v in generator.lscope.items() if k not in hidden}
        lookup = generator.dereference_name

        def guarded(name: str) -> Any:
            if name in hidden and name not in generator.lscope:
                raise error(name, current_line(generator))
            return lookup(name)

        generator.dereference_name = guarded
        try:
            yield
        finally:
            generator.dereference_name = lookup


def _name_parts(generator: Any, record: Record, variable: str) -> None:
    for suffix, part in record._named_parts():
        part._set_name(generator.builder, f"{variable}.{suffix}")


def _call(stock: Callable[..., Any], generator: Any, node: Any, fn: Any, *rest: Any) -> Any:
    """Name a new record's parts now. Once a jit function has returned it, they share a location."""
    result = stock(generator, node, fn, *rest)
    if isinstance(result, Record) and is_builtin(fn):
        _name_parts(generator, result, "")
    return result


def _set_value(stock: Callable[..., Any], generator: Any, name: str, value: Any) -> None:
    """Give arrays and a record's parts the names that reports show, such as `ring.full`."""
    stock(generator, name, value)
    if isinstance(value, Record):
        _name_parts(generator, value, name)
    elif isinstance(value, Value) and _UNNAMED.match(str(value.handle.get_loc())):
        value._set_name(generator.builder, name)  # Triton names nothing in `a, b = ...`.


def install(generate: Callable[[Statement], bool]) -> None:
    """Offer each `with` to `generate`. Triton takes those for which it gives False."""

    def visit_with(stock: Callable[..., Any], generator: Any, node: ast.With) -> Any:
        return None if generate(Statement(generator, node)) else stock(generator, node)

    wraps_method(CodeGenerator, "visit_With", visit_with)
    wraps_method(CodeGenerator, "call_Function", _call)
    wraps_method(CodeGenerator, "set_value", _set_value)
