"""Plug-ins that add `tlx.ops.matmul` and `tlx.ops.attention` to TritonBench, each as `tlx_ops`.

In a checkout of TritonBench, with this directory on PYTHONPATH:

    python run.py --op gemm --plugin tritonbench_backends.gemm --only aten_matmul,tlx_ops
    python run.py --op flash_attention --plugin tritonbench_backends.attention --only sdpa,tlx_ops

Each imports its operator before `tlx`. An operator that finds TLX at its own import takes it for
Meta's, and tries to import kernels that only Meta's has.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tritonbench.utils.triton_op import register_benchmark


def gemm() -> None:
    """Add the back end to the operator `gemm`."""
    from tritonbench.operators.gemm.operator import Operator

    # isort: split
    from tlx.ops import matmul

    @register_benchmark(operator_name="gemm", cls=Operator)
    def tlx_ops(self: Any, a: Any, b: Any, bias: Any) -> Callable[[], Any]:
        return lambda: matmul(a, b, bias)


def attention() -> None:
    """Add the back end to the operator `flash_attention`."""
    from tritonbench.operators.flash_attention import operator

    # isort: split
    from tlx.ops import attention

    @register_benchmark(operator_name="flash_attention", cls=operator.Operator)
    @operator.multi_input_wrapper
    def tlx_ops(self: Any, *tensors: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
        return operator.preproc_noop, partial(attention, is_causal=self.causal, scale=self.sm_scale)
