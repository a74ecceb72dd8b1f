"""Python that Triton's code generator lacks, or gives another meaning or broken IR.

In a TLX kernel each such form means what it does in Python, and so in the simulator, or is refused.
"""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator

from tlx.errors import CompileError
from tlx.host.frontend import generation
from tlx.host.frontend.markers import current_line
from tlx.host.patching import temporarily, wraps_method
from tlx.host.values import BaseValue, handles_of, unwrap
from tlx.host.version import TRITON

_NO_EARLY_EXIT = (
    "a kernel has no `{}`; put the rest of the body under an `if`, or use a `while` loop with a "
    "condition"
)
_NOT_CARRIED = (
    "Triton keeps the first value of `{0}` on every trip if the loop copies it from the variable "
    "that it started as, and the simulator does not; start it as `{0} = ... + 0`"
)
_defines_constant = ContextVar("tlx_defines_constant", default=False)
_FILLER = "result of a branch"  # No variable has such a name.


def _refuse(generator: Any, node: ast.AST, reason: str) -> NoReturn:
    raise CompileError(reason, current_line(generator, node))


def _unknown_node(stock: Callable[..., Any], generator: Any, node: ast.AST) -> Any:
    if isinstance(node, (ast.Break, ast.Continue)) and generation.is_checked():
        _refuse(generator, node, _NO_EARLY_EXIT.format(type(node).__name__.lower()))
    return stock(generator, node)


def _visit_return(stock: Callable[..., Any], generator: Any, node: ast.Return) -> Any:
    if generator.scf_stack and generation.is_checked():
        _refuse(generator, node, "a loop cannot `return`; assign the result, and return after it")
    return stock(generator, node)


def _visit_loop(stock: Callable[..., Any], generator: Any, node: Any) -> None:
    if node.orelse and generation.is_checked():
        _refuse(generator, node, "a loop in a kernel has no `else`; put that code after the loop")
    if (
        isinstance(node, ast.For)
        and not isinstance(node.iter, ast.Call)
        and generation.is_checked()
    ):
        _refuse(generator, node, "a `for` loop runs over range, tl.range or tl.static_range")
    stock(generator, node)


def _visit_for(stock: Callable[..., Any], generator: Any, node: Any) -> None:
    _visit_loop(stock, generator, node)
    counter, current = generator.lscope.get(getattr(node.target, "id", None)), generation.current()
    is_static = isinstance(counter, tl.tensor) and (
        unwrap(generator.visit(node.iter.func)) is tl.static_range
    )
    if current and isinstance(counter, tl.tensor) and not is_static:
        current.ended_counters.append(counter.handle)


def _find_carries(
    stock: Callable[..., Any], generator: Any, node: Any, live: Any, **options: Any
) -> Any:
    """Triton carries what one trip changes, and so misses a copy of a carried variable's value."""
    names, handles, types = found = stock(generator, node, live, **options)
    if not (current := generation.current()) or not current.is_checked:
        return found
    assigned = {
        part.id
        for statement in node.body
        for part in ast.walk(statement)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    }
    carried = {handle.id() for handle in handles}
    others = assigned - {*names, *options.get("ignore", ())}
    for name, value in live.items():
        own = handles_of(value) if name in others and isinstance(value, BaseValue) else []
        if carried.isdisjoint(handle.id() for handle in own):
            continue
        if current.is_tlx:
            names.append(name)
            handles.extend(own)
            types.append(value.type)
        else:
            text = functools.partial(_NOT_CARRIED.format, name)
            current.warn_at_end(current_line(generator, node), "warning.simulation", text)
    return found


def _visit_name(stock: Callable[..., Any], generator: Any, node: ast.Name) -> Any:
    """Triton leaves an undefined value in the variable of a `for` loop that has ended."""
    value = stock(generator, node)
    if isinstance(value, tl.tensor) and (current := generation.current()):
        has_ended = any(value.handle is counter for counter in current.ended_counters)
        if has_ended and current.is_checked:
            reason = (
                f"`{node.id}` has no value after its `for` loop; "
                "copy it to a variable that is set before the loop"
            )
            _refuse(generator, node, reason)
    return value


