"""Measure several callables against one another on the current CUDA device."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

Calls = Mapping[str, Callable[[], Any]]

_FLUSH_BYTES = 256 << 20  # Several times any L2.
_MOST_CALLS = 100  # A turn's launches must fit in the driver's queue, or the host waits for it.
_HOST_MARGIN = 1.5  # How much longer than the host's share the device's share of a call is made.


def _turns(calls: Calls, rounds: int) -> Iterator[str]:
    """Each name once a round. The order rotates, as a power-bound card favours the first."""
    names = list(calls)
    for first in range(rounds):
        for offset in range(len(names)):
            yield names[(first + offset) % len(names)]


def _time_calls(
    call: Callable[[], Any], count: int, scratch: torch.Tensor, flushes: int
) -> tuple[list[float], float]:
    """The device's seconds for each of `count` calls, and the host's for one, flush included."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    began = time.perf_counter()
    for start, end in events:
        for _ in range(flushes):
            scratch.zero_()
        start.record()
        call()
        end.record()
    host = (time.perf_counter() - began) / count
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events], host


def device_times(calls: Calls, rounds: int = 3, seconds: float = 0.02) -> dict[str, float]:
    """The median seconds that each call takes on the device, starting from a flushed L2.

    In each of `rounds`, every callable has a turn of about `seconds`. The flush is repeated until
    it outlasts the host's work on a call, so that the device never waits for a launch.
    """
    scratch = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    flush = min(_time_calls(scratch.zero_, 2, scratch, 1)[0])
    estimates, flushes = {}, 1
    for name, call in calls.items():
        call()
        device, host = _time_calls(call, 2, scratch, 1)
        estimates[name] = min(device)
        if host * _HOST_MARGIN > estimates[name] / 2:  # Else the call itself hides the next launch.
            flushes = max(flushes, math.ceil(host * _HOST_MARGIN / flush))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for name in _turns(calls, rounds):
        count = max(2, min(_MOST_CALLS, round(seconds / (estimates[name] + flush * flushes))))
        # The first call of a turn finds the queue empty, so its time includes the host's.
        samples[name] += _time_calls(calls[name], count + 1, scratch, flushes)[0][1:]
    return {name: statistics.median(times) for name, times in samples.items()}


def host_times(calls: Calls, rounds: int = 3) -> dict[str, float]:
    """The median seconds that each call keeps the host busy, not waiting for the device."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for name in _turns(calls, rounds):
        torch.cuda.synchronize()
        for _ in range(_MOST_CALLS):
            began = time.perf_counter()
            calls[name]()
            samples[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in samples.items()}


def extra_memory(calls: Calls) -> dict[str, float]:
    """The bytes that each call allocates at its peak, beyond the tensors that it returns."""
    extra = {}
    for name, call in calls.items():
        torch.cuda.reset_peak_memory_stats()
        kept = call()
        extra[name] = float(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
        del kept
    return extra
