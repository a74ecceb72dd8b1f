"""With one dot left in flight, it is the item before this one that nothing reads any more."""

import tlx
import triton
import triton.language as tl


@triton.jit
def multiply(operands: tlx.Pipe, items: tl.tensor, acc: tl.tensor) -> tl.tensor:
    for item in range(items):
        a, b = operands.wait(item)
        acc = tlx.async_dot(a, b, acc)
        acc = tlx.async_dot_wait(1, acc)
        operands.release(item - 1, pred=item > 0)
    return tlx.async_dot_wait(0, acc)
