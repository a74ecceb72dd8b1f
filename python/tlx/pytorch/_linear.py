"""Finds matrix products in a graph, and puts those of `tlx.ops` beside them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch.fx import Node

from tlx import ops
from tlx.ops import _flops
from tlx.ops._gemm.dense import fused
from tlx.ops._gemm.dense import op as dense
from tlx.ops._runtime import transforms
from tlx.ops._runtime.launch import check_device
from tlx.pytorch import _epilogues, _graphs
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._decisions import shape_words, type_name
from tlx.pytorch._graphs import Builder, Unsuited, aten, value
from tlx.pytorch._pointwise.program import FLOAT, jit_function
from tlx.pytorch._pointwise.translator import Translator, type_of


@functools.cache
def _epilogue(program: str, dtypes: str) -> Any:
    return ops.Epilogue(jit_function(program), tuple(getattr(torch, n) for n in dtypes.split()))


def _run(a: torch.Tensor, b: torch.Tensor, inputs: list[torch.Tensor], *epilogue: str) -> Any:
    return fused.run(a, [b], inputs, [], _epilogue(*epilogue).key)


def _empty_results(a: torch.Tensor, b: torch.Tensor, *others: Any) -> list[torch.Tensor]:
    shape = a.shape[0], b.shape[1]
    return [a.new_empty(shape, dtype=getattr(torch, name)) for name in others[-1].split()]


_pointwise_matmul = transforms.define_op(
    "_pointwise_matmul(Tensor a, Tensor b, Tensor[] inputs, str program, str dtypes) -> Tensor[]",
    _run,
    _empty_results,
)
_flops.counts(_pointwise_matmul.overloadpacket, _flops.product)


def _described(a: Node, b: Node) -> str:
    return f"{type_name(value(a))} {shape_words(value(a))} @ {shape_words(value(b))}"


class _Product(Candidate):
    """A linear layer with its bias, or a product of a backward pass."""

    op = "matmul"

    def __init__(self, node: Node) -> None:
        self.node = node
        self._a, self._b = node.args[-2:]
        self._bias = node.args[0] if node.target is aten.addmm.default else None
        self._operands = [each for each in (self._a, self._b, self._bias) if each]
        self.problem = _described(self._a, self._b) + (" + bias" if self._bias else "")

    def _check(self) -> None:
        a, b = value(self._a), value(self._b)
        if 0 in _graphs.hints((*a.shape, *b.shape)):
            raise Unsuited("it is empty")
        if self._bias and not _graphs.same(value(self._bias).shape, b.shape[1:]):
            raise Unsuited("what it adds is not one value per column")
        if any(factor != 1 for factor in self.node.kwargs.values()):
            raise Unsuited("it has an alpha or a beta")
        with _graphs.unsuited_if_refused():
            dense.check_supported(a, b)

    def is_supported(self) -> bool:
        try:
            self._check()
        except Unsuited:
            return False
        return True

    def rewrite(self) -> Rewrite:
        self._check()
        build = Builder(self.node)
        call = build.call(torch.ops.tlx.matmul.default, self._a, self._b, self._bias, None, False)
        out = build.result(call, 0)
        return Rewrite({self.node: out}, self._operands, [out], [self.node])


class _FusedProduct(_Product):
    """A product with the pointwise operations that follow it."""

    def __init__(self, node: Node, region: _epilogues.Region) -> None:
        super().__init__(node)
        self._region = region
        names = dict.fromkeys(_epilogues.operations(node, region)) or ["a cast"]
        self.problem += f", then {', '.join(names)}"
        self.problem += ", keeping the product" if node in region.results else ""

    def _program(self) -> str:
        translator = Translator()
        program = translator.program
        product = program.parameter(FLOAT)
        if self._bias:
            product = program.add("add", FLOAT, product, program.parameter(FLOAT))
        translator.bind(self.node, product)
        for node in self._region.inputs:
            translator.bind(node, program.parameter(type_of(value(node))))
        return program.text([translator.step(node) for node in self._region.results])

    def _shape_of(self, node: Node, sizes: list[Any]) -> list[Any]:
        """The sizes of a result, as its reshape of the product, which has `sizes`, gave them."""
        if node is self.node:
            return sizes
        if node.target in _graphs.RESHAPES:
            return list(node.args[1])
        shapes = (
            self._shape_of(operand, sizes)
            for operand in node.all_input_nodes
            if operand in self._region.members
        )
        shape = next(shapes)
        return [1] * (value(node).dim() - len(shape)) + shape

    def rewrite(self) -> Rewrite:
        region, program = self._region, self._program()
        last = max([self.node, *region.inputs])
        build = Builder(last.next, like=self.node)
        sizes = [build.size(self._a, 0), build.size(self._b, 1)]
        inputs = self._operands[2:]
        for node, extent in region.inputs.items():
            shape = [size if varies else 1 for size, varies in zip(sizes, extent, strict=True)]
            inputs.append(build.call(aten.view.default, node, shape))
        dtypes = " ".join(type_name(value(node)) for node in region.results)
        call = build.call(_pointwise_matmul, self._a, self._b, inputs, program, dtypes)
        changes = {}
        for index, old in enumerate(region.results):
            result = build.result(call, index)
            late = Builder(old) if old > result else build  # There its sizes are known.
            changes[old] = late.call(aten.view.default, result, self._shape_of(old, sizes))
        loaded = list(dict.fromkeys([*self._operands, *region.inputs]))
        return Rewrite(changes, loaded, [call], region.results, compiled_rival=True, key=program)


class _GroupedProduct(Candidate):
    """The experts of a mixture, as `torch._grouped_mm` computes them in either pass."""

    op = "matmul"

    def __init__(self, node: Node) -> None:
        self.node, self._given = node, _graphs.arguments(node)
        self.problem = f"{_described(*node.args[:2])}, grouped"

    def rewrite(self) -> Rewrite:
        operands = a, b, offs = [self._given[name] for name in ("self", "mat2", "offs")]
        if value(a).dim() != 2:
            raise Unsuited("its first operand is a batch")
        if self._given["bias"] is not None or value(self.node).dtype != value(a).dtype:
            raise Unsuited("it has a bias, or a result of another type")
        if 0 in _graphs.hints((*value(a).shape, *value(b).shape, *value(offs).shape)):
            raise Unsuited("it is empty")
        with _graphs.unsuited_if_refused(), value(a).fake_mode, torch.no_grad():
            check_device("grouped_matmul", value(a).device)
            ops.grouped_matmul(*map(value, operands))
        out = Builder(self.node).call(torch.ops.tlx.grouped_matmul.default, *operands)
        cut, groups = _graphs.hints((value(a).shape[value(b).dim() == 2], len(value(offs))))
        ends = {offs: lambda: torch.arange(1, groups + 1) * cut // groups}
        return Rewrite({self.node: out}, operands, [out], [self.node], samples=ends)


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each product of two matrices in `graph`, as it is when its turn comes.

    One that has an epilogue comes with it, and if that stays with PyTorch, again without.
    """
    _epilogues.mark_passes(graph)
    may_fuse = not inductor_config.emulate_precision_casts  # An epilogue skips the roundings.
    for node in list(graph.nodes):
        if node.target is aten._grouped_mm.default:
            yield _GroupedProduct(node)
        if node.target not in (aten.mm.default, aten.addmm.default) or not node.users:
            continue
        plain = _Product(node)
        if may_fuse and plain.is_supported() and (region := _epilogues.after(node)):
            yield _FusedProduct(node, region)
        if not node._erased:
            yield plain
