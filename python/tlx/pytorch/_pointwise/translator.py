"""Translates pointwise ATen nodes into a `Program`.

Floats are computed in fp32 and not rounded to 16 bits on the way, as in Inductor's own kernels.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._graphs import Unsuited, value
from tlx.pytorch._pointwise.program import BOOL, FLOAT, TEMPLATES, Program

_ROUNDINGS = {torch.float8_e4m3fn: "round_to_e4m3", torch.float8_e5m2: "round_to_e5m2"}
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
_TYPES = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16, *_ROUNDINGS), FLOAT),
    **{dtype: str(dtype).removeprefix("torch.") for dtype in _INTEGERS},
    torch.bool: BOOL,
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_COPIES = ("alias", "detach", "clone", "lift_fresh_copy", "view", "_unsafe_view", "reshape")
_FILLS = {"full": 1, "full_like": 1, "scalar_tensor": 0}  # Which argument is the value.
_SYNONYMS = {
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "true_divide": "div",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    **{f"logical_{name}": f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
}
_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or"}
_ON_BOOLS |= {"mul": "bitwise_and", "minimum": "bitwise_and"}
_ON_SIZES = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_ON_SIZES |= {operator.floordiv: "floor_divide", operator.mod: "remainder"}
_DIVISIONS = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
_MAX_MULTIPLIED_POWER = 8
_EXACT_IN_FLOAT = 2**24


class Captured(NamedTuple):
    """A contiguous tensor that a function indexes, or the part of it that some indices leave."""

    pointer: int  # Steps of the program, as are the next two.
    sizes: tuple[int, ...]
    offset: int  # In parts of these sizes.
    dtype: str
    shape: tuple[Any, ...]  # The sizes again, as the graph knows them.


def type_of(fake: Any) -> str:
    """The type in which a tensor's elements, or a size, are computed."""
    if isinstance(fake, (int, torch.SymInt)):
        return "int64"
    if not torch.is_tensor(fake) or fake.dtype not in _TYPES:
        raise Unsuited(f"it computes with a {getattr(fake, 'dtype', type(fake).__name__)}")
    return _TYPES[fake.dtype]


def name_of(node: Node) -> str:
    """The operation's name in ATen, without its overload."""
    known = getattr(node.target, "namespace", None) in ("aten", "prims")
    return node.target._opname if known else ""


def is_copy(node: Node) -> bool:
    """Whether `node` has its operand's elements, in their order."""
    return name_of(node) in _COPIES and node.target._overloadname != "dtype"


