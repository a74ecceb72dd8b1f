"""Recognizes an activation by its values, however the model or PyTorch spelled it out."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tlx.pytorch import _graphs
from tlx.pytorch._graphs import RESHAPES, aten, prims, value

# By their names in `tlx.ops.matmul`: the ATen op, and its keywords.
ACTIVATIONS = {
    "relu": (aten.relu.default, {}),
    "gelu": (aten.gelu.default, {}),
    "gelu_tanh": (aten.gelu.default, {"approximate": "tanh"}),
    "silu": (aten.silu.default, {}),
}
_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_TOLERANCE = 2e-6  # For constants written with few digits. The two GELUs differ by up to 5e-4.


def _changes_no_value(node: Node) -> bool:
    """Inductor too drops the roundings between the operations that it fuses."""
    if node.target is prims.convert_element_type.default:
        return value(node.args[0]).dtype in _FLOATS and node.args[1] in _FLOATS
    return node.target in (*RESHAPES, aten.alias.default, aten.detach.default)


def _is_pointwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


@functools.cache
def _every_value(dtype: torch.dtype) -> torch.Tensor:
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16, device="cpu").view(dtype).double()
    return values[values.isfinite()]


def _functions_of(product: Node) -> dict[Node, torch.Tensor]:
    """The nodes whose every element depends on one of `product`'s alone, each as a table."""
    tables = {product: _every_value(value(product).dtype)}
    pending = list(product.users)
    while pending:
        node = pending.pop()
        if node in tables or not torch.is_tensor(value(node)):
            continue
        if _changes_no_value(node):
            tables[node] = tables[node.args[0]]
        elif _is_pointwise(node) and all(
            used in tables and _graphs.same(value(used).shape, value(node).shape)
            for used in node.all_input_nodes
        ):
            args, kwargs = map_arg((node.args, node.kwargs), tables.__getitem__)
            try:
                tables[node] = node.target(*args, **kwargs)
            except RuntimeError:  # Not on a CPU, or not in fp64 or FP8: so no activation of ours.
                continue
        else:
            continue
        pending += node.users
    return tables


def _name_of(table: torch.Tensor, points: torch.Tensor) -> str | None:
    for name, (function, keywords) in ACTIVATIONS.items():
        expected = function(points, **keywords)
        if table.dtype == expected.dtype and table.allclose(expected, _TOLERANCE, _TOLERANCE):
            return name
    return None


def _is_stored_anyway(node: Node) -> bool:
    """Whether Inductor would write `node` to memory for a user, and not fuse the two."""
    for user in node.users:
        target: Any = user.target
        if user.op == "output" or target in _PRODUCTS or getattr(target, "namespace", "") == "tlx":
            return True
        if getattr(target, "is_view", False) and _is_stored_anyway(user):
            return True
    return False


def after(product: Node) -> tuple[str, Node] | None:
    """The activation that follows `product` and would be a kernel of its own, and its node."""
    with _graphs.real_tensors():
        tables = _functions_of(product)
        for node in sorted(tables):
            stored = value(node).dtype == value(product).dtype and _is_stored_anyway(node)
            if stored and (name := _name_of(tables[node], tables[product])):
                return name, node
    return None
