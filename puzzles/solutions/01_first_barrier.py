"""Write, then arrive; wait, then read."""

import tlx
import triton
import triton.language as tl


@triton.jit
def send(values: tl.tensor, mailbox: tlx.buffered_tensor, ready: tlx.mbarrier) -> None:
    tlx.local_store(mailbox, values)
    tlx.barrier_arrive(ready)


@triton.jit
def receive(mailbox: tlx.buffered_tensor, ready: tlx.mbarrier) -> tl.tensor:
    tlx.barrier_wait(ready, 0)
    return tlx.local_load(mailbox)