class Translator:
    """Adds to `program` the steps that a node needs. `bind` says where the steps begin."""

    def __init__(self, of_scores: bool = False, program: Program | None = None) -> None:
        self.program = program or Program()
        self._synonyms = _SYNONYMS | ({"tanh": "tanh_of_score"} if of_scores else {})
        self.bounds: dict[int, Any] = {}  # Steps that are known to lie from 0 up to a size.
        self._known: dict[Node, int | Captured] = {}

    def bind(self, node: Node, meaning: int | Captured) -> None:
        self._known[node] = meaning

    def constant(self, number: Any, dtype: str) -> int:
        if not isinstance(number, (int, float)):
            raise Unsuited(f"it computes with a {type(number).__name__}")
        if dtype not in (FLOAT, BOOL):
            limits = torch.iinfo(getattr(torch, dtype))
            if not limits.min <= number <= limits.max:
                raise Unsuited(f"its constant {number} does not fit in {dtype}")
        convert = float if dtype == FLOAT else bool if dtype == BOOL else int
        return self.program.add("constant", dtype, convert(number))

    def cast(self, step: int, dtype: str) -> int:
        operation, found, *operands = self.program.step(step)
        if found == dtype:
            return step
        if operation == "constant":
            return self.constant(operands[0], dtype)
        if dtype == BOOL:
            return self.program.add("ne", BOOL, step, self.constant(0, found))
        if dtype == FLOAT and self._is_distance(step):  # Converts indices, not every score's.
            return self.program.add(operation, FLOAT, *(self.cast(n, FLOAT) for n in operands))
        return self.program.add("cast", dtype, step)

    def _is_distance(self, step: int) -> bool:
        """Whether `step` is the difference of two indices, or its size, and exact in fp32."""
        operation, _, *operands = self.program.step(step)
        if operation == "abs":
            return self._is_distance(operands[0])
        bounds = [self.bounds.get(operand, math.inf) for operand in operands]
        return operation == "sub" and all(_graphs.is_known(n <= _EXACT_IN_FLOAT) for n in bounds)

    def step(self, operand: Any, dtype: str | None = None) -> int:
        """The step that gives a node or a number, as `dtype` if there is one."""
        if not isinstance(operand, Node):
            return self.constant(operand, dtype or type_of(operand))
        found = self._meaning(operand)
        if isinstance(found, Captured):
            if found.sizes:
                raise Unsuited("it computes with a whole captured tensor, not with an element")
            found = self.program.add("load", found.dtype, found.pointer, found.offset)
        return self.cast(found, dtype) if dtype else found

    def _meaning(self, node: Node) -> int | Captured:
        if node not in self._known:
            self._known[node] = self._translate(node)
        return self._known[node]

    def _translate(self, node: Node) -> int | Captured:
        if node.op == "get_attr":
            return self._attribute(node)
        name, dtype = name_of(node), type_of(value(node))
        if node.target in _ON_SIZES:
            return self._apply(_ON_SIZES[node.target], dtype, node.args)
        if is_copy(node):
            return self._meaning(node.args[0]) if name in _COPIES[:4] else self.step(node.args[0])
        if name in _FILLS:
            return self.step(node.args[_FILLS[name]], dtype)
        if name in ("index", "select", "sym_size"):
            return self._look_into(name, *node.args)
        if name in ("convert_element_type", "_to_copy"):
            step, rounding = self.step(node.args[0], dtype), _ROUNDINGS.get(value(node).dtype)
            return self.program.add(rounding, FLOAT, step) if rounding else step
        if name != "floor_divide" and not (name and torch.Tag.pointwise in node.target.tags):
            raise Unsuited(f"it calls {node.target}, which is not pointwise")
        if name.startswith("logical_"):
            dtype = BOOL
        operands = [v for k, v in _graphs.arguments(node).items() if k != "out"]
        return self._pointwise(self._synonyms.get(name, name), dtype, operands)

    def _attribute(self, node: Node) -> int:
        tensor = operator.attrgetter(node.target)(node.graph.owning_module)
        if not torch.is_tensor(tensor) or tensor.dim():
            raise Unsuited("it makes a tensor of its own")
        with _graphs.real_tensors():
            return self.constant(tensor.item(), type_of(tensor))

    def _look_into(self, name: str, tensor: Node, *args: Any) -> int | Captured:
        part = self._meaning(tensor)
        if not isinstance(part, Captured):
            raise Unsuited("it indexes a tensor that it computes")
        if name == "sym_size":
            return self.cast(part.sizes[args[0]], "int64")
        indices = args[0] if name == "index" else [*[None] * abs(args[0]), args[1]]
        if any(index is None for index in indices):
            raise Unsuited("it indexes a captured tensor with a slice")
        offset, dtype = part.offset, self.program.step(part.offset)[1]
        for index, size, known in zip(indices, part.sizes, part.shape, strict=False):
            bound, at = self.bounds.get(self.step(index)), self.step(index, dtype)
            if bound is None or not _graphs.is_known(bound <= known):
                at = self._inside(at, size, dtype)
            offset = self.program.add(
                "add", dtype, self.program.add("mul", dtype, offset, size), at
            )
        rest = slice(len(indices), None)
        return part._replace(sizes=part.sizes[rest], offset=offset, shape=part.shape[rest])

    def _inside(self, at: int, size: int, dtype: str) -> int:
        """An index, wrapped and then clamped: at hidden positions it may be anything."""
        add, zero = self.program.add, self.constant(0, dtype)
        at = add("where", dtype, add("lt", BOOL, at, zero), add("add", dtype, at, size), at)
        last = add("sub", dtype, size, self.constant(1, dtype))
        return add("maximum", dtype, add("minimum", dtype, at, last), zero)

    def _apply(self, name: str, dtype: str, operands: Sequence[Any]) -> int:
        """An operation whose operands have its result's type."""
        return self.program.add(name, dtype, *(self.step(each, dtype) for each in operands))

    def _pointwise(self, name: str, dtype: str, operands: list[Any]) -> int:
        if dtype == BOOL and name in _ON_BOOLS:
            return self._apply(_ON_BOOLS[name], dtype, operands[:2])
        if name in _COMPARISONS:
            fakes = (value(x) if isinstance(x, Node) else x for x in operands)
            common = torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in fakes))
            return self._compare(name, common, *operands)
        if name in ("isnan", "isinf"):
            return self.program.add(name, BOOL, self.step(operands[0], FLOAT))
        if name in ("floor", "ceil", "trunc", "round") and dtype != FLOAT:
            return self.step(operands[0])
        special: Callable[..., int] | None = getattr(self, f"_of_{name}", None)
        if special:
            return special(dtype, *operands)
        if name not in TEMPLATES or f"{{{len(operands) - 1}}}" not in TEMPLATES[name]:
            raise Unsuited(f"it calls aten.{name}, which has no translation")
        return self._apply(name, dtype, operands)

    def _compare(self, name: str, common: torch.dtype, left: Any, right: Any) -> int:
        dtype = "int32" if common == torch.bool else type_of(torch.empty(0, dtype=common))
        return self.program.add(name, BOOL, self.step(left, dtype), self.step(right, dtype))

    def _scaled(self, dtype: str, x: Any, alpha: Any) -> int:
        return self.step(x, dtype) if alpha == 1 else self._apply("mul", dtype, (x, alpha))

    def _of_add(self, dtype: str, x: Any, y: Any, alpha: Any = 1) -> int:
        return self.program.add("add", dtype, self.step(x, dtype), self._scaled(dtype, y, alpha))

    def _of_sub(self, dtype: str, x: Any, y: Any, alpha: Any = 1) -> int:
        return self.program.add("sub", dtype, self.step(x, dtype), self._scaled(dtype, y, alpha))

    def _of_neg(self, dtype: str, x: Any) -> int:
        return self._scaled(dtype, x, -1) if dtype == FLOAT else self._of_sub(dtype, 0, x)

    def _of_fma(self, dtype: str, x: Any, y: Any, z: Any) -> int:
        return self._of_add(dtype, z, x, y)

    def _of_div(self, dtype: str, x: Any, y: Any, rounding_mode: str | None = None) -> int:
        if rounding_mode is None and isinstance(y, (int, float)) and y:
            return self._scaled(dtype, x, 1 / y)  # As PyTorch's own kernel does.
        if rounding_mode is None and (gate := self._as_sigmoid(self.step(y, dtype))) is not None:
            return self.program.add("mul", dtype, self.step(x, dtype), gate)
        return self._apply(_DIVISIONS[rounding_mode], dtype, (x, y))

    def _as_sigmoid(self, divisor: int) -> int | None:
        """The inverse of `divisor`, if that is `exp(x) + 1`, by which PyTorch's SiLU divides."""
        name, _, *terms = self.program.step(divisor)
        if name != "add" or self.program.step(terms[1]) != ("constant", FLOAT, 1.0):
            return None
        name, _, *exponent = self.program.step(terms[0])
        if name != "exp":
            return None
        negated = self.program.add("mul", FLOAT, *exponent, self.constant(-1, FLOAT))
        return self.program.add("sigmoid", FLOAT, negated)

    def _of_reciprocal(self, dtype: str, x: Any) -> int:
        return self._of_div(dtype, 1, x)

    def _of_relu(self, dtype: str, x: Any) -> int:
        return self._apply("maximum", dtype, (x, 0))

    def _of_clamp(self, dtype: str, x: Any, low: Any, high: Any) -> int:
        step = self.step(x, dtype) if low is None else self._apply("maximum", dtype, (x, low))
        if high is None:
            return step
        return self.program.add("minimum", dtype, step, self.step(high, dtype))

    def _of_where(self, dtype: str, condition: Any, x: Any, y: Any) -> int:
        choices = self.step(x, dtype), self.step(y, dtype)
        return self.program.add("where", dtype, self.step(condition, BOOL), *choices)

    def _of_sign(self, dtype: str, x: Any) -> int:
        step, zero = self.step(x, dtype), self.constant(0, dtype)
        sides = (self.program.add(name, BOOL, step, zero) for name in ("gt", "lt"))
        return self.program.add("sub", dtype, *(self.cast(side, dtype) for side in sides))

    def _of_pow(self, dtype: str, x: Any, exponent: Any) -> int:
        if isinstance(exponent, (int, float)) and exponent in range(_MAX_MULTIPLIED_POWER + 1):
            power = self.step(x if exponent else 1, dtype)
            for _ in range(int(exponent) - 1):
                power = self.program.add("mul", dtype, power, self.step(x, dtype))
            return power
        if dtype != FLOAT:
            raise Unsuited("it takes a power of integers")
        return self._apply("pow", dtype, (x, exponent))


def translates(node: Node) -> bool:
    """Whether `node` is a pointwise operation that can be translated, given its operands."""
    if node.op != "call_function" or not torch.is_tensor(value(node)):
        return False
    trial = Translator()
    try:
        for operand in node.all_input_nodes:
            trial.bind(operand, trial.program.parameter(type_of(value(operand))))
        trial.step(node)
    except Unsuited:
        return False
    return True
