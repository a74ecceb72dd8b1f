"""Turns a jit function into a Python function that does what Triton's code generator means.

Operators, calls, assignments and control flow become calls into `runtime`, and the body of each
task becomes a nested function. Files and lines stay, so tracebacks and debuggers see the user's
source.
"""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any

from tlx.errors import SourceLine
from tlx.host.frontend.functions import definition_line, source_of
from tlx.host.interpreter import JIT_TYPES
from tlx.host.values import unwrap
from tlx.language import scopes as user_scopes
from tlx.language import shared_loops, task_rules
from tlx.language.tasks import async_task, async_tasks
from tlx.sim.frames import KERNEL_FILES

_RUNTIME = "_tlx_"  # The rewritten code's name for the `runtime` module.


def _scope(fn: Any) -> dict[str, Any]:
    """What the free names of the Python function `fn` mean."""
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
    return {**fn.__globals__, **{name: cell.cell_contents for name, cell in cells}}


def _is_tlx(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] == "tlx"
    owner = value if isinstance(value, (type, types.FunctionType)) else type(value)
    return str(owner.__module__).partition(".")[0] == "tlx"


def refers_to_tlx(kernel: Any) -> bool:
    """Whether anything of TLX is in scope of `kernel`, or of a jit function that it names."""
    functions = [kernel.fn]
    for fn in functions:
        scopes, names = [_scope(fn)], fn.__code__.co_names + fn.__code__.co_freevars
        if any(map(_is_tlx, scopes[0].values())):
            return True
        for scope in scopes:  # It grows, to follow `package.module.helper`.
            for value in (scope[name] for name in names if name in scope):
                if _is_tlx(value):
                    return True
                if isinstance(value, types.ModuleType) and all(
                    vars(value) is not s for s in scopes
                ):
                    scopes.append(vars(value))
                elif isinstance(value, JIT_TYPES) and value.fn not in functions:
                    functions.append(value.fn)
    return False


def _helper(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_RUNTIME, ast.Load()), name, ast.Load()), [*args], [])


def _in_shared_loops(helper: Any) -> ast.expr:
    module = ast.Attribute(ast.Name(_RUNTIME, ast.Load()), "shared_loops", ast.Load())
    return ast.Attribute(module, helper.__name__, ast.Load())


def _snippet(source: str, at: ast.AST) -> list[ast.stmt]:
    """Statements that stand at the first line of `at`."""
    statements = ast.parse(source).body
    for node in ast.walk(ast.Module(statements, [])):
        if hasattr(node, "lineno"):
            _place(node, at)
    return statements


def _place(node: Any, at: Any) -> Any:
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = at.col_offset
    return node


def _assigned(nodes: Sequence[ast.AST]) -> list[str]:
    found = (node for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name))
    return list(dict.fromkeys(node.id for node in found if isinstance(node.ctx, ast.Store)))


