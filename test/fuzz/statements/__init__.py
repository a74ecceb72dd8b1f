"""The kinds of statement. Each is one function with `@statement`."""

from fuzz.statements import (
    amd,
    buffers,
    clusters,
    control,
    dots,
    global_memory,
    grid,
    paging,
    pieces,
    regions,
    tensor_memory,
    tensors,
)

__all__ = [
    "amd",
    "buffers",
    "clusters",
    "control",
    "dots",
    "global_memory",
    "grid",
    "paging",
    "pieces",
    "regions",
    "tensor_memory",
    "tensors",
]