def _visit_choice(stock: Callable[..., Any], generator: Any, node: ast.IfExp) -> Any:
    """At run time Triton's `a if c else b` chooses only tensors, and its `if` anything."""
    if not generation.is_tlx():
        return stock(generator, node)
    place = f"{node.lineno}:{node.col_offset}-{node.end_lineno}:{node.end_col_offset}"
    test, result = f"condition at {place}", f"choice at {place}"  # No variable has such a name.
    condition = generator.lscope[test] = generator.visit(node.test)
    try:
        read = ast.copy_location(ast.Name(test, ast.Load()), node)
        if not isinstance(condition, tl.tensor) or condition.type.is_block():
            return stock(
                generator, ast.copy_location(ast.IfExp(read, node.body, node.orelse), node)
            )
        target: list[ast.expr] = [ast.Name(result, ast.Store())]
        choice = ast.If(read, [ast.Assign(target, node.body)], [ast.Assign(target, node.orelse)])
        generator.visit(ast.fix_missing_locations(ast.copy_location(choice, node)))
        return generator.lscope[result]
    finally:
        for scope, name in itertools.product(
            (generator.lscope, generator.local_defs), (test, result)
        ):
            scope.pop(name, None)


def _visit_branches(stock: Callable[..., Any], generator: Any, *args: Any) -> Any:
    """Triton ends a branch twice if all that it assigns is made of nothing, as a token is."""
    *defined, then_block, else_block, names = found = stock(generator, *args)
    if names and generation.is_checked() and not any(handles_of(defined[0][x]) for x in names):
        for variables, block in zip(defined, (then_block, else_block), strict=True):
            generator.builder.set_insertion_point_to_end(block)
            variables[_FILLER] = generator.semantic.to_tensor(False)
        names.append(_FILLER)
    return found


def _visit_if(stock: Callable[..., Any], generator: Any, node: ast.If) -> Any:
    stock(generator, node)
    for scope in (generator.lscope, generator.local_defs):
        scope.pop(_FILLER, None)


def _visit_definition(stock: Callable[..., Any], generator: Any, node: ast.AnnAssign) -> Any:
    with temporarily(_defines_constant, "constexpr" in ast.unparse(node.annotation)):
        return stock(generator, node)


def _call_jit(
    stock: Callable[..., Any],
    generator: Any,
    fn: Any,
    args: Any,
    kwargs: Any,
    *more: Any,
    **options: Any,
) -> Any:
    """Triton 3.6 makes a tensor of `N: tl.constexpr = tl.cdiv(A, B)`."""
    folds = _defines_constant.get() and fn.fn is tl.cdiv.fn and generation.is_tlx()
    if folds and (quotient := constant_cdiv(*args, **kwargs)) is not None:
        return tl.constexpr(quotient)
    with temporarily(_defines_constant, False):
        return stock(generator, fn, args, kwargs, *more, **options)


def constant_cdiv(x: Any, div: Any) -> int | None:
    """`tl.cdiv(x, div)`, if both are compile-time integers."""
    x, div = unwrap(x), unwrap(div)
    return (x + div - 1) // div if isinstance(x, int) and isinstance(div, int) and div else None


def _visit_compare(stock: Callable[..., Any], generator: Any, node: ast.Compare) -> Any:
    """Triton has no `in`."""
    if (
        len(node.ops) > 1
        or not isinstance(node.ops[0], (ast.In, ast.NotIn))
        or not generation.is_tlx()
    ):
        return stock(generator, node)
    item, items = (unwrap(generator.visit(side)) for side in (node.left, *node.comparators))
    if any(isinstance(x, tl.tensor) for x in (item, *(items if type(items) is tuple else [items]))):
        _refuse(generator, node, "`in` takes compile-time values; compare a tensor with == and |")
    return tl.constexpr((item in items) == isinstance(node.ops[0], ast.In))


