"""Which of the user's lines a traceback, or a dump of a dying process's stacks, points at."""

from __future__ import annotations

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable

import numpy
import torch
import triton

import tlx
from tlx.errors import SourceLine

# These may be checkouts, outside any directory of installed packages.
_PACKAGES = [package.__path__[0] for package in (numpy, tlx, torch, triton)]
_LIBRARIES = tuple(path + os.sep for path in (*_PACKAGES, sysconfig.get_path("stdlib")))
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_GPU_QUERY = re.compile(r"/torch/cuda/|/triton/runtime/driver\.py")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_WAITING = "_await_baton"  # Where the simulator's threads stand while another runs.


def is_users(file: str) -> bool:
    """Whether `file` belongs neither to Python nor to an installed package."""
    return os.path.isabs(file) and not (file.startswith(_LIBRARIES) or _INSTALLED.search(file))


def _innermost(frames: Iterable[tuple[str, int]]) -> SourceLine | None:
    return next((SourceLine(file, line) for file, line in frames if is_users(file)), None)


def in_traceback(error: BaseException) -> SourceLine | None:
    """The user's innermost line on the way to where `error` was raised."""
    frames = traceback.walk_tb(error.__traceback__)
    return _innermost(reversed([(frame.f_code.co_filename, line) for frame, line in frames]))


def is_from_gpu_query(error: BaseException) -> bool:
    """Whether `error` comes out of `torch.cuda` or out of Triton's search for a driver."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(_GPU_QUERY.search(frame.f_code.co_filename) for frame, _ in frames)


def in_dump(dump: bytes) -> SourceLine | None:
    """The user's innermost line of the thread that was running, in `faulthandler`'s output."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1][1:], 16)), dump.decode(errors="replace"))
    threads = sorted(text.split("\n\n"), key=lambda stack: "Current thread" not in stack)
    stacks = map(_FRAME.findall, threads)
    running = [frames for frames in stacks if all(name != _WAITING for *_, name in frames)]
    return _innermost((file, int(line)) for frames in running for file, line, _ in frames)
