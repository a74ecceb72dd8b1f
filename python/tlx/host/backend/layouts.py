"""Finds the register layouts that Triton chose, for `dump_layout` and `assert_same_layout`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from triton._C.libtriton import gluon_ir

from tlx.host.version import TRITON

_MARK = "// tlx.dump_layout "  # Left by tlx-opt, with the call's number and its pin's swizzle.


def _flat(vectors: Sequence[Sequence[int]], shape: Sequence[int], swizzle: list[int]) -> list[int]:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    images = {1 << bit: image for bit, image in enumerate(swizzle)}
    bases = (sum(map(operator.mul, vector, strides)) for vector in vectors)
    return [images.get(basis, basis) for basis in bases]


def dumped_tensors(
    module: Any, arch: str, shapes: Sequence[list[int]]
) -> dict[int, tuple[list[int], list[int]]]:
    """The thread bases and register bases, as row-major indices, by the number of the call."""
    builder = gluon_ir.GluonOpBuilder(module.context, *([arch] if TRITON >= (3, 8) else []))
    marked = {}

    def visit(op: Any) -> None:
        text = (
            op.get_str_attr("asm_string") if op.get_name() == "tt.elementwise_inline_asm" else None
        )
        if text and text.startswith(_MARK):
            number, *swizzle = map(int, text.removeprefix(_MARK).split())
            marked[number] = op.get_operand(0), swizzle

    module.walk(visit)
    found = {}
    for number, (tensor, swizzle) in marked.items():
        shape = shapes[number]
        layout = builder.to_linear_layout(
            builder.get_gluon_layout_from_tensor(tensor)._to_ir(builder), shape
        )
        found[number] = (
            _flat(layout.lane_bases + layout.warp_bases, shape, swizzle),
            _flat(layout.reg_bases, shape, swizzle),
        )
    return found
