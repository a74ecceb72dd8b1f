"""Finds FlexAttention in a graph, and puts `tlx.ops.attention` beside it, with generated hooks."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tlx.pytorch import _decisions, _flex_ops, _graphs
from tlx.pytorch._attention import check_operands, positive_constant, real_users
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._graphs import Builder, Unsuited, aten, value
from tlx.pytorch._pointwise.program import BOOL, FLOAT
from tlx.pytorch._pointwise.translator import Captured, Translator, type_of

_INDICES = ("int32",) * 4  # Of the batch, the head, the query and the key.
_NO_BLOCKS = 1 << 30  # The block size of a call without a `BlockMask`.
_MAX_SOFTCAP = 1e4  # Beyond any in use. A hook takes the others.
_LOG2_E = math.log2(math.e)  # FlexAttention keeps its log-sum-exp in base 2.


def _is(node: Node, name: str) -> bool:
    return getattr(node.target, "namespace", "") == "higher_order" and node.target.name() == name


class _Captures:
    """What the functions of one call capture: the tensors, and sizes that are not constant."""

    def __init__(self, captured: Sequence[Any], scores: Sequence[Any]) -> None:
        self.scores = scores  # Their shape.
        nodes = dict.fromkeys(each for each in captured if isinstance(each, Node))
        self.tensors = [node for node in nodes if torch.is_tensor(value(node))]
        self._numbers: list[Any] = [node for node in nodes if node not in self.tensors]
        for node in self.tensors:
            shape = value(node).shape
            self._numbers += [(node, d) for d, n in enumerate(shape) if not isinstance(n, int)]

    def numbers(self, build: Builder) -> list[Any]:
        return [n if isinstance(n, Node) else build.size(*n) for n in self._numbers]

    def meanings(self, translator: Translator) -> dict[Node, int | Captured]:
        """Make these the next parameters of the translator's program."""
        pointers = [translator.program.parameter(None) for _ in self.tensors]
        steps = {n: translator.program.parameter("int64") for n in self._numbers}
        found: dict[Node, int | Captured] = {n: s for n, s in steps.items() if isinstance(n, Node)}
        for node in found:
            type_of(value(node))
        for node, pointer in zip(self.tensors, pointers, strict=True):
            fake = value(node)
            if not all(_graphs.hints(fake.shape)):
                raise Unsuited("it captures an empty tensor")
            is_small = _graphs.is_known(fake.numel() < 2**31) or fake.dim() == 1
            index = "int32" if is_small else "int64"
            sizes = [
                translator.step(n, index) if isinstance(n, int) else steps[node, d]
                for d, n in enumerate(fake.shape)
            ]
            sizes = [translator.cast(size, index) for size in sizes]
            start = translator.step(0, index)
            found[node] = Captured(pointer, tuple(sizes), start, type_of(fake), tuple(fake.shape))
        return found


def _graph_of(function: Node) -> torch.fx.Graph:
    return operator.attrgetter(function.target)(function.graph.owning_module).graph


def _without_factor(node: Any) -> tuple[Any, float]:
    """`node` as another node times a constant."""
    if getattr(node, "target", None) in (aten.mul.Tensor, aten.div.Tensor):
        operand, number = node.args
        if isinstance(number, (int, float)) and number:
            operand, factor = _without_factor(operand)
            return operand, factor * (number if node.target is aten.mul.Tensor else 1 / number)
    return node, 1.0


def _softcap(score_mod: Node) -> float | None:
    """`c`, if all that `score_mod` does is `c * tanh(score / c)`. The kernels have it."""
    graph = _graph_of(score_mod)
    capped, cap = _without_factor(tree_leaves(graph.output_node().args)[0])
    if getattr(capped, "target", None) is not aten.tanh.default or not 0 < cap <= _MAX_SOFTCAP:
        return None
    score, inverse = _without_factor(capped.args[0])
    is_score = score is graph.find_nodes(op="placeholder")[0]
    return cap if is_score and math.isclose(cap * inverse, 1) else None


