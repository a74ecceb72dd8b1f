"""Numbers that write down, as Python, what is computed from them and what is decided by them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_CHOICES = 4096


class Step(NamedTuple):
    """A statement; or a condition, with whether it held."""

    source: str
    holds: bool | None = None


class Steps(list[Step]):
    """The arithmetic of one call, in order, with each expression once."""

    def __init__(self) -> None:
        self._symbols: dict[str, Symbol] = {}
        self.constants: dict[str, Any] = {}  # The objects that the steps name.

    def compute(self, expression: str, value: Any) -> Symbol:
        """A symbol for `expression`, which has `value` in this call."""
        if expression not in self._symbols:
            symbol = self._symbols[expression] = Symbol(self, f"s{len(self._symbols)}", value)
            self.append(Step(f"{symbol.source} = {expression}"))
        return self._symbols[expression]

    def require(self, condition: str, holds: bool) -> bool:
        """Note that what follows relies on this outcome of `condition`, and give it."""
        if Step(condition, holds) not in self:
            self.append(Step(condition, holds))
        return holds


def value_of(number: Any) -> Any:
    """Its value in this call. Nothing that is replayed may depend on that."""
    return number.value if isinstance(number, Symbol) else number


def source_of(number: Any) -> str:
    """The Python for a symbol or a plain number."""
    if isinstance(number, float) and not math.isfinite(number):  # `inf` and `nan` are no literals.
        return f"float('{number}')"
    return number.source if isinstance(number, Symbol) else f"({number!r})"


def is_known(number: Any) -> bool:
    """Whether it is the same in every call that meets the conditions so far."""
    return not isinstance(number, Symbol) or number.is_pinned


def choice(function: _Function) -> _Function:
    """Cache a pure function from plain numbers to a tuple of them, such as a cost model.

    A trace notes only the call and its outcome, not the arithmetic and the comparisons within.
    """
    cached = functools.lru_cache(_MAX_CHOICES)(function)

    def choose(*numbers: Any) -> Any:
        outcome = cached(*map(value_of, numbers))
        if symbols := [number for number in numbers if not is_known(number)]:
            steps, name = symbols[0].steps, f"choice{id(cached)}"
            steps.constants[name] = cached
            call = steps.compute(f"{name}({', '.join(map(source_of, numbers))})", outcome)
            steps.require(f"{call.source} == {_literal(outcome)}", True)
        return outcome

    return cast(_Function, functools.wraps(function)(choose))


def _literal(value: Any) -> str:
    is_tuple = isinstance(value, tuple)
    return f"({''.join(f'{_literal(each)}, ' for each in value)})" if is_tuple else repr(value)


def _arithmetic(function: Callable[..., Any], form: str, neutral: int | None = None) -> Any:
    def apply(symbol: Symbol, *others: Any) -> Any:
        if not all(isinstance(other, (Symbol, int, float)) for other in others):
            return NotImplemented
        if others and type(others[0]) is int and others[0] == neutral and type(symbol.value) is int:
            return symbol
        operands = symbol, *others
        value = function(*map(value_of, operands))
        if all(map(is_known, operands)):
            return value
        return symbol.steps.compute(form.format(*map(source_of, operands)), value)

    return apply


def _both_ways(function: Callable[..., Any], sign: str, neutral: int | None = None) -> Any:
    reflected = _arithmetic(lambda right, left: function(left, right), f"{{1}} {sign} {{0}}")
    return _arithmetic(function, f"{{0}} {sign} {{1}}", neutral), reflected


def _comparison(function: Callable[..., bool], sign: str) -> Any:
    def compare(symbol: Symbol, other: Any) -> Any:
        if not isinstance(other, (Symbol, int, float)):
            return NotImplemented
        holds = function(symbol.value, value_of(other))
        if other is not symbol and not (symbol.is_pinned and is_known(other)):
            symbol.steps.require(f"{symbol.source} {sign} {source_of(other)}", holds)
            if holds and sign == "==" and is_known(other):
                symbol.source, symbol.is_pinned = source_of(symbol.value), True
        return holds

    return compare


class Symbol:
    """A size that changes from call to call, or a number that is computed from such sizes.

    Comparing it gives a plain bool, and leaves a condition in its `steps`. Where Python needs the
    number itself, as an index or a key, it is pinned: the condition is that it has this value.
    """

    def __init__(self, steps: Steps, source: str, value: Any) -> None:
        self.steps, self.source, self.value, self.is_pinned = steps, source, value, False

    __add__, __radd__ = _both_ways(operator.add, "+", neutral=0)
    __sub__, __rsub__ = _both_ways(operator.sub, "-", neutral=0)
    __mul__ = __rmul__ = _arithmetic(operator.mul, "{0} * {1}", neutral=1)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, "//", neutral=1)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, "/")
    __mod__, __rmod__ = _both_ways(operator.mod, "%")
    __pow__, __rpow__ = _both_ways(operator.pow, "**")
    __lshift__, __rlshift__ = _both_ways(operator.lshift, "<<")
    __rshift__, __rrshift__ = _both_ways(operator.rshift, ">>")
    __or__, __ror__ = _both_ways(operator.or_, "|")
    __and__, __rand__ = _both_ways(operator.and_, "&")
    __neg__ = _arithmetic(operator.neg, "-{0}")
    __round__ = _arithmetic(round, "round({0})")
    bit_length = _arithmetic(int.bit_length, "{0}.bit_length()")
    __eq__ = _comparison(operator.eq, "==")
    __lt__ = _comparison(operator.lt, "<")
    __le__ = _comparison(operator.le, "<=")
    __gt__ = _comparison(operator.gt, ">")
    __ge__ = _comparison(operator.ge, ">=")

    def pin(self) -> Any:
        """The plain number."""
        self.__eq__(self.value)
        return self.value

    def __bool__(self) -> bool:
        return not self.__eq__(0)

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.pin())
