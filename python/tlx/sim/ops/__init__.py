"""What each op of the tlx dialect does, one topic a file. Importing this registers them all."""

from tlx.sim.ops import barriers, buffers, cluster, copies, dots, stores, tma, utilities

__all__ = ["barriers", "buffers", "cluster", "copies", "dots", "stores", "tma", "utilities"]
