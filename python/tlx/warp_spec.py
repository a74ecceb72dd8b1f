"""Helpers for hand-written rings of buffers. `tlx.pipe` derives the same by itself."""

from __future__ import annotations

import triton
import triton.language as tl

__all__ = ["get_bufidx_phase"]


@triton.jit
def get_bufidx_phase(accum_cnt: tl.tensor, NUM_BUFFERS: tl.constexpr) -> tl.tuple:
    """The slot of item `accum_cnt` in a ring of `NUM_BUFFERS`, and the parity of its lap."""
    return accum_cnt % NUM_BUFFERS, (accum_cnt // NUM_BUFFERS) & 1
