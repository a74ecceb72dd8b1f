"""Restates two reductions that follow a model's products, so that Inductor's kernels are faster.

One is the softmax in a cross entropy, and the other the sum over each token's experts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._decisions import shape_words, type_name
from tlx.pytorch._graphs import Builder, aten, prims, value
from tlx.pytorch._pointwise.translator import is_copy, name_of

MAX_ROWS = 16  # Of a sum. Each is a load in the kernel. Models choose 1 to 10 experts a token.
_MIN_ROWS = 8  # Inductor spells out a shorter sum itself.
_BLOCK = 128
_MIN_CLASSES = 2048  # Inductor keeps a row of half as many in registers.
_CAST = prims.convert_element_type.default


def _is_fused(node: Node) -> bool:
    """Whether Inductor computes `node` inside the kernel that reads it."""
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    is_lazy = is_pointwise or node.target in (_CAST, aten.index.Tensor)
    fakes = map(value, node.all_input_nodes)
    return (is_lazy or getattr(node.target, "is_view", False)) and all(
        torch.is_tensor(fake) and fake.device == getattr(value(node), "device", None)
        for fake in fakes
    )


def _timed(changes: dict[Node, Node], operand: Node) -> Rewrite:
    """Both ways are timed with what Inductor fuses into them. Indices are not computed."""
    inputs: set[Node] = set()
    seen, pending = set(), [operand]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if not _is_fused(node):
            inputs.add(node)
        elif node.target is aten.index.Tensor:
            inputs.update(filter(None, node.args[1]))
            pending.append(node.args[0])
        else:
            pending += node.all_input_nodes
    ways = list(changes.values()), list(changes)
    return Rewrite(changes, sorted(inputs), *ways, compiled_rival=True, compiled_ours=True)


class _LogSoftmax(Candidate):
    """Each row's maximum and sum of exponentials, first by blocks.

    Inductor's online softmax takes two exponentials for each element, and half of memory's speed.
    """

    op = "reduction"

    def __init__(self, top: Node, total: Node) -> None:
        self.node, self._total, self._logits = top, total, top.args[0]
        logits = value(self._logits)
        self.problem = f"{type_name(logits)} {shape_words(logits)}, a softmax by blocks"

    def rewrite(self) -> Rewrite:
        _graphs.require_gpu(self.node)
        build, logits, fake = Builder(self.node), self._logits, value(self._logits)

        def exponentials(x: Node, top: Node) -> Node:
            return build.call(aten.exp.default, build.call(aten.sub.Tensor, x, top))

        if padding := -fake.shape[-1] % _BLOCK:
            logits = build.call(aten.constant_pad_nd.default, logits, [0, padding], -math.inf)
        rows = [build.size(logits, dim) for dim in range(fake.dim() - 1)]
        shape = [*rows, (fake.shape[-1] + padding) // _BLOCK]
        blocks = build.call(aten.view.default, logits, [*shape, _BLOCK])
        tops = build.call(aten.amax.default, blocks, [-1], True)
        # A block may be all -inf, where a mask hides classes.
        tops = build.call(aten.clamp_min.default, tops, torch.finfo(fake.dtype).min)
        totals = build.call(aten.sum.dim_IntList, exponentials(blocks, tops), [-1])
        tops = build.call(aten.view.default, tops, shape)
        top = build.call(aten.amax.default, tops, [-1], True)
        totals = build.call(aten.mul.Tensor, totals, exponentials(tops, top))
        total = build.call(aten.sum.dim_IntList, totals, [-1], True)
        return _timed({self.node: top, self._total: total}, self._logits)


def _users(node: Node) -> list[Node]:
    """Those that read its elements."""
    return [user for user in node.users if name_of(user) != "sym_size"]


def _user(node: Node | None, target: object) -> Node | None:
    """The only one, if it calls `target`."""
    users = _users(node) if node else []
    return users[0] if len(users) == 1 and users[0].target is target else None


def _reduces_rows(node: Node) -> bool:
    given, last = _graphs.arguments(node), value(node.args[0]).dim() - 1
    return given["dim"] in ([-1], [last]) and given["keepdim"] and not given.get("dtype")


def _uses(node: Node) -> set[str]:
    """The operations that read `node`, or a cast of it."""
    found: set[str] = set()
    for user in _users(node):
        found |= _uses(user) if is_copy(user) or user.target is _CAST else {name_of(user)}
    return found


def _log_softmax(top: Node) -> Candidate | None:
    """Only for a loss, which picks from the rows. To give them whole, one kernel is better."""
    logits, shifted = value(top.args[0]), _user(top, aten.sub.Tensor)
    if not (shifted and shifted.args == (top.args[0], top) and _reduces_rows(top)):
        return None
    exp = next((user for user in shifted.users if user.target is aten.exp.default), None)
    total = _user(exp, aten.sum.dim_IntList)
    logs = _user(_user(total, aten.log.default), aten.sub.Tensor)
    if not (total and logs and _reduces_rows(total)) or shifted.kwargs or not logits.dim():
        return None
    is_long = isinstance(logits.shape[-1], int) and logits.shape[-1] >= _MIN_CLASSES
    is_loss = _uses(logs) - {"exp"} == {"gather"}  # The gradient takes the exponentials.
    is_loss &= all(user in (exp, logs) for user in _users(shifted))
    fits = is_long and is_loss and logits.dtype == torch.float32
    return _LogSoftmax(top, total) if fits else None


def summed_rows(build: Builder, values: Node, index: Node, count: Node | int, each: int) -> Node:
    """`count` sums of `each` rows of `values[index]`, spelled out for a pointwise kernel."""
    dtype, total = value(values).dtype, None
    index = build.call(aten.view.default, index, [count, each])
    for column in range(each):
        chosen = build.call(aten.select.int, index, 1, column)
        rows = build.call(aten.index.Tensor, values, [chosen])
        rows = build.call(_CAST, rows, torch.promote_types(dtype, torch.float32))
        total = build.call(aten.add.Tensor, total, rows) if total else rows
    return build.call(_CAST, total, dtype)


class _SumOfRows(Candidate):
    """`values[index].view(count, each, width).sum(1)`."""

    op = "reduction"

    def __init__(self, node: Node, gather: Node) -> None:
        self.node, self._gather, terms = node, gather, value(node.args[0])
        self.problem = f"{type_name(terms)} {shape_words(terms)}, a sum of gathered rows"

    def rewrite(self) -> Rewrite:
        _graphs.require_gpu(self.node)
        build, (values, (index,)), terms = Builder(self.node), self._gather.args, self.node.args[0]
        count, each = build.size(terms, 0), value(terms).shape[1]
        out = build.laid_out(summed_rows(build, values, index, count, each), value(self.node))
        # A sample must also suit what else it indexes.
        gathers = [user.args for user in index.users if user.target is aten.index.Tensor]
        sizes = [value(x).shape[indices.index(index)] for x, indices in gathers if index in indices]
        (length,), rows = _graphs.hints(value(index).shape), min(_graphs.hints(sizes))
        samples = {index: lambda: torch.randperm(length, generator=torch.Generator()) % rows}
        return replace(_timed({self.node: out}, self._gather), samples=samples)


def _sum_of_rows(node: Node) -> Candidate | None:
    view, given = node.args[0], _graphs.arguments(node)
    if view.target not in _graphs.RESHAPES or given["dim"] != [1] or given["keepdim"]:
        return None
    gather, terms = view.args[0], value(view)
    is_alone = _user(_user(gather, view.target), node.target)
    if not (gather.target is aten.index.Tensor and is_alone and _is_fused(gather)):
        return None
    (values, indices), rows = gather.args, value(gather)
    is_by_rows = len(indices) == 1 and value(values).dim() == rows.dim() == 2 == terms.dim() - 1
    if not (is_by_rows and _graphs.same(terms.shape[2:], rows.shape[1:])):
        return None
    if not value(indices[0]).is_signed():  # It is a mask.
        return None
    is_short = isinstance(terms.shape[1], int) and _MIN_ROWS <= terms.shape[1] <= MAX_ROWS
    fits = is_short and terms.is_floating_point() and value(node).dtype == terms.dtype
    return _SumOfRows(node, gather) if fits else None


_KINDS = {aten.amax.default: _log_softmax, aten.sum.dim_IntList: _sum_of_rows}


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each such reduction in `graph`."""
    for node in list(graph.nodes):
        if node.target in _KINDS and not node._erased and (found := _KINDS[node.target](node)):
            yield found
