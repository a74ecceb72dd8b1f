"""What each op of the tlx dialect does, one topic a file. Importing this registers them all."""

from tlx.sim.ops import (
    amd,
    arithmetic,
    barriers,
    buffers,
    cluster,
    copies,
    dots,
    launch_control,
    stores,
    tensor_cores,
    tensor_memory,
    tma,
    utilities,
)

__all__ = [
    "amd",
    "arithmetic",
    "barriers",
    "buffers",
    "cluster",
    "copies",
    "dots",
    "launch_control",
    "stores",
    "tensor_cores",
    "tensor_memory",
    "tma",
    "utilities",
]