def _program(name: str, function: Node, buffers: Sequence[Any], captures: _Captures) -> str | None:
    """The hook called `name`, from FlexAttention's graph `function`. None if it does nothing."""
    graph = _graph_of(function)
    translator = Translator(of_scores=name != "mask_mod")
    program = translator.program
    floats = {"mask_mod": 0, "score_mod": 1, "score_grad": 2}[name]
    leading = [program.parameter(dtype) for dtype in (*[FLOAT] * floats, *_INDICES)]
    own = [*leading[1:], leading[0]] if name == "score_grad" else leading
    translator.bounds |= zip(leading[floats:], captures.scores, strict=True)
    meanings = captures.meanings(translator)
    given = [meanings[b] if isinstance(b, Node) else translator.step(b) for b in buffers]
    for placeholder, meaning in zip(
        graph.find_nodes(op="placeholder"), [*own, *given], strict=True
    ):
        translator.bind(placeholder, meaning)
    result = tree_leaves(graph.output_node().args)[0]
    try:  # A score that does not depend on the old one gives that no gradient.
        step = translator.step(0.0 if result is None else result, FLOAT if floats else BOOL)
    except Unsuited as reason:
        raise Unsuited(f"in its {name}, {reason}") from None
    if step == (leading[0] if name == "score_mod" else translator.constant(True, BOOL)):
        return None
    return program.text([program.add("shaped_like", FLOAT, step, leading[0]) if floats else step])


def _causal_list(shape: Sequence[int], columns: int, number: int, has_full: bool) -> torch.Tensor:
    """One of the block lists of a causal mask, for `shape`'s rows."""
    diagonal = torch.arange(columns - shape[2], columns).clamp(min=0)
    if number % 2:
        first = diagonal[:, None] if has_full and number == 1 else 0
        return (first + torch.arange(shape[3])) % columns
    return diagonal if number else torch.ones_like(diagonal) if has_full else diagonal + 1


