"""Finds matrix products in a graph, and puts those of `tlx.ops` beside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch._inductor import config as inductor_config
from torch.fx import Node

from tlx import ops
from tlx.ops._gemm.dense import op as dense
from tlx.ops._gemm.grouped import fused as grouped
from tlx.ops._runtime.launch import check_device
from tlx.ops._runtime.plan import ALIGNMENT
from tlx.pytorch import _epilogues, _graphs
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._decisions import shape_words, type_name
from tlx.pytorch._fused import FusedProduct
from tlx.pytorch._graphs import Builder, Unsuited, aten, value


class _Product(Candidate):
    """A linear layer with its bias, a product of a backward pass, or a batch of products."""

    op = "matmul"

    def __init__(self, node: Node) -> None:
        given = _graphs.arguments(node)
        self.node, self.offs, self.b = node, given.get("offs"), given["mat2"]
        self.a, self.bias = given["self"], given.get("bias")
        if node.target is aten.addmm.default:
            self.a, self.bias = given["mat1"], given["self"]
        a, b = value(self.a), value(self.b)
        self.problem = f"{type_name(a)} {shape_words(a)} @ {shape_words(b)}"
        self.problem += " + bias" if self.bias else ""

    def _check(self) -> None:
        a, b = value(self.a), value(self.b)
        if 0 in _graphs.hints((*a.shape, *b.shape)):
            raise Unsuited("it is empty")
        if self.bias and not _graphs.same(value(self.bias).shape, b.shape[1:]):
            raise Unsuited("what it adds is not one value per column")
        if any(factor != 1 for factor in self.node.kwargs.values()):
            raise Unsuited("it has an alpha or a beta")
        with _graphs.unsuited_if_refused():
            dense.check_supported(a, b)

    def _regions(self) -> list[_epilogues.Region]:
        return _epilogues.after(self.node)

    def regions(self) -> list[_epilogues.Region]:
        """What could become its epilogue, the largest first."""
        try:
            self._check()
            return self._regions()
        except Unsuited:
            return []

    def samples(self) -> dict[Node, Callable[[], torch.Tensor]]:
        """The operands that are not timed on random values."""
        return {}

    def rewrite(self) -> Rewrite:
        self._check()
        build = Builder(self.node)
        call = build.call(torch.ops.tlx.matmul.default, self.a, self.b, self.bias, None, False)
        out = build.result(call, 0)
        return Rewrite({self.node: out}, self.node.all_input_nodes, [out], [self.node])


class _GroupedProduct(_Product):
    """The experts of a mixture, as `torch._grouped_mm` computes them in either pass."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.problem += ", grouped"

    def _check(self) -> None:
        a, b = value(self.a), value(self.b)
        if a.dim() != 2:
            raise Unsuited("its first operand is a batch")
        if self.bias or value(self.node).dtype != a.dtype:
            raise Unsuited("it has a bias, or a result of another type")
        if 0 in _graphs.hints((*a.shape, *b.shape, *value(self.offs).shape)):
            raise Unsuited("it is empty")
        with _graphs.unsuited_if_refused(), a.fake_mode, torch.no_grad():
            check_device("grouped_matmul", a.device)
            ops.grouped_matmul(a, b, value(self.offs))

    def _regions(self) -> list[_epilogues.Region]:
        b = value(self.b)
        with _graphs.unsuited_if_refused():
            check_device(grouped.OP, b.device)
        if b.dim() == 2 or not _graphs.is_known(b.shape[2] % ALIGNMENT == 0):
            return []
        return _epilogues.after(self.node, may_join=True)

    def samples(self) -> dict[Node, Callable[[], torch.Tensor]]:
        length = value(self.a).shape[value(self.b).dim() == 2]
        cut, groups = _graphs.hints((length, value(self.offs).shape[0]))
        return {self.offs: lambda: torch.arange(1, groups + 1) * cut // groups}

    def rewrite(self) -> Rewrite:
        self._check()
        operands = [self.a, self.b, self.offs]
        out = Builder(self.node).call(torch.ops.tlx.grouped_matmul.default, *operands)
        return Rewrite({self.node: out}, operands, [out], [self.node], samples=self.samples())


_KINDS = dict.fromkeys((aten.mm.default, aten.addmm.default, aten.bmm.default), _Product)
_KINDS[aten._grouped_mm.default] = _GroupedProduct


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each matrix product in `graph`, as it is when its turn comes.

    One that has an epilogue comes with it, and if that stays with PyTorch, again with less.
    """
    _epilogues.mark_passes(graph)
    may_fuse = not inductor_config.emulate_precision_casts  # An epilogue skips the roundings.
    for node in list(graph.nodes):
        if node.target not in _KINDS or not node.users:
            continue
        plain = _KINDS[node.target](node)
        fusions = [FusedProduct(plain, region) for region in plain.regions()] if may_fuse else []
        yield from (candidate for candidate in (*fusions, plain) if not node._erased)
