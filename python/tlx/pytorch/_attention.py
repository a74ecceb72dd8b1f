"""Finds SDPA's kernels in a graph, and puts `tlx.ops.attention` beside them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.fx import Node

from tlx.ops._attention import op as ops
from tlx.ops._attention.options import Options
from tlx.ops._runtime import checks
from tlx.pytorch import _decisions, _graphs, _masks
from tlx.pytorch._choice import Candidate, Rewrite
from tlx.pytorch._graphs import RESHAPES, Builder, Unsuited, aten, value

_KERNELS = ("cudnn_attention", "flash_attention", "efficient_attention", "flash_attention_for_cpu")
_BACKWARD_OF = {
    getattr(aten, f"_scaled_dot_product_{name}").default: getattr(
        aten, f"_scaled_dot_product_{name}_backward"
    ).default
    for name in _KERNELS
}
_ALIASES = (aten.alias.default, aten.detach.default)


def real_users(node: Node) -> Iterator[Node]:
    """The users of `node` and of its aliases."""
    for user in node.users:
        if user.target in _ALIASES:
            yield from real_users(user)
        else:
            yield user


def check_operands(operands: list[Node], trains: bool) -> None:
    """Require queries, keys and values that `tlx.ops.attention` takes."""
    q, k, v = map(value, operands)
    if 0 in _graphs.hints((*q.shape, *k.shape)):
        raise Unsuited("it is empty")
    with _graphs.unsuited_if_refused():
        checks.check_tensors("attention", checks.HALF_TYPES, q=q)  # FP8 gives another type.
        ops.check_supported(q, k, v, trains)


def positive_constant(scale: object) -> float:
    """`scale`, as the op `tlx::attention` takes it."""
    if not isinstance(scale, (int, float)) or not 0 < scale < math.inf:
        raise Unsuited("its scale is not a positive constant")
    return float(scale)


@dataclass(frozen=True)
class _Repeat:
    """Keys or values whose heads were repeated to match the queries', which we do not need."""

    heads: Node  # [batch, heads, 1, length, head_dim]
    sums: list[Node]  # Where the backward pass adds up each group's gradients.


def _repeat_of(operand: Node, gradients: list[Node]) -> _Repeat | None:
    if operand.target not in RESHAPES:
        return None
    spread = operand.args[0]
    spread = spread.args[0] if spread.target is aten.clone.default else spread
    if spread.target is not aten.expand.default or value(spread).dim() != 5:
        return None
    batch, heads, group, *rest = shape = value(spread).shape
    if not _graphs.same(value(spread.args[0]).shape, (batch, heads, 1, *rest)):
        return None
    if not _graphs.same(value(operand).shape, (batch, heads * group, *rest)):
        return None
    sums = []
    for view in (user for gradient in gradients for user in gradient.users):
        if view.target not in RESHAPES or not _graphs.same(value(view).shape, shape):
            return None
        sums += view.users
    if all(s.target is aten.sum.dim_IntList and s.args[1:] == ([2], True) for s in sums):
        return _Repeat(spread.args[0], sums) if not any(s.kwargs for s in sums) else None
    return None


class _Attention(Candidate):
    """One call of SDPA with, in training, its backward pass."""

    op = "attention"

    def __init__(self, node: Node) -> None:
        self.node, self._given = node, _graphs.arguments(node)
        self._operands = [self._given[name] for name in ("query", "key", "value")]
        self.problem = _decisions.attention_problem(*map(value, self._operands[:2]))

    def _backward(self) -> Node | None:
        """The backward pass, which must be the only use of what the forward pass saves."""
        saved = [n for index, nodes in _graphs.results(self.node).items() if index for n in nodes]
        users = {user for node in saved for user in real_users(node)}
        if len(users) > 1 or any(u.target is not _BACKWARD_OF[self.node.target] for u in users):
            raise Unsuited("the graph uses its log-sum-exp")
        return next(iter(users), None)

    def _band(self, bias: Node | None) -> _masks.Band:
        left, right = None, None
        if bias is not None:
            lengths = [value(operand).shape[2] for operand in self._operands[:2]]
            left, right = _masks.band_of(bias, *map(int, lengths))
        right = 0 if self._given["is_causal"] else right
        if left is not None or right:
            self.problem += (
                f", window ({-1 if left is None else left}, {-1 if right is None else right})"
            )
        elif right == 0:
            self.problem += ", causal"
        return left, right

    def _scale(self) -> float:
        scale = self._given["scale"]
        dim = value(self._operands[0]).shape[3]
        return positive_constant(int(dim) ** -0.5 if scale is None else scale)

    def _aligns_to_last_key(self) -> bool:
        """Unlike SDPA and its other kernels, the GPU's flash op does."""
        is_flash = self.node.target is aten._scaled_dot_product_flash_attention.default
        is_square = _graphs.same(*(value(operand).shape[2:3] for operand in self._operands[:2]))
        return is_flash and self._given["is_causal"] and not is_square

    def rewrite(self) -> Rewrite:
        backward = self._backward()
        check_operands(self._operands, backward is not None)
        if self._given["dropout_p"]:
            raise Unsuited("it has dropout")
        bias = self._given.get("attn_bias", self._given.get("attn_mask"))
        options = Options(self._scale(), *self._band(bias))
        if self._aligns_to_last_key():
            options = options._replace(bottom_right=True)
            self.problem += " from the last key"
        settings = options.settings()
        self.problem += ", with gradients" if backward else ""
        old_grads = _graphs.results(backward) if backward else {}
        repeats = [_repeat_of(self._operands[i], old_grads.get(i, [])) for i in (1, 2)]
        grouped = [repeat for repeat in repeats if repeat]
        if len(grouped) < 2 or not _graphs.same(*(value(r.heads).shape for r in grouped)):
            grouped = []
        q, *others = self._operands
        inputs = [q, *(repeat.heads for repeat in grouped)] if grouped else [q, *others]

        forward = Builder(self.node)
        others = [forward.call(aten.squeeze.dim, r.heads, 2) for r in grouped] or others
        call = forward.call(torch.ops.tlx.attention.default, q, *others, bool(backward), *settings)
        out = forward.laid_out(forward.result(call, 0), value(self.node)[0])
        changes = dict.fromkeys(_graphs.results(self.node).get(0, []), out)
        rewrite = Rewrite(changes, inputs, [out], [self.node], [] if bias is None else [bias])
        if backward:
            saved = q, *others, out, forward.result(call, 1)
            _add_gradients(rewrite, backward, saved, settings, grouped)
        return rewrite


def _add_gradients(
    rewrite: Rewrite,
    backward: Node,
    saved: tuple[Node, ...],
    settings: tuple[object, ...],
    grouped: list[_Repeat],
) -> None:
    build, out_grad = Builder(backward), backward.args[0]
    call = build.call(torch.ops.tlx.attention_backward.default, *saved, out_grad, None, *settings)
    rewrite.inputs.append(out_grad)
    for index, olds in _graphs.results(backward).items():
        grad = build.result(call, index)
        if index and grouped:
            olds, grad = grouped[index - 1].sums, build.call(aten.unsqueeze.default, grad, 2)
        rewrite.changes |= {old: build.laid_out(grad, value(old)) for old in olds}
        rewrite.theirs += olds
    rewrite.ours.append(call)


def candidates(graph: torch.fx.Graph) -> Iterator[Candidate]:
    """Each of SDPA's forward kernels in `graph`, as it is when its turn comes."""
    return (_Attention(node) for node in list(graph.nodes) if node.target in _BACKWARD_OF)
