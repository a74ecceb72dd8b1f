"""Which line of a kernel is running, read from Python's own stack."""

from __future__ import annotations

import dis
import functools
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any

from tlx.errors import SourceLine

# The files that hold simulated jit functions, Triton's library and TLX's language apart.
KERNEL_FILES: set[str] = set()

Span = tuple[str, int, int]  # A file, and a statement's first and last line.


def _kernel_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not call_kernel.__code__:
        if frame.f_code.co_filename in KERNEL_FILES:
            yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=1024)
def _is_statement(code: CodeType, offset: int) -> bool:
    following = (each for each in dis.get_instructions(code) if each.offset > offset)
    return next(following).opname == "POP_TOP"


def call_kernel(kernel: object, arguments: dict[str, object]) -> None:
    """Call `kernel`. The frames above this one are host code, even in a kernel's file."""
    kernel(**arguments)  # type: ignore[operator]


def failing_line(trace: TracebackType | None) -> SourceLine | None:
    """The innermost line of a kernel in a traceback."""
    found = None
    while trace is not None:
        if (file := trace.tb_frame.f_code.co_filename) in KERNEL_FILES:
            found = SourceLine(file, trace.tb_lineno)
        trace = trace.tb_next
    return found


class Loops(threading.local):
    """Where the calling thread is in its loops."""

    def __init__(self) -> None:
        self.trips = 0  # Of all runtime loops so far.
        self.copies: list[int] = []  # Which copy of each unrolled body around the current line.

    def counted(self, values: Iterable[Any]) -> Iterator[Any]:
        """The values of a runtime loop."""
        for value in values:
            self.trips += 1
            yield value

    def unrolled(self, values: Iterable[Any]) -> Iterator[Any]:
        """The values of a loop whose body the compiler repeats."""
        copies = self.copies
        for number, value in enumerate(values):
            copies.append(number)
            try:
                yield value
            finally:
                copies.pop()


class KernelFrames:
    """The position of the calling thread in the kernel of one launch."""

    kernel_line: SourceLine  # The kernel's `def`.

    def __init__(self) -> None:
        self.runtime_control_flow: set[Span] = set()
        self.loops = Loops()

    def where(self) -> SourceLine:
        """The innermost line outside Triton's library."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if frame.f_code.co_filename in KERNEL_FILES:
                return SourceLine(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return self.kernel_line

    def site(self) -> Hashable:
        """Identifies the current call as it stands in the kernel, once inlined and unrolled."""
        calls = ((id(frame.f_code), frame.f_lasti) for frame in _kernel_frames())
        return *calls, *self.loops.copies

    def discards_result(self) -> bool:
        """Whether the current call is a statement by itself."""
        frame = next(_kernel_frames())
        return _is_statement(frame.f_code, frame.f_lasti)

    def innermost_control_flow(self) -> Hashable:
        """Identifies the innermost runtime loop or branch around the current line."""
        for frame in _kernel_frames():
            spans = [
                (last - first, file, first)
                for file, first, last in self.runtime_control_flow
                if file == frame.f_code.co_filename and first <= frame.f_lineno <= last
            ]
            if spans:
                return min(spans)
        return self.kernel_line

    def in_control_flow(self) -> bool:
        """Whether any of those calls stands in a loop or branch that is not resolved statically."""
        return any(
            file == frame.f_code.co_filename and first <= frame.f_lineno <= last
            for frame in _kernel_frames()
            for file, first, last in self.runtime_control_flow
        )
