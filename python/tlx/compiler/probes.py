"""Whether kernels are compiled with the profiler's probes, and with how much room for events.

The setting is an environment variable, so that it reaches processes that compile for this one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

LOG_SYMBOL = b"tlx_profile"

_VARIABLE = "_TLX_PROBES"


def setting() -> str:
    """The options of `tlx-insert-probes`; "" when kernels are compiled as usual."""
    text = os.environ.get(_VARIABLE, "")
    if not re.fullmatch(r"(ctas=\d+ events=\d+)?", text):
        raise ValueError(f"{_VARIABLE} is {text!r}; unset it, as only `tlx profile` may set it")
    return text


@contextmanager
def inserted(ctas: int, events: int) -> Iterator[None]:
    """Compile with probes, and with room for `events` of each task in the first `ctas` CTAs."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = f"ctas={ctas} events={events}"
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)
        if before is not None:
            os.environ[_VARIABLE] = before
