"""Inputs and the oracle for `dedup_cross_attention`."""

import itertools

import tlx
import torch

from ops.checks import assert_as_accurate, random, with_gradients


def inputs(users, heads, dim, dtype, device, group=1):
    """Five tensors and two of offsets, for `users` given as (candidates, history length)."""
    offsets = [[0, *itertools.accumulate(counts)] for counts in zip(*users, strict=True)]
    rows = [offsets[0][-1]] * 3 + [offsets[1][-1]] * 2
    shapes = zip(rows, [heads * group] + [heads] * 4, strict=True)
    tensors = [random(*shape, dim, dtype=dtype, device=device) for shape in shapes]
    return tensors, [torch.tensor(ends, dtype=torch.int32, device=device) for ends in offsets]


def oracle(q, k, v, history_k, history_v, candidate_offsets, history_offsets, scale=None):
    """The last row of causal attention over a copy of the history followed by the candidate."""
    scale = q.shape[2] ** -0.5 if scale is None else scale
    group, results = q.shape[1] // k.shape[1], []
    for mine, past in zip(
        itertools.starmap(slice, itertools.pairwise(candidate_offsets.tolist())),
        itertools.starmap(slice, itertools.pairwise(history_offsets.tolist())),
        strict=True,
    ):
        keys, values = (
            torch.cat([history[past].expand(len(own[mine]), -1, -1, -1), own[mine, None]], 1)
            for history, own in ((history_k, k), (history_v, v))
        )
        keys, values = (t.repeat_interleave(group, 2) for t in (keys, values))
        weights = (torch.einsum("chd,cthd->cht", q[mine], keys) * scale).softmax(-1)
        results.append(torch.einsum("cht,cthd->chd", weights, values))
    return torch.cat(results)


def check(tensors, offsets, scale=None):
    """The result and all five gradients are as accurate as PyTorch's."""
    grad = torch.randn_like(tensors[0])

    def run(function, dtype=None):
        return with_gradients(lambda *t: function(*t, *offsets, scale=scale), tensors, grad, dtype)

    assert_as_accurate(run(tlx.ops.dedup_cross_attention), run(oracle), run(oracle, torch.float32))
