"""Epilogues for tests, each beside the same function in PyTorch."""

import tlx
import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def _residual(acc, bias, residual):
    return acc + bias + residual


@triton.jit
def _gate(gate, up):
    return gate * tl.sigmoid(gate) * up, gate


@triton.jit
def _slopes(acc, first, second):
    return acc * first, acc * second


@triton.jit
def _masked(acc, hidden):
    return tl.where(hidden, 0.0, acc)


@triton.jit
def _everything(acc, by_row, by_column, keep, one, number):
    scaled = acc * by_row + by_column
    return tl.where(keep, scaled, one) * number, scaled / 64, by_column > 0


RESIDUAL = tlx.ops.Epilogue(_residual)
SLOPES = tlx.ops.Epilogue(_slopes, (None, None))
VECTORS = tlx.ops.Epilogue(_residual)  # Its residual is one value for each row.
MASKED = tlx.ops.Epilogue(_masked)
GATE = tlx.ops.Epilogue(_gate, (None, torch.float32))
EVERYTHING = tlx.ops.Epilogue(_everything, (torch.float32, torch.float8_e4m3fn, torch.bool))


def _like_everything(acc, by_row, by_column, keep, one, number):
    scaled = acc * by_row + by_column
    return torch.where(keep, scaled, one) * number, scaled / 64, (by_column > 0).expand_as(acc)


_REFERENCES = {
    RESIDUAL: lambda acc, bias, residual: (acc + bias + residual,),
    VECTORS: lambda acc, bias, residual: (acc + bias + residual,),
    SLOPES: lambda acc, first, second: (acc * first, acc * second),
    MASKED: lambda acc, hidden: (acc.masked_fill(hidden, 0),),
    GATE: lambda gate, up: (F.silu(gate) * up, gate),
    EVERYTHING: _like_everything,
}


def integers(device, *shape, dtype=torch.float16):
    """Small ones, whose products sum exactly in any order."""
    return torch.randint(-2, 3, shape, device=device).to(dtype)


def arguments(device, epilogue, m, n, k, batch=(), layout="nt"):
    """Those of `fused_matmul`. In `layout`, "t" stands for a transposed operand."""

    def operand(rows, columns, letter):
        if letter == "t":
            return integers(device, *batch, columns, rows).mT
        return integers(device, *batch, rows, columns)

    a, b = operand(m, k, layout[0]), operand(k, n, layout[1])
    if epilogue is GATE:
        return a, (b, operand(k, n, layout[1])), epilogue
    if epilogue is MASKED:
        return a, b, epilogue, integers(device, *batch, m, 1) > 0
    if epilogue is SLOPES:
        return a, b, epilogue, *integers(device, 2, *batch, m, n)
    if epilogue in (RESIDUAL, VECTORS):
        residual = integers(device, *batch, m, n if epilogue is RESIDUAL else 1)
        return a, b, epilogue, integers(device, n), residual
    by_row = integers(device, *batch, m, 1, dtype=torch.float32)
    by_column = integers(device, n, dtype=torch.int32)
    return a, b, epilogue, by_row, by_column, integers(device, m, n) > 0, integers(device), 0.5


def check(a, b, epilogue, *inputs, call=tlx.ops.fused_matmul):
    """Each output is the exact value, rounded to its type."""
    results = call(a, b, epilogue, *inputs)
    products = [a.float() @ each.float() for each in (b if isinstance(b, tuple) else [b])]
    expected = _REFERENCES[epilogue](*products, *inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, exact, dtype in zip(results, expected, epilogue.out_dtypes, strict=True):
        assert (result.dtype, result.is_contiguous()) == (dtype or a.dtype, True)
        rounded = exact.to(result.dtype).float()
        tolerance = 1e-3 if epilogue is GATE else 0
        torch.testing.assert_close(result.float(), rounded, rtol=tolerance, atol=tolerance)
