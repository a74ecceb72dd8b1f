"""Inputs and references for `grouped_matmul`."""

import itertools

import torch

from ops.checks import random
from ops.gemm import scaled_reference


def operands(form, ends, m, k, n, dtype, device):
    """a, b and offs, with K contiguous in both."""
    batch = (len(ends),)
    a = random(*batch * (form in ("columns", "batches")), m, k, dtype=dtype, device=device)
    b = random(*batch * (form in ("rows", "batches")), n, k, dtype=dtype, device=device).mT
    offs = torch.tensor(ends, dtype=torch.int32, device=device)
    return a, b, None if form == "batches" else offs


def spans(offs, extent):
    """Wrong offsets count as the nearest that ascend within the tensor."""
    ends = offs.clamp(0, extent).cummax(0).values.tolist()
    return [slice(*pair) for pair in itertools.pairwise([0, *ends])]


def reference(a, b, offs):
    if offs is None:
        return a @ b
    if a.dim() == 3:
        return reference(b.T, a.mT, offs).T
    if b.dim() == 2:
        return torch.stack([a[:, span] @ b[span] for span in spans(offs, len(b))])
    out = torch.cat([a[span] @ w for span, w in zip(spans(offs, len(a)), b, strict=True)])
    return torch.nn.functional.pad(out, (0, 0, 0, len(a) - len(out)))


def row_scales(a, b, offs):
    copies = len(offs) if a.dim() == b.dim() == 2 else 1
    shapes = (*a.shape[:-2], copies * a.shape[-2]), (*b.shape[:-2], copies * b.shape[-1])
    return [torch.rand(shape, device=a.device) + 0.5 for shape in shapes]


def row_scaled(a, b, offs, scale_a, scale_b):
    a, b = a.double(), b.double()
    if a.dim() == b.dim() == 2:
        return (
            reference(a, b, offs) * scale_a.view(len(offs), -1, 1) * scale_b.view(len(offs), 1, -1)
        )
    return reference(a * scale_a[..., None], b * scale_b[..., None, :], offs)


def block_scaled(a, b, offs, scale_a, scale_b):
    groups = zip(spans(offs, len(a)), b, scale_b, strict=True)
    return torch.cat(
        [scaled_reference.exact(a[s], w, scale_a[s], x, "block") for s, w, x in groups]
    )
