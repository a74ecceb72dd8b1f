"""Stochastic rounding, and reductions over a warp's lanes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tlx.host.interpreter.arrays import array_of, numpy_type, tensor_of
from tlx.sim import numerics
from tlx.sim.simulator import Simulator, handles

_FP32_MANTISSA, _MAX_RANDOM_BITS = 23, 16


@handles("stoch_round")
def stoch_round(sim: Simulator, source: Any, bits: Any, *, result: Any) -> Any:
    """The low random bits, as a fraction of a step, are added before truncating.

    The probabilities are the hardware's; which bits it reads for FP8 may differ.
    """
    dtype = numpy_type(result)
    limits = ml_dtypes.finfo(dtype)
    span = 1 << min(_FP32_MANTISSA - limits.nmant, _MAX_RANDOM_BITS)
    values = np.clip(array_of(source).astype(np.float64), -float(limits.max), float(limits.max))
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant)
    fraction = array_of(bits).view(np.uint32) % span / span
    rounded = np.copysign(np.floor(np.abs(values) / step + fraction) * step, values)
    return tensor_of(numerics.convert(rounded.astype(np.float32), dtype), result)


@handles("warp_redux")
def warp_redux(sim: Simulator, source: Any, *, result: Any, kind: str) -> Any:
    values, lanes = array_of(source), sim.target.warp_size
    by_warp: Any = values.reshape(len(values) // lanes, lanes, -1)
    combine = np.fmax if kind.endswith("max") else np.fmin
    by_warp = np.abs(by_warp) if "abs" in kind else by_warp
    extremes = combine.reduce(by_warp, axis=1)
    # The hardware puts -0 below +0, and NumPy picks either.
    signs = combine.reduce(np.where(np.isnan(by_warp), by_warp, np.copysign(1, by_warp)), axis=1)
    extremes = np.copysign(extremes, signs)
    return tensor_of(np.repeat(extremes, lanes, axis=0).reshape(values.shape), result)