def _visit_subscript(stock: Callable[..., Any], generator: Any, node: ast.Subscript) -> Any:
    """Triton gives a string from a constexpr tuple bare, and then cannot pass it to a function."""
    value = stock(generator, node)
    return tl.constexpr(value) if isinstance(value, str) and generation.is_tlx() else value


def _items(generator: Any, node: ast.expr) -> Sequence[Any]:
    """What a comprehension runs over."""
    called = unwrap(generator.visit(node.func)) if isinstance(node, ast.Call) else None
    if isinstance(node, ast.Call) and (called is builtins.range or called is tl.static_range):
        bounds = [unwrap(generator.visit(bound)) for bound in node.args]
        if not node.keywords and all(isinstance(bound, int) for bound in bounds):
            return [tl.constexpr(item) for item in range(*bounds)]
    elif isinstance(items := generator.visit(node), tl.tuple):
        return list(items)
    _refuse(generator, node, "a comprehension runs over a tuple, or a range of compile-time bounds")


def _holds(generator: Any, condition: ast.expr) -> bool:
    value = unwrap(generator.visit(condition))
    if isinstance(value, tl.tensor):
        _refuse(generator, condition, "a comprehension's `if` needs a compile-time condition")
    return bool(value)


def _elements(generator: Any, element: ast.expr, loops: Sequence[Any]) -> Iterator[Any]:
    if not loops:
        yield generator.visit(element)
        return
    for item in _items(generator, loops[0].iter):
        generator.assignTarget(loops[0].target, item)
        if all(_holds(generator, condition) for condition in loops[0].ifs):
            yield from _elements(generator, element, loops[1:])


def _misreading(generator: Any, node: ast.ListComp) -> str | None:
    """How Triton's own comprehension departs from Python's here, if it does."""
    loop = node.generators[0]
    if loop.ifs and TRITON < (3, 9):
        return "Triton drops a comprehension's `if`, and the simulator does not; leave it out"
    if (name := getattr(loop.target, "id", "_")) != "_" and name in generator.lscope:
        return f"Triton lets this comprehension overwrite `{name}`; give its variable another name"
    return None


def _visit_comprehension(stock: Callable[..., Any], generator: Any, node: ast.ListComp) -> Any:
    """A comprehension with Python's scope, conditions and nesting."""
    current = generation.current()
    if current is None or not current.is_tlx:
        if current and current.is_checked and (text := _misreading(generator, node)):
            current.warn_at_end(current_line(generator, node), "warning.simulation", lambda: text)
        return stock(generator, node)
    scopes = dict(generator.lscope), dict(generator.local_defs)
    elements = tl.tuple(list(_elements(generator, node.elt, node.generators)))
    generator.lscope, generator.local_defs = scopes
    return elements


def install() -> None:
    """Patch the code generator."""
    wraps_method(CodeGenerator, "generic_visit", _unknown_node)
    wraps_method(CodeGenerator, "visit_Return", _visit_return)
    wraps_method(CodeGenerator, "visit_While", _visit_loop)
    wraps_method(CodeGenerator, "visit_For", _visit_for)
    wraps_method(CodeGenerator, "_find_carries", _find_carries)
    wraps_method(CodeGenerator, "visit_Name", _visit_name)
    wraps_method(CodeGenerator, "visit_ListComp", _visit_comprehension)
    wraps_method(CodeGenerator, "visit_IfExp", _visit_choice)
    if TRITON < (3, 7):
        wraps_method(CodeGenerator, "visit_AnnAssign", _visit_definition)
        wraps_method(CodeGenerator, "call_JitFunction", _call_jit)
    wraps_method(CodeGenerator, "visit_If", _visit_if)
    wraps_method(CodeGenerator, "visit_then_else_blocks", _visit_branches)
    wraps_method(CodeGenerator, "visit_Compare", _visit_compare)
    wraps_method(CodeGenerator, "visit_Subscript", _visit_subscript)