class _Flex(Candidate):
    """One call of `flex_attention` with, in training, its backward pass."""

    op = "attention"

    def __init__(self, node: Node) -> None:
        self.node, self._operands = node, list(node.args[:3])
        self._score_mod, mask, self._scale, self._options = node.args[3:7]
        self._score_buffers, self._mask_buffers = node.args[7:9]
        # Between the lengths and these three lie tensors, more of them in later versions.
        self._block_size, self._mask_mod = list(mask[-3:-1]), mask[-1]
        self._all_lists = mask[2:10]
        self.problem = f"{_decisions.attention_problem(*map(value, self._operands[:2]))}, flex"

    def _backward(self, results: dict[int, list[Node]]) -> Node | None:
        if any(True for node in results.get(2, []) for _ in real_users(node)):
            raise Unsuited("the graph uses its maximum scores")
        users = {user for node in results.get(1, []) for user in real_users(node)}
        found = [user for user in users if _is(user, "flex_attention_backward")]
        if len(found) > 1:
            raise Unsuited("it has several backward passes")
        if found and _graphs.results(found[0]).get(3):
            raise Unsuited("a tensor that its score_mod captures needs a gradient")
        if found and found[0].args[5] is None:
            raise Unsuited("only its log-sum-exp has a gradient")
        return found[0] if found else None

    def _block_lists(self) -> list[Node]:
        # Even if it is dynamic, it is a constant of the kernel, as it is of Inductor's.
        self._block_size = [int(value(n)) if isinstance(n, Node) else n for n in self._block_size]
        if self._block_size == [_NO_BLOCKS] * 2:
            return []
        lists = [node for node in self._all_lists[:4] if node is not None]
        batch, heads, queries, _ = _graphs.hints(value(self._operands[0]).shape)
        rows, *others = {_graphs.hints(value(node).shape[:3]) for node in lists}
        fitting = (1, batch), (1, heads), (-(-queries // self._block_size[0]),)
        if others or any(n not in sizes for n, sizes in zip(rows, fitting, strict=True)):
            raise Unsuited("its BlockMask is for another number of batches, heads or queries")
        return lists

    def _settings(self, build: Builder, backward: Node | None) -> _flex_ops.Settings:
        q, k, _ = map(value, self._operands)
        captures = _Captures(
            [*self._score_buffers, *self._mask_buffers], [*q.shape[:3], k.shape[2]]
        )
        if any(value(t).device != value(self.node)[0].device for t in captures.tensors):
            raise Unsuited("it captures a tensor on another device")
        softcap, score_mod, score_grad = _softcap(self._score_mod), None, None
        if not softcap:
            score_mod = _program("score_mod", self._score_mod, self._score_buffers, captures)
        mask_mod = _program("mask_mod", self._mask_mod, self._mask_buffers, captures)
        if score_mod and backward:
            score_grad = _program("score_grad", backward.args[8], self._score_buffers, captures)
        scale, lists = positive_constant(self._scale), self._block_lists()
        named = {"soft cap": softcap, "score_mod": score_mod, "mask_mod": mask_mod, "blocks": lists}
        self.problem += "".join(f", {name}" for name, given in named.items() if given)
        programs = score_mod, score_grad, mask_mod
        captured = captures.tensors, captures.numbers(build)
        table = None
        if lists:
            keys, block = build.size(self._operands[1], 2), self._block_size[1]
            if isinstance(keys, int):
                columns: Any = -(-keys // block)
            else:
                ends = build.call(operator.add, keys, block - 1)
                columns = build.call(operator.floordiv, ends, block)
            table = build.call(_flex_ops.block_table, lists, columns)
        return _flex_ops.Settings(scale, softcap, table, self._block_size, *programs, *captured)

    def _samples(self) -> dict[Node, Any]:
        """The values of a `BlockMask` are not known yet, so both ways are timed on a causal one."""
        lengths = _graphs.hints(value(node).shape[2] for node in self._operands[:2])
        blocks = [
            -(-length // size) for length, size in zip(lengths, self._block_size, strict=True)
        ]
        samples = {}
        for at, node in enumerate(self._all_lists):
            if node is not None:
                shape, by_keys = _graphs.hints(value(node).shape), at >= 4
                how = blocks[not by_keys], at % 4, self._all_lists[2] is not None
                samples[node] = functools.partial(_causal_list, shape, *how)
        return samples

    def rewrite(self) -> Rewrite:
        if (chosen := self._options.get("BACKEND", "AUTO")) != "AUTO":
            raise Unsuited(f"its kernel_options choose the BACKEND {chosen!r}")
        results = _graphs.results(self.node)
        backward = self._backward(results)
        check_operands(self._operands, backward is not None)
        build = Builder(self.node)
        settings = self._settings(build, backward)
        call = build.call(_flex_ops.forward, *self._operands, 1 in results, *settings)
        out, lse = build.laid_out(build.result(call, 0), value(self.node)[0]), build.result(call, 1)
        changes = dict.fromkeys(results.get(0, []), out)
        changes |= {old: build.call(aten.mul.Tensor, lse, _LOG2_E) for old in results.get(1, [])}
        theirs = [*results.get(0, []), *results.get(1, [])]
        programs = settings.score_mod, settings.score_grad, settings.mask_mod
        rewrite = Rewrite(changes, [], [out, lse], theirs, compiled_rival=True, key=programs)
        if backward:
            self.problem += ", with gradients"
            _add_gradients(rewrite, backward, [*self._operands, out, lse], settings)
        # What FlexAttention takes from the rest of the graph.
        nodes = [*self.node.all_input_nodes, *(backward.args[5:7] if backward else ())]
        tensors = (node for node in nodes if node is not None and torch.is_tensor(value(node)))
        rewrite.inputs, rewrite.samples = list(dict.fromkeys(tensors)), self._samples()
        return rewrite


def _add_gradients(
    rewrite: Rewrite, backward: Node, saved: list[Node], settings: _flex_ops.Settings
) -> None:
    build, (out_grad, lse_grad) = Builder(backward), backward.args[5:7]
    if lse_grad is not None:
        is_zero = lse_grad.target is aten.full.default and lse_grad.args[1] == 0
        lse_grad = None if is_zero else build.call(aten.mul.Tensor, lse_grad, _LOG2_E)
    call = build.call(_flex_ops.backward, *saved, out_grad, lse_grad, *settings)
    for index, olds in _graphs.results(backward).items():
        grad = build.result(call, index)
        rewrite.changes |= {old: build.laid_out(grad, value(old)) for old in olds}
        rewrite.theirs += olds
    rewrite.ours.append(call)


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each forward call of FlexAttention in `graph`, as it is when its turn comes."""
    return (_Flex(node) for node in list(graph.nodes) if _is(node, "flex_attention"))
