"""`tl.range(..., multi_cta=True)`: the CTAs of a cluster take a loop's trips in turn.

The compiler and the simulator both see such a loop as `expand` rewrites it. Rank 0 keeps each sum
that the loop adds to and the others start from zero; afterwards every CTA gets the total.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import triton
import triton.language as tl

from tlx.language import _arguments as check
from tlx.language._core import kernel, primitive
from tlx.language.buffers import local_alloc, local_load
from tlx.language.cluster import cluster_barrier, cluster_cta_rank, remote_shmem_store

_BOUNDS = ("arg1", "arg2", "step")  # The parameters of `tl.range`.
_helper = primitive(name="tl.range")


def _sharers(shared: Any) -> int:
    return kernel().cluster_size("multi_cta") if check.flag("multi_cta", shared) else 1


@_helper
def _start(shared: Any, start: Any, step: Any) -> Any:
    if _sharers(shared) == 1:
        return start
    return kernel().binary("add", start, kernel().binary("mul", cluster_cta_rank(), step))


@_helper
def _step(shared: Any, step: Any) -> Any:
    if isinstance(step, int):
        return tl.constexpr(step * _sharers(shared))
    return kernel().binary("mul", step, _sharers(shared))


@_helper
def _refuse_carrying(shared: Any, name: str) -> None:
    if _sharers(shared) > 1:
        raise ValueError(
            f"with multi_cta, CTAs share the trips, so the loop can carry only sums; change "
            f"`{name}` only by `{name} += ...` and read it after the loop, or compute it in each "
            "trip under a new name"
        )


@triton.jit
def _in_rank_zero(value: tl.tensor) -> tl.tensor:
    return tl.where(cluster_cta_rank() == 0, value, tl.zeros_like(value))


@_helper
def _begin_sum(shared: Any, value: Any) -> Any:
    if (ctas := _sharers(shared)) == 1:
        return value
    if not isinstance(value, tl.tensor) or value.dtype.is_ptr() or value.dtype.is_bool():
        raise TypeError(f"with multi_cta, a loop can add to numbers, not {check.describe(value)}")
    if ctas & (ctas - 1) or kernel().replica_id is not None:
        raise ValueError(
            "with multi_cta, a loop that sums must stand outside tasks, in a cluster of 2, 4 or 8 "
            "CTAs; else exchange the partial sums with tlx.async_remote_shmem_store"
        )
    return kernel().apply(_in_rank_zero, value)


@triton.jit
def _butterfly(value: tl.tensor, STEPS: tl.constexpr) -> tl.tensor:
    """Partners add the same two numbers in each step, so all CTAs end with the same bits."""
    total = tl.reshape(value, (value.numel,)) if len(value.shape) > 0 else value[None]
    inbox = local_alloc(total.shape, total.dtype, 1)[0]
    for step in tl.static_range(STEPS):
        cluster_barrier()
        remote_shmem_store(inbox, total, cluster_cta_rank() ^ (1 << step))
        cluster_barrier()
        total += local_load(inbox)
    return tl.reshape(total, value.shape)


@_helper
def _end_sum(shared: Any, value: Any) -> Any:
    steps = _sharers(shared).bit_length() - 1
    return kernel().apply(_butterfly, value, steps) if steps else value


def _flag(node: ast.AST) -> ast.expr | None:
    """The value of `multi_cta`, if `node` is a loop that may set it."""
    keywords = getattr(node.iter, "keywords", ()) if isinstance(node, ast.For) else ()
    flag: Any = next((each.value for each in keywords if each.arg == "multi_cta"), None)
    return None if isinstance(flag, ast.Constant) and not flag.value else flag


def _names(nodes: Sequence[ast.AST]) -> list[ast.Name]:
    return [name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)]


def _assigned(nodes: Sequence[ast.AST]) -> set[str]:
    return {name.id for name in _names(nodes) if isinstance(name.ctx, ast.Store)}


def _in_sums(loop: ast.For) -> Iterator[ast.AST]:
    """Each `x` that stands for the sum in `x += y` or `x = x + y`."""
    for node in ast.walk(loop):
        match node:
            case ast.AugAssign(target, ast.Add() | ast.Sub()):
                yield target
            case ast.Assign(
                [ast.Name(name) as target], ast.BinOp(ast.Name(read) as left, ast.Add() | ast.Sub())
            ) if name == read:
                yield from (target, left)


def _expanded(loop: Any, flag: ast.expr, bound: set[str], refer: Any) -> list[Any]:
    def call(helper: Any, *args: ast.expr) -> ast.Call:
        return ast.Call(refer(helper), copy.deepcopy([flag, *args]), [])

    def update(name: str, helper: Any) -> ast.stmt:
        return ast.Assign([ast.Name(name, ast.Store())], call(helper, ast.Name(name, ast.Load())))

    summing = [*_in_sums(loop)]
    others = {name.id for name in _names(loop.body) if name not in summing}
    carried = bound & _assigned(loop.body) - _assigned([loop.target])
    sums = sorted(carried - others)
    given = dict(zip(_BOUNDS, loop.iter.args, strict=False))
    given |= {each.arg: each.value for each in loop.iter.keywords if each.arg in _BOUNDS}
    if "arg1" not in given:
        return [loop]  # `tl.range` says what is missing.
    start, stop = [ast.Constant(0), *(given[key] for key in _BOUNDS[:2] if key in given)][-2:]
    step = given.get("step", ast.Constant(1))
    loop.iter.args[:3] = call(_start, start, step), stop, call(_step, step)
    loop.iter.keywords = [each for each in loop.iter.keywords if each.arg not in _BOUNDS]
    statements = [
        *(ast.Expr(call(_refuse_carrying, ast.Constant(x))) for x in sorted(carried & others)),
        *(update(name, _begin_sum) for name in sums),
        loop,
        *(update(name, _end_sum) for name in sums),
    ]
    for new in (each for each in statements if each is not loop):
        ast.fix_missing_locations(ast.copy_location(new, loop.iter))
    return [*map(ast.fix_missing_locations, statements)]


def _expand_block(body: list[Any], bound: set[str], refer: Any) -> set[str]:
    """Gives the variables that exist after `body`. A loop's own end with it."""
    done, bound = [], set(bound)
    for node in body:
        is_loop = isinstance(node, (ast.For, ast.While))
        own = _assigned([node.target]) if isinstance(node, ast.For) else set()
        flag = _flag(node)
        done += [node] if flag is None else _expanded(node, flag, bound, refer)
        blocks = [getattr(node, field) for field in ("body", "orelse") if hasattr(node, field)]
        inner = [_expand_block(block, bound | own, refer) for block in blocks]
        if not is_loop or "static_range" in ast.unparse(getattr(node, "iter", ast.Pass())):
            bound = bound.union(*inner or [_assigned([node])])
    body[:] = done
    return bound


def expand(function: Any, refer: Callable[[Any], ast.expr]) -> None:
    """Rewrite the shared loops of a function's definition. `refer` names a Python object in it."""
    if any(map(_flag, ast.walk(function))):
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        _expand_block(function.body, parameters, refer)
