"""A candidate's file: importing it, and the names that it must define."""

from __future__ import annotations

import copy
import inspect
import math
import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tlx.check import places
from tlx.check.results import Failure
from tlx.errors import SourceLine

_MODULE = "_tlx_candidate"
_FUNCTIONS = {
    "inputs": ("file.reference", "inputs(device), which gives a tuple of arguments"),
    "reference": ("file.reference", "reference(*arguments), which gives the right result"),
    "candidate": ("file.candidate", "candidate(*arguments), which launches the kernels"),
}


@dataclass(frozen=True)
class Call:
    """What a function returned, and its arguments afterwards."""

    output: Any
    arguments: tuple[Any, ...]


def call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Call:
    """Call `function` on a copy of `arguments` that keeps their strides and aliasing."""
    own = copy.deepcopy(arguments)
    return Call(function(*own), own)


def described(error: BaseException) -> str:
    """`error` as the last line of a traceback shows it."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


@contextmanager
def blaming_reference(what: str) -> Iterator[None]:
    """Report an exception as the fault of the problem, not of the candidate."""
    try:
        yield
    except (Failure, MemoryError):
        raise
    except Exception as error:
        message = f"{what} failed: {described(error)}"
        raise Failure("file.reference", message, places.in_traceback(error)) from error


def _import(path: str) -> dict[str, Any]:
    """Run the file as Python would, but with no bytecode: a generator may rewrite it at once."""
    try:
        path.encode()  # Triton writes it into the IR.
        text = Path(path).read_bytes()
    except UnicodeEncodeError as error:
        message = "the path is not text in this locale; rename the file, or set PYTHONUTF8=1"
        raise Failure("file.unreadable", message) from error
    except OSError as error:
        raise Failure("file.unreadable", f"cannot read {path}: {error.strerror}") from error
    try:
        code = compile(text, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        where = SourceLine(path, getattr(error, "lineno", None) or 1)
        raise Failure("file.syntax", getattr(error, "msg", str(error)), where) from error
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = path
    sys.argv, sys.dont_write_bytecode = [path], True
    sys.path.insert(0, os.path.dirname(path))
    exec(code, vars(module))
    return vars(module)


def _seed() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


class Source:
    """An imported file."""

    def __init__(self, file: str) -> None:
        _seed()
        names = _import(os.path.abspath(file))
        for name, (code, usage) in reversed(_FUNCTIONS.items()):
            if not callable(names.get(name)):
                raise Failure(code, f"the file has no function {name}; define {usage}")
        self._inputs, self.reference, self.candidate = (names[name] for name in _FUNCTIONS)
        self.rtol, self.atol = (self._tolerance(name, names.get(name)) for name in ("RTOL", "ATOL"))
        body = getattr(inspect.unwrap(self.candidate), "__code__", None)
        self.where = SourceLine(body.co_filename, body.co_firstlineno) if body else None

    @staticmethod
    def _tolerance(name: str, value: Any) -> float | None:
        if value is None or (isinstance(value, (int, float)) and 0 <= value < math.inf):
            return value
        raise Failure("file.reference", f"{name} is {value!r}; it must be a number from 0")

    def cases(self, device: str) -> list[tuple[Any, ...]]:
        """The arguments of each case: the same ones on every call."""
        _seed()
        with blaming_reference("inputs(device)"):
            given = self._inputs(device)
            cases = list(given) if isinstance(given, Iterator) else [given]
        if not cases or any(case is None for case in cases):
            message = "inputs(device) gave nothing; return a tuple of arguments, or yield several"
            raise Failure("file.reference", message)
        return [tuple(case) if isinstance(case, (tuple, list)) else (case,) for case in cases]
