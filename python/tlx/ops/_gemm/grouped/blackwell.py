"""Runs groups on Blackwell's dense kernel. Compiled and simulated, not run on hardware."""

from tlx.ops._gemm.dense import blackwell
from tlx.ops._gemm.grouped.hopper import result_shape
from tlx.ops._gemm.groups import plan_rows, plan_terms
from tlx.ops._gemm.scaled.hopper import plan_scaling
from tlx.ops._runtime.plan import Plan, TensorSpec


def plan_grouped_matmul(plan: Plan, a: TensorSpec, b: TensorSpec, offs: TensorSpec) -> TensorSpec:
    """Gives the result, padded. Nothing is empty."""
    fusion = plan_scaling(plan, result_shape(a, b, offs), a.dtype, [])
    # A group may start anywhere only along a dimension that is not the contiguous one.
    if len(b.shape) == 3:
        a, rows = plan.for_tma(a), blackwell.BLOCK_M.value * blackwell.count_ctas(a.shape[0])
        groups = plan_rows(plan, offs, fusion.results[0], rows)
    else:
        a, b = plan.for_tma(a.transposed()).transposed(), plan.for_tma(b)
        groups = plan_terms(plan, offs, a.shape[1], blackwell.STEP_BYTES // a.dtype.itemsize)
    blackwell.launch(plan, a, [b], fusion, offs.shape[0], groups)
    return fusion.results[0]
