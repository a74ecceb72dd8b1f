"""A pointwise function as data, and the jit function that is generated from it.

A program travels in a graph as JSON, so a graph that comes from a cache needs nothing else. Its
quotes are single, since Inductor's `cpp_wrapper` pastes a string into C++ without escaping it. The
generated source holds only this file's templates, numbers, and names that it makes up.
"""

from __future__ import annotations

import functools
import hashlib
import json
import linecache
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

from tlx.pytorch._pointwise import functions

FLOAT, BOOL = "float32", "int1"
TYPES = (FLOAT, BOOL, "int8", "uint8", "int16", "int32", "int64")  # By their names in `tl`.

_IN_TL = "exp exp2 log log2 sin cos floor ceil rsqrt"
_IN_LIBDEVICE = "expm1 log1p log10 erfc tan asin acos atan sinh cosh asinh acosh atanh trunc"
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INFIX |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_INFIX |= {"bitwise_left_shift": "<<", "bitwise_right_shift": ">>"}
# By ATen's names, where it has the operation.
TEMPLATES = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()},
    **{name: f"tl.{name}({{0}})" for name in _IN_TL.split()},
    **{name: f"libdevice.{name}({{0}})" for name in _IN_LIBDEVICE.split()},
    **{name: f"libdevice.{name}({{0}}, {{1}})" for name in ("pow", "atan2", "copysign", "hypot")},
    **{name: f"functions.{name}({{0}})" for name in ("sigmoid", "tanh", "tanh_of_score", "erf")},
    **{name: f"functions.{name}({{0}}, {{1}})" for name in ("remainder", "fmod")},
    **{name: f"functions.{name}({{0}}, {{1}})" for name in ("floor_divide", "trunc_divide")},
    **{name: f"tl.{name}({{0}}, {{1}}, tl.PropagateNan.ALL)" for name in ("maximum", "minimum")},
    "abs": "tl.abs({0})",
    "bitwise_not": "~{0}",
    "cast": "{0}",
    "isinf": 'tl.abs({0}) == float("inf")',
    "isnan": "{0} != {0}",
    "load": "tl.load({0} + {1})",
    "round": "libdevice.rint({0})",
    "round_to_e4m3": "{0}.to(tl.float8e4nv)",
    "round_to_e5m2": "{0}.to(tl.float8e5)",
    "shaped_like": "tl.broadcast({0}, {1})[0]",
    "sqrt": "tl.sqrt_rn({0})",
    "where": "tl.where({0}, {1}, {2})",
}


class Program:
    """Steps of (operation, type, operands...). An operand is an earlier step's number.

    The "argument" step has the number of a parameter instead, and "constant" a value.
    """

    def __init__(self) -> None:
        self._steps: list[tuple[Any, ...]] = []
        self._numbers: dict[str, int] = {}
        self._parameters = 0

    def add(self, operation: str, dtype: str | None, *operands: Any) -> int:
        """The number of a step, which is new unless there is an equal one."""
        step = operation, dtype, *operands
        if (number := self._numbers.setdefault(repr(step), len(self._steps))) == len(self._steps):
            self._steps.append(step)
        return number

    def parameter(self, dtype: str | None) -> int:
        """The function's next parameter. A pointer has no `dtype`."""
        self._parameters += 1
        return self.add("argument", dtype, self._parameters - 1)

    def step(self, number: int) -> tuple[Any, ...]:
        return self._steps[number]

    def text(self, results: Sequence[int]) -> str:
        """The function that returns `results`, for `jit_function`."""
        text = json.dumps([self._parameters, self._steps, list(results)], separators=(",", ":"))
        return text.replace('"', "'")


def parse(text: str) -> tuple[int, list[Any], list[int]]:
    """The count of parameters, the steps and the results that a `Program.text` holds."""
    parameters, steps, results = json.loads(text.replace("'", '"'))
    return parameters, steps, results


def _expression(operation: str, dtype: str | None, *operands: Any) -> str:
    if operation == "argument" and dtype is None:
        return f"x{operands[0]:d}"
    if dtype not in TYPES:
        raise ValueError(f"a pointwise program has the type {dtype!r}; use one of {TYPES}")
    if operation == "argument":
        return f"tl.cast(x{operands[0]:d}, tl.{dtype})"
    if operation == "constant":
        literal = f'float("{float(operands[0])}")' if dtype == FLOAT else int(operands[0])
        return f"tl.full([], {literal}, tl.{dtype})"
    if operation not in TEMPLATES:
        raise ValueError(f"a pointwise program has the unknown operation {operation!r}")
    return f"({TEMPLATES[operation].format(*(f'v{n:d}' for n in operands))}).to(tl.{dtype})"


def used_steps(steps: Sequence[Any], results: Sequence[int]) -> list[int]:
    """The numbers of the steps that `results` need, in order."""
    used = set(results)
    for number, (operation, _, *operands) in reversed([*enumerate(steps)]):
        if number in used and operation not in ("argument", "constant"):
            used.update(operands)
    return [number for number in range(len(steps)) if number in used]


@functools.cache
def jit_function(text: str) -> Any:
    """The `@triton.jit` function that a `Program.text` describes."""
    parameters, steps, results = parse(text)
    name = f"pointwise_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    used = used_steps(steps, results)  # Attention spares registers if a hook names no score.
    lines = [
        f"def {name}({', '.join(f'x{n}' for n in range(parameters))}):\n",
        *(f"    v{n} = {_expression(*steps[n])}\n" for n in used),
        f"    return {', '.join(f'v{n:d}' for n in results)}\n",
    ]
    file, source = f"<{name}>", "".join(lines)
    linecache.cache[file] = len(source), None, lines, file  # Triton reads the source from there.
    scope = {"__name__": __name__, "tl": tl, "libdevice": libdevice, "functions": functions}
    exec(compile(source, file, "exec", dont_inherit=True), scope)
    return triton.jit(scope[name])