def _target_names(target: ast.expr) -> Any:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_target_names, target.elts))
    return target.id if isinstance(target, ast.Name) else None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, scope: dict[str, Any], variables: Sequence[str]) -> None:
        self._file, self._scope, self._variables = file, scope, variables

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        if isinstance(new, ast.AST) and hasattr(node, "lineno") and not hasattr(new, "lineno"):
            ast.copy_location(new, node)
        return new

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        module: Any = self.generic_visit(ast.Module(list(statements), []))
        return list(module.body)

    def _span(self, node: Any) -> ast.expr:
        span: Any = (self._file, node.lineno, node.end_lineno)
        return ast.Constant(span)

    def _line(self, node: Any) -> SourceLine:
        return SourceLine(self._file, node.lineno)

    # Expressions.

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return _helper("binary", ast.Constant(type(node.op).__name__), *operands)

    def visit_Compare(self, node: ast.Compare) -> Any:
        operands = [node.left, *node.comparators]
        if len(node.ops) > 1:
            links: list[ast.expr] = [
                ast.copy_location(ast.Compare(copy.deepcopy(operands[i]), [op], [right]), node)
                for i, (op, right) in enumerate(zip(node.ops, node.comparators, strict=True))
            ]
            return self.visit_BoolOp(ast.BoolOp(ast.And(), links))
        name = ast.Constant(type(node.ops[0]).__name__)
        return _helper("binary", name, *map(self.visit, operands))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        thunks = [ast.Lambda(no_arguments, self.visit(value)) for value in node.values]
        return _helper("logical", ast.Constant(isinstance(node.op, ast.And)), *thunks)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _helper("negation", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _helper("attribute", self.visit(node.value), ast.Constant(node.attr))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _helper("callee", node.func)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        node.test = _helper("truth", node.test, self._span(node))
        return _helper("chosen", node, self._span(node))

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _helper("comprehended", node.iter)
        return node

    # Statements.

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _helper("assigned", node.value, ast.Constant(_target_names(node.targets[0])))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        current: Any = copy.deepcopy(node.target)
        current.ctx = ast.Load()
        value = ast.copy_location(ast.BinOp(current, node.op, node.value), node)
        return self.visit_Assign(ast.Assign([node.target], value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.Pass()
        if "constexpr" in ast.unparse(node.annotation):
            value = self.visit(node.value)
            for part in ast.walk(value):
                if isinstance(part, ast.Attribute) and part.attr == "callee":
                    part.attr = "constant_callee"
            return ast.Assign([node.target], _helper("plain", value))
        return self.visit_Assign(ast.Assign([node.target], node.value))

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Return(_helper("returned", self.visit(node.value))) if node.value else node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Expr(_helper("check", *map(self.visit, filter(None, (node.test, node.msg)))))

    def visit_If(self, node: ast.If) -> ast.stmt:
        self.generic_visit(node)
        node.test = ast.copy_location(_helper("truth", node.test, self._span(node)), node.test)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        call = node.iter
        self.generic_visit(node)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Call):
            call.args[:0] = [self._span(node), *call.func.args]
            call.func = _helper("loop").func
        return node

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        name = f"{_RUNTIME}loop{node.lineno}"
        source = f"{name} = {_RUNTIME}.While({tuple(_assigned(node.body))})\n{name}.lap()"
        start, lap = _snippet(source, node)
        self.generic_visit(node)
        test = _helper("truth", node.test, self._span(node))
        node.test = _place(ast.BoolOp(ast.And(), [lap.value, test]), node)  # type: ignore[attr-defined]
        return [start, node]

    # Tasks.

    def _opened(self, node: ast.stmt) -> Any:
        """`f`, if `node` is `with f(...):` and `f` is a global or a dotted name."""
        call = node.items[0].context_expr if isinstance(node, ast.With) else None
        if not isinstance(call, ast.Call):
            return None
        root, *path = ast.unparse(call.func).split(".")
        found = unwrap(self._scope.get(root))
        return functools.reduce(lambda owner, name: getattr(owner, name, None), path, found)

    def _header(self, node: Any, cls: type) -> ast.expr:
        task_rules.check_plain(node, cls, self._line(node))
        header: ast.expr = self.visit(node.items[0].context_expr)
        return header

    def visit_With(self, node: ast.With) -> Any:
        opened = self._opened(node)
        if opened is async_task:
            raise task_rules.refusal(task_rules.STRAY_TASK, self._line(node))
        if opened is user_scopes.scope:
            if task_rules.returns(node):
                raise task_rules.refusal(task_rules.RETURN_IN_SCOPE, self._line(node))
            task_rules.check_plain(node, opened, self._line(node))
        if opened is not async_tasks:
            return self.generic_visit(node)
        if task_rules.returns(node):
            raise task_rules.refusal(task_rules.RETURN_IN_TASK, self._line(node))
        name = f"{_RUNTIME}region"
        # A region without workers is plain code, so its variables do leave it.
        leaving = "".join(
            f"\nif {variable!r} in {name}.left: {variable} = {name}.left[{variable!r}]"
            for variable in _assigned(node.body)
        )
        start: Any
        start, *run = _snippet(f"{name} = {_RUNTIME}.Region()\n{name}.run(){leaving}", node)
        start.value.args = [self._header(node, async_tasks)]
        return [start, *self._tasks(node.body, name), *run]

    def _tasks(self, body: Sequence[Any], region: str) -> Iterator[ast.stmt]:
        for node in body:
            if isinstance(node, ast.If):
                test = _place(_helper("static_truth", self.visit(node.test)), node)
                branches = (list(self._tasks(part, region)) for part in (node.body, node.orelse))
                yield ast.copy_location(ast.If(test, next(branches), next(branches)), node)
            elif self._opened(node) is async_task:
                yield from self._task(node, region)
            elif isinstance(node, ast.Pass):
                yield node
            else:  # An error only where its branch is taken.
                yield from _snippet(f"{_RUNTIME}.refuse({task_rules.NOT_A_TASK!r})", node)

    def _task(self, node: ast.With, region: str) -> list[ast.stmt]:
        """A function of the variables that the task may see. Its assignments stay inside it."""
        lines = [f"def {_RUNTIME}task({_RUNTIME}seen):"]
        for variable in self._variables:
            found = f"{_RUNTIME}seen[{variable!r}]"
            lines.append(f"    if {variable!r} in {_RUNTIME}seen: {variable} = {found}")
        lines += [f"    return {_RUNTIME}.variables()", f"{region}.add({_RUNTIME}task)"]
        define: Any
        add: Any
        define, add = _snippet("\n".join(lines), node)
        add.value.args.append(self._header(node, async_task))
        define.body[-1:-1] = self.block(node.body)
        return [define, add]


def _indent(tree: ast.AST, jit: Any) -> None:
    """Undo Triton's dedenting, so that tracebacks underline the right columns."""
    first = source_of(jit).raw_src[0]
    width = len(first) - len(first.lstrip())
    node: Any
    for node in ast.walk(tree):
        if hasattr(node, "col_offset"):
            node.col_offset += width
            node.end_col_offset += width


def _rewrite(jit: Any, runtime: types.ModuleType) -> types.FunctionType:
    fn, where = jit.fn, definition_line(jit)
    tree: Any = ast.parse(source_of(jit).src).body[0]
    ast.increment_lineno(tree, where.line - 1)
    _indent(tree, jit)
    shared_loops.expand(tree, _in_shared_loops)
    parameters = [node for node in ast.walk(tree.args) if isinstance(node, ast.arg)]
    variables = list(dict.fromkeys([*(node.arg for node in parameters), *_assigned(tree.body)]))
    tree.body = _Rewriter(where.file, _scope(fn), variables).block(tree.body)

    # Compile it inside a function that binds its free names, but never run that one: the new
    # function takes the old one's globals, cells and defaults, and the module gains no name.
    outer: Any
    (outer,) = _snippet(f"def outer({', '.join([_RUNTIME, *fn.__code__.co_freevars])}): 0", tree)
    outer.body, tree.name = [tree], f"{_RUNTIME}function"
    module = ast.fix_missing_locations(ast.Module([outer], []))
    code = compile(module, where.file, "exec", dont_inherit=True)
    for name in (outer.name, tree.name):
        code = next(c for c in code.co_consts if inspect.iscode(c) and c.co_name == name)
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    cells[_RUNTIME] = types.CellType(runtime)
    closure = tuple(cells[name] for name in code.co_freevars)
    rewritten = types.FunctionType(
        _renamed(code, fn.__name__), fn.__globals__, fn.__name__, fn.__defaults__, closure
    )
    rewritten.__kwdefaults__ = fn.__kwdefaults__
    if not fn.__module__.startswith(("triton.", "tlx.language.")):
        KERNEL_FILES.add(where.file)
    return rewritten


def _renamed(code: types.CodeType, name: str) -> types.CodeType:
    """`code` and its tasks, under the name that tracebacks should show."""
    constants = [_renamed(c, name) if inspect.iscode(c) else c for c in code.co_consts]
    return code.replace(co_name=name, co_consts=tuple(constants))


def rewritten(jit: Any, runtime: types.ModuleType) -> types.FunctionType:
    """`jit` as a Python function that calls into `runtime`."""
    text = source_of(jit).src
    cached = vars(jit).get("_tlx_rewritten")
    if cached is None or cached[0] is not text:
        cached = jit._tlx_rewritten = text, _rewrite(jit, runtime)
    function: types.FunctionType = cached[1]
    return function
