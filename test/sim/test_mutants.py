"""Every way to break the synchronization of a correct kernel is reported, or is harmless."""

import functools
from collections import Counter
from unittest import mock

import pytest
import tlx
import tlx.ops
import torch
from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config
from torch.nn.functional import scaled_dot_product_attention

from sim.kernels import check_exchange, check_gemm, check_multicast
from sim.mutation import mutants


@functools.cache
def inputs(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).half()


# The shapes make some CTA take several tiles and go round every ring. With less, a wait that is
# needed in general would be redundant, and its mutants would pass.
def check_matmul():
    a, b = inputs(520, 192), inputs(192, 256)
    with mock.patch.object(hopper, "choose_config", lambda *_: (Config(2, 256, cluster=2), 1)):
        out = tlx.ops.matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return [out]


def check_attention():
    outs = []
    # Under Triton 3.9, Q stays in shared memory. The second case has every kind of step release it.
    for causal, heads, length in ((True, 3, 640), (True, 10, 320), (False, 41, 40)):
        qkv = inputs(3, 1, heads, length, 64).clone()
        qkv[1, :, ::2, 3] *= 8  # In some heads, a key makes the kernel look for a new maximum.
        outs.append(tlx.ops.attention(*qkv, is_causal=causal))
        expected = scaled_dot_product_attention(*qkv.float(), is_causal=causal)
        torch.testing.assert_close(outs[-1].float(), expected, atol=2e-3, rtol=2e-3)
    return outs


CHECKS = [check_matmul, check_attention, check_gemm, check_multicast, check_exchange]

# The mutants that may pass, with how many of each and why.
HARMLESS = {
    check_attention: {
        # The wait after the loop, which takes the turn that nobody uses. It guards no memory,
        # and only leaves the barrier idle for the exit.
        ("delete", "named_barrier_wait"): 1,
        # Seven are the second consumer's waits for K and V, whose turn comes only after the first
        # has seen them. Four repeat a wait for V, only to keep ptxas from reordering.
        ("delete", "barrier_wait"): 11,
        # Each consumer's release of its very last V, which nobody waits for.
        ("delete", "barrier_arrive"): 2,
    },
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.sweep
def test_the_kernel_itself_is_never_reported(check):
    results = []
    for seed in range(20):
        with tlx.simulate(seed=seed):
            results.append(check() or [])
    assert all(all(map(torch.equal, result, results[0])) for result in results)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.sweep
def test_every_mutant_is_reported_or_harmless(check):
    with tlx.simulate():
        expected = check()
    found, survivors = mutants(check), []
    assert {mutant.op for mutant in found} >= {"alloc_barriers", "barrier_wait", "barrier_expect"}
    for mutant in found:
        outcomes = [mutant.run(check, seed) for seed in range(3)]
        reported = [isinstance(outcome, tlx.KernelError) for outcome in outcomes]
        assert len(set(reported)) == 1, f"only some schedules report this mutant:\n{mutant}"
        if not reported[0]:
            survivors.append(mutant)
            assert all(all(map(torch.equal, outcome, expected)) for outcome in outcomes), mutant
    print(f"{check.__name__}: {len(found) - len(survivors)} of {len(found)} mutants reported")
    unexplained = Counter((m.change, m.op) for m in survivors) - Counter(HARMLESS.get(check, {}))
    assert not unexplained, "these mutants pass:\n" + "\n".join(map(str, survivors))
