"""How CTAs of one producer and some consumers, of four warps each, share the registers."""

from __future__ import annotations

import triton.language as tl

from tlx.compiler import probes
from tlx.host import version

DOTS_COPY_REGISTERS = tl.constexpr(version.DOTS_COPY_REGISTERS)  # An operand then takes two sets.
_PER_LANE = 512  # 65,536 registers over the 128 threads of four warps.
_MAX_REGISTERS, _PRODUCER, _GRANULE = 255, 24, 8


def split(consumers: int, residents: int) -> dict[str, int | None]:
    """Launch options under which `residents` CTAs fit a multiprocessor.

    The kernel passes `REGISTERS` as its consumers' `num_regs`.
    """
    groups = consumers + 1
    mean = _PER_LANE // (residents * groups) // _GRANULE * _GRANULE
    if mean > _MAX_REGISTERS:  # Every thread can have all that it can address.
        return {"REGISTERS": None}
    each = (mean * groups - _PRODUCER) // consumers // _GRANULE * _GRANULE
    return {"REGISTERS": each, "maxnreg": mean}


def probes_take_registers() -> bool:
    """Whether kernels are compiled with the probes of `tlx profile`."""
    return bool(probes.setting())
