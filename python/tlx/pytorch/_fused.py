"""Puts a product with a generated epilogue beside a product and the operations that follow it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch.fx import Node

from tlx.host.version import SPILLS_EARLY
from tlx.ops import _flops
from tlx.ops._gemm.dense import fused
from tlx.ops._gemm.grouped import fused as grouped
from tlx.ops._runtime import transforms
from tlx.pytorch import _epilogues, _graphs
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._decisions import type_name
from tlx.pytorch._graphs import Builder, Unsuited, aten, value
from tlx.pytorch._pointwise.program import FLOAT, Program, jit_function, parse, used_steps
from tlx.pytorch._pointwise.translator import Translator, type_of

Tensors = Sequence[torch.Tensor]


@functools.cache
def _epilogue(program: str, dtypes: str, may_round: bool) -> Any:
    out_dtypes = tuple(getattr(torch, name) for name in dtypes.split())
    _, steps, results = parse(program)
    only_multiplies = {steps[n][0] for n in used_steps(steps, results)} == {"argument", "mul"}
    kind = fused.ShortEpilogue if only_multiplies else fused.Epilogue
    return kind(jit_function(program), out_dtypes, may_round=may_round)


def _empty_results(a: torch.Tensor, bs: Tensors, *others: Any) -> list[torch.Tensor]:
    *_, dtypes, joined, _ = others
    shape = *a.shape[:-1], bs[0].shape[-1] * (2 if joined else 1)
    names = dtypes.split()[: 1 if joined else None]
    return [a.new_empty(shape, dtype=getattr(torch, name)) for name in names]


def _run(a: torch.Tensor, bs: Tensors, offs: Any, inputs: Tensors, *others: Any) -> Tensors:
    """With `offs`, the rows are in groups. Only then may two outputs be `joined` side by side."""
    program, dtypes, joined, may_round = others
    key = _epilogue(program, dtypes, may_round).key
    if offs is None:
        return fused.run(a, bs, inputs, [], key)
    results = _empty_results(a, bs, *others)
    grouped.run(a, bs, offs, inputs, results[0].chunk(2, 1) if joined else results, key)
    return results


pointwise_matmul = transforms.define_op(
    "_pointwise_matmul(Tensor a, Tensor[] b, Tensor? offs, Tensor[] inputs, str program, "
    "str dtypes, bool joined, bool may_round) -> Tensor[]",
    _run,
    _empty_results,
)
_flops.counts(
    pointwise_matmul.overloadpacket,
    lambda _, a, bs, *rest: 2 * a.numel() * bs[0].shape[-1] * len(bs),
)


def _program(region: _epilogues.Region, has_bias: bool) -> str:
    """Its parameters are the sums, any bias, and the region's inputs."""
    program = Program()
    sums = [program.parameter(FLOAT) for _ in region.halves or region.products]
    if has_bias:
        sums = [program.add("add", FLOAT, sums[0], program.parameter(FLOAT))]
    inputs = {node: program.parameter(type_of(value(node))) for node in region.inputs}

    def steps(known: dict[Node, int], wanted: Sequence[Node]) -> list[int]:
        translator = Translator(program=program)
        for node, step in (inputs | known).items():
            translator.bind(node, step)
        return [translator.step(node) for node in wanted]

    if region.halves:  # What precedes the split is computed for each half.
        whole = _epilogues.whole_of(region.halves[0])
        sums = [steps({region.products[0]: half}, [whole])[0] for half in sums]
    known = dict(zip(region.halves or region.products, sums, strict=True))
    if not region.join:
        return program.text(steps(known, region.results))
    parts = steps(known, region.join.args[0])  # And so is what follows the join.
    return program.text([steps({region.join: part}, region.results)[0] for part in parts])


class FusedProduct(Candidate):
    """The candidate `plain`, with the pointwise operations that follow it."""

    op = "matmul"

    def __init__(self, plain: Any, region: _epilogues.Region) -> None:
        self.node, self._plain, self._region = plain.node, plain, region
        names = dict.fromkeys(_epilogues.operations(region)) or ["a cast"]
        kept = sum(node in region.results for node in region.halves or region.products)
        self.problem = plain.problem + (" twice" if len(region.products) == 2 else "")
        self.problem += f"{' in halves' if region.halves else ''}, then {', '.join(names)}"
        self.problem += ("", ", keeping the product", ", keeping both products")[kept]
        self.problem += ", side by side" if region.join else ""

    def _shape_of(self, node: Node, sizes: list[Any]) -> list[Any]:
        """The sizes of a result, as its reshape of the product, which has `sizes`, gave them."""
        region = self._region
        if node in region.products:
            return sizes
        if node.target in _graphs.RESHAPES:
            return list(node.args[1])
        if node in region.halves:
            return [*self._shape_of(_epilogues.whole_of(node), sizes)[:-1], value(node).shape[-1]]
        operand = next(each for each in node.all_input_nodes if each in region.members)
        shape = self._shape_of(operand, sizes)
        if node is region.join:
            return [*shape[:-1], value(node).shape[-1]]
        return [1] * (value(node).dim() - len(shape)) + shape

    def _right_operands(self, build: Builder) -> list[Node]:
        region, b = self._region, self._plain.b
        if not region.halves:
            return [b, *(product.args[1] for product in region.products[1:])]
        width = value(region.halves[0]).shape[-1]
        return [build.call(aten.slice.Tensor, b, -1, at, at + width) for at in (0, width)]

    def rewrite(self) -> Rewrite:
        region, plain = self._region, self._plain
        if inductor_config.cpp_wrapper and len(region.results) == 1 and torch.__version__ < "2.16":
            raise Unsuited("before PyTorch 2.16, cpp_wrapper cannot take a list of one result")
        build = Builder(max([*region.products, *region.inputs]).next, like=self.node)
        bs = self._right_operands(build)
        *rows, _ = (build.size(plain.a, dim) for dim in range(value(plain.a).dim()))
        columns, inputs = build.size(bs[0], value(bs[0]).dim() - 1), [plain.bias] * bool(plain.bias)
        for node, (by_row, by_column) in region.inputs.items():
            shape = [*(size if by_row else 1 for size in rows), columns if by_column else 1]
            inputs.append(build.call(aten.view.default, node, shape))
        program, joined = _program(region, bool(plain.bias)), bool(region.join)
        dtypes = " ".join(type_name(value(node)) for node in region.results * (1 + joined))
        operands = plain.a, bs, plain.offs, inputs
        # The graph rounds the product too, unless it first adds a bias. Only long epilogues gain.
        is_long = len(bs) + len(region.results) > 2
        may_round = is_long and not (plain.bias or plain.offs or SPILLS_EARLY)
        call = build.call(pointwise_matmul, *operands, program, dtypes, joined, may_round)
        changes = {}
        for index, old in enumerate(region.results):
            result = build.result(call, index)
            late = Builder(old) if old > result else build  # There its sizes are known.
            shape = self._shape_of(old, [*rows, columns])
            changes[old] = late.call(aten.view.default, result, shape)
        loaded = [node for product in region.products for node in product.all_input_nodes]
        loaded = list(dict.fromkeys([*loaded, *region.inputs]))
        how = {"compiled_rival": True, "samples": plain.samples(), "key": program}
        return Rewrite(changes, loaded, [call], region.results, **how)
