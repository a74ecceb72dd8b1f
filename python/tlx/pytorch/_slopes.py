"""Moves a gate's derivatives from the backward pass's epilogue into the forward pass's.

A fused gate saves its two products, and the gradient's product computes the derivatives from them
while its tensor cores idle. Saving the derivatives, the *slopes*, takes no more memory. They share
most of their arithmetic with the gate, and leave each gradient one multiplication.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._fused import pointwise_matmul
from tlx.pytorch._graphs import Unsuited, value
from tlx.pytorch._pointwise.program import FLOAT, Program, parse, used_steps


def _copier(program: Program, steps: Sequence[Any], given: dict[int, int]) -> Callable[[int], int]:
    """A function that adds one of `steps` to `program`, with the steps `given` for parameters."""

    @functools.cache
    def copy(number: int) -> int:
        operation, dtype, *operands = steps[number]
        if operation == "argument":
            return given[operands[0]]
        if operation != "constant":
            operands = [copy(operand) for operand in operands]
        return program.add(operation, dtype, *operands)

    return copy


def _parameters(program: Program, steps: Sequence[Any], without: Any = ()) -> dict[int, int]:
    """Gives `program` the parameters of `steps`."""
    wanted = [step for step in steps if step[0] == "argument" and step[2] not in without]
    return {number: program.parameter(dtype) for _, dtype, number in wanted}


class _Programs:
    """Both new epilogues. `saved` has a result of the first for some parameters of the second."""

    def __init__(self, forward: str, backward: str, saved: dict[int, int]) -> None:
        (_, steps, results), (_, self._steps, gradients) = parse(forward), parse(backward)
        first, self._second, self._saved = Program(), Program(), saved
        results = list(map(_copier(first, steps, _parameters(first, steps)), results))
        at_one = {parameter: results[index] for parameter, index in saved.items()}
        self._slope = _copier(first, self._steps, at_one | {0: first.add("constant", FLOAT, 1.0)})
        self._given = _parameters(self._second, self._steps, without=saved)
        self._slopes: dict[int, int] = {}  # A step of the first, and its parameter in the second.
        self.backward = self._second.text([self._with_slopes(step) for step in gradients])
        if len(self._slopes) != len(saved):
            raise Unsuited("the slopes do not take the saved matrices' place")
        for index, slope in zip(saved.values(), self._slopes, strict=True):
            results[index] = slope
        self.forward = first.text(results)

    def _reads(self, number: int) -> set[int]:
        """The parameters that a step depends on. The product is 0."""
        needed = (self._steps[n] for n in used_steps(self._steps, [number]))
        return {step[2] for step in needed if step[0] == "argument"}

    def _is_linear(self, number: int) -> bool:
        """Whether a step is the product times something.

        A choice between the product and 0 is not: it hides a NaN, which a slope of 0 would not.
        """
        operation, dtype, *operands = self._steps[number]
        if operation in ("argument", "constant") or dtype != FLOAT:
            return operation == "argument" and operands == [0]
        varies = [0 in self._reads(operand) for operand in operands]
        forms = {"mul": ([True, False], [False, True]), "div": ([True, False],)}
        forms |= {"add": ([True, True],), "sub": ([True, True],), "where": ([False, True, True],)}
        terms = (operand for operand, flag in zip(operands, varies, strict=True) if flag)
        return varies in forms.get(operation, ()) and all(map(self._is_linear, terms))

    def _with_slopes(self, number: int) -> int:
        reads, (operation, dtype, *operands) = self._reads(number), self._steps[number]
        if reads.isdisjoint(self._saved):
            return _copier(self._second, self._steps, self._given)(number)
        if reads <= {0, *self._saved} and self._is_linear(number):
            if (slope := self._slope(number)) not in self._slopes:
                self._slopes[slope] = self._second.parameter(FLOAT)
            return self._second.add("mul", FLOAT, self._given[0], self._slopes[slope])
        if operation == "where" and self._reads(operands[0]).isdisjoint(self._saved):
            return self._second.add(operation, dtype, *map(self._with_slopes, operands))
        raise Unsuited("it is not the product times a slope")


def _only_for(call: Node, matrix: Node) -> Node | None:
    """The result of a fused product that `matrix` is, if nothing but `call` reads it."""
    node, user = matrix, call
    while [*node.users] == [user] and node.target in _graphs.RESHAPES:
        node, user = node.args[0], node
    is_result = node.target is operator.getitem and node.args[0].target is pointwise_matmul
    alike = is_result and _graphs.same(value(node).shape, value(matrix).shape)
    return node if alike and [*node.users] == [user] else None


def _move(backward: Node) -> None:
    given = _graphs.arguments(backward)
    inputs, operands = given["inputs"], (given["a"], *given["b"])
    found = {at: _only_for(backward, node) for at, node in enumerate(inputs)}
    saved = {at: node for at, node in found.items() if node and inputs[at] not in operands}
    forwards = {node.args[0] for node in saved.values()}
    # In fp16 a slope may overflow or vanish. A wider result would show that it was rounded.
    types = {fake.dtype for fake in (*value(backward), *map(value, saved.values()))}
    if len(forwards) != 1 or len(given["b"]) != 1 or types != {torch.bfloat16}:
        return
    (forward,), places = forwards, {1 + at: node.args[1] for at, node in saved.items()}
    before = _graphs.arguments(forward)
    # After a single product the epilogue has fewer registers to spare, and GELU's slope spills.
    if len(before["b"]) != 2 or len(set(places.values())) < len(places):
        return
    try:
        programs = _Programs(before["program"], given["program"], places)
    except Unsuited:
        return
    others = [node for at, node in enumerate(inputs) if at not in saved]
    forward.args = tuple((before | {"program": programs.forward}).values())
    changes = {"inputs": [*others, *(inputs[at] for at in saved)], "program": programs.backward}
    backward.args = tuple((given | changes).values())


def save_slopes(graph: torch.fx.Graph) -> None:
    """Do so wherever both passes of a gate are fused. It adds no work, so is not timed."""
    for node in graph.find_nodes(op="call_function", target=pointwise_matmul):
        _move(node)
