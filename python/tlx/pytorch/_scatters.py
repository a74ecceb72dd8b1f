"""Turns a scatter of rows into a gather, where its indices are known to be a permutation.

A mixture of experts sorts its tokens by expert, and the gradient of each such move is a
scatter-add. Inductor gives that a zeroed tensor and an atomic addition for each element. A gather
needs neither, and fuses with its neighbours.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._decisions import shape_words, type_name
from tlx.pytorch._graphs import Builder, aten, prims, value
from tlx.pytorch._pointwise.translator import is_copy, name_of
from tlx.pytorch._reductions import MAX_ROWS, summed_rows

_INDEX_TYPES = (torch.int32, torch.int64)


class _Rows(NamedTuple):
    """`base[index] = values`, or `+=` if it `adds`."""

    base: Node
    index: Node
    values: Node
    adds: bool


def _original(index: Node) -> Node:
    """The first node that has the integers of `index`, in their order."""
    while is_copy(index) or name_of(index) in ("unsqueeze", "convert_element_type"):
        if value(index.args[0]).dtype not in _INDEX_TYPES:
            break
        index = index.args[0]
    return index


def _column(index: Node, values: Node) -> Node | None:
    """The column that `index` repeats across the whole width of `values`."""
    if index.target is aten.expand.default and value(index).dim() == 2:
        column, shape = index.args[0], value(values).shape
        if _graphs.same([*value(index).shape, *value(column).shape], [*shape, shape[0], 1]):
            return column
    return None


def _rows(node: Node) -> _Rows | None:
    """`node`, if it scatters whole rows."""
    if node.target in (aten.index_put.default, aten._unsafe_index_put.default):
        base, (index, *others), values, adds = _graphs.arguments(node).values()
        index = None if others or index is None or value(index).dim() != 1 else index
    elif node.target in (aten.index_add.default, aten.scatter_add.default, aten.scatter.src):
        base, dim, index, values, *alpha = _graphs.arguments(node).values()
        adds = node.target is not aten.scatter.src
        if dim != 0 or alpha not in ([], [1]):
            return None
        if node.target is not aten.index_add.default and value(index).dim() != 1:
            index = _column(index, values)
    else:
        return None
    if index is None or value(index).dtype not in _INDEX_TYPES or not value(base).dim():
        return None
    fits = _graphs.same(value(values).shape, (value(index).numel(), *value(base).shape[1:]))
    fits &= value(values).dtype == value(base).dtype and value(index).device == value(base).device
    return _Rows(base, _original(index), values, adds) if fits else None


def _counts_up(node: Node) -> bool:
    is_iota = node.target is prims.iota.default
    return is_iota and (node.kwargs["start"], node.kwargs["step"]) == (0, 1)


def _is_permutation(node: Node) -> bool:
    """Whether `node` is the order of a sorted vector, or the inverse of a permutation."""
    if value(node).dim() != 1 or value(node).dtype not in _INDEX_TYPES:
        return False
    if node.target is operator.getitem:
        return name_of(node.args[0]) == "sort" and node.args[1] == 1
    rows = _rows(node)
    if not rows or rows.adds or not _graphs.same(value(node).shape, value(rows.values).shape):
        return False
    return _counts_up(_original(rows.values)) and _is_permutation(rows.index)


def _quotient(index: Node) -> tuple[Node, int]:
    """`index` as a node and the constant by which that is divided."""
    rounds = index.target is aten.div.Tensor_mode and index.kwargs["rounding_mode"]
    if (rounds or name_of(index) == "floor_divide") and isinstance(index.args[1], int):
        return _original(index.args[0]), index.args[1]
    return index, 1


class _Scatter(Candidate):
    """Rows that go to `order // copies`, so that each row of the result gets `copies` of them."""

    op = "scatter"

    def __init__(self, node: Node, rows: _Rows, order: Node, copies: int) -> None:
        self.node, self._rows, self._order, self._copies = node, rows, order, copies
        shapes = f"{shape_words(value(rows.values))} into {shape_words(value(node))}"
        self.problem = f"{type_name(value(node))} {shapes}, as a gather"

    def _inverse(self, build: Builder) -> Node:
        order, length = self._order, build.size(self._order, 0)
        kind = {"dtype": torch.int64, "device": value(order).device}
        places = build.call(
            prims.iota.default, length, start=0, step=1, requires_grad=False, **kind
        )
        unset = build.call(aten.empty.memory_format, [length], **kind)
        return build.call(aten.index_put.default, unset, [order], places)

    def _gather(self, build: Builder) -> Node:
        values, sources = self._rows.values, self._inverse(build)
        if self._copies == 1:
            return build.call(aten.index.Tensor, values, [sources])
        return summed_rows(build, values, sources, build.size(self._rows.base, 0), self._copies)

    def rewrite(self) -> Rewrite:
        _graphs.require_gpu(self.node)
        (base, _, values, adds), build = self._rows, Builder(self.node)
        (count,), inputs = _graphs.hints(value(self._order).shape), [values, self._order]
        out = self._gather(build)
        if base.target is not aten.full.default or base.args[1] != 0:
            inputs.append(base)
            out = build.call(aten.add.Tensor, base, out) if adds else out
        out = build.laid_out(out, value(self.node))
        samples = {self._order: lambda: torch.randperm(count, generator=torch.Generator())}
        rewrite = Rewrite({self.node: out}, list(dict.fromkeys(inputs)), [out], [self.node])
        return replace(rewrite, samples=samples, compiled_rival=True, compiled_ours=True)


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each scatter in `graph` that gives every row of a float matrix equally many rows."""
    for node in list(graph.nodes):
        rows = None if node._erased else _rows(node)
        if not rows or value(node).dim() < 2 or not value(node).is_floating_point():
            continue
        order, copies = _quotient(rows.index)
        covers = _graphs.same(value(order).shape, [value(node).shape[0] * copies])
        if covers and 1 <= copies <= (MAX_ROWS if rows.adds else 1) and _is_permutation(order):
            yield _Scatter(node, rows, order, copies)
