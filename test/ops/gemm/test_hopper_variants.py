"""Each variant of Hopper's GEMM kernel is right, and the cost model picks sensible ones."""

import itertools

import pytest
import tlx
import torch
import triton
import triton.language as tl
from tlx.ops._gemm.dense import hopper, hopper_costs
from tlx.ops._gemm.dense.fused import launch_fused_matmul
from tlx.ops._gemm.dense.hopper_configs import Config, Footprint, footprint
from tlx.ops._gemm.dense.hopper_costs import Problem, Tail, choose_config, choose_tail
from tlx.ops._gemm.dense.op import launch_matmul
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.targets import TARGETS

from ops import checks
from ops.calls import without_replay
from ops.gemm.epilogues import EVERYTHING, GATE, MASKED, RESIDUAL, SLOPES, VECTORS, arguments, check

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]

PLAIN = Footprint(TARGETS["sm90"].shared_bytes, 1, 2, False, 2, 0)
LAYOUTS = {"nt": (True, True), "nn": (True, False), "tn": (False, False), "tt": (False, True)}


def narrow(width, **fields):
    return Config(1, width, swapped=True, streams=True, **fields)


# The config, the parts of K, the epilogue, and its sizes, batch and layout.
VARIANTS = {
    "held strips": (Config(2, 256), 1, SLOPES, (136, 520, 136, (), "nn")),
    "cluster split": (narrow(8, splits=4, block_k=128), 1, EVERYTHING, (3, 77, 600, (2,), "nn")),
    "swapped pieces": (Config(2, 160, swapped=True), 1, EVERYTHING, (170, 136, 72, (), "nt")),
    "swapped residual": (Config(2, 256, swapped=True), 1, RESIDUAL, (520, 136, 72, (), "nt")),
    "one step": (Config(2, 256), 1, RESIDUAL, (8, 776, 8, (), "tn")),
    "two blocks": (Config(2, 160, 2, swapped=True), 1, VECTORS, (40, 520, 136, (), "nn")),
    "three consumers": (Config(3, 192, swapped=True), 1, VECTORS, (200, 200, 72, (), "tn")),
    "multicast": (Config(2, 128, cluster=2), 1, GATE, (264, 128, 136, (), "nt")),
    "masked rows": (Config(2, 128), 1, MASKED, (136, 264, 72, (), "nt")),
    "short steps": (Config(2, 128, block_k=16), 1, RESIDUAL, (136, 136, 19, (), "tt")),
    "split pair": (narrow(64, splits=2), 1, GATE, (40, 72, 136, (), "nt")),
    "second kernel": (Config(1, 64), 3, GATE, (70, 77, 328, (), "tn")),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_is_exact(device, name, monkeypatch):
    config, parts, epilogue, sizes = VARIANTS[name]
    monkeypatch.setattr(hopper, "choose_config", lambda *_: (config, parts))
    monkeypatch.setattr(hopper, "balanced_grid", lambda *_: (2,))  # Each takes several tiles.
    with without_replay():
        check(*arguments(device, epilogue, *sizes))


@pytest.mark.parametrize(
    ("epilogue", "batch", "layout"),
    [(EVERYTHING, (), "tn"), pytest.param(GATE, (1,), "nt", marks=pytest.mark.sweep)],
    ids=["everything", "gate"],
)
def test_a_split_tail_is_exact(device, epilogue, batch, layout, monkeypatch):
    monkeypatch.setattr(hopper, "choose_tail", lambda *_: Tail(Config(2, 64), 128, 3))
    with without_replay():
        check(*arguments(device, epilogue, 201, 77, 328, batch, layout))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["held strips", "swapped pieces", "one step", "multicast"])
def test_a_deferred_epilogue_is_exact(device, name, monkeypatch):
    """The products are small integers, which rounding leaves as they are."""
    monkeypatch.setattr(hopper, "footprint", lambda *a: footprint(*a)._replace(deferred=True))
    test_a_variant_is_exact(device, name, monkeypatch)


@triton.jit
def _gate_gradients(grad, gate, up):
    share = 1 / (1 + tl.exp(-gate))
    return grad * up * share * (1 + gate * (1 - share)), grad * gate * share


@pytest.mark.parametrize("swapped", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_a_long_deferred_epilogue_keeps_the_accumulators_layout(device, swapped, monkeypatch):
    """A change of layout would take shared memory that the pipe has."""
    monkeypatch.setattr(hopper, "footprint", lambda *a: footprint(*a)._replace(deferred=True))
    monkeypatch.setattr(hopper, "choose_config", lambda *_: (Config(2, 256, swapped=swapped), 1))
    epilogue = tlx.ops.Epilogue(_gate_gradients, (None, None), may_round=True)
    a, b, gate, up = (checks.random(264, 264, dtype=torch.float16, device=device) for _ in range(4))
    with without_replay():
        ours = tlx.ops.fused_matmul(a, b, epilogue, gate, up)
    leaves = [each.float().requires_grad_() for each in (gate, up)]
    out = torch.nn.functional.silu(leaves[0]) * leaves[1]
    exact = torch.autograd.grad(out, leaves, a.float() @ b.float())
    torch.testing.assert_close([each.float() for each in ours], exact, rtol=4e-3, atol=4e-3)
    given = a, epilogue.key, 1, (), (), b, gate, up
    (launch,) = checks.launches_of(launch_fused_matmul, *given)
    assert launch.compile().report.shared_bytes <= TARGETS["sm90"].shared_bytes


@pytest.mark.parametrize(("products", "deferred"), [(1, False), (2, True)])
def test_only_an_epilogue_without_large_inputs_is_deferred(products, deferred):
    function = _gate_gradients if products == 1 else GATE.function
    epilogue = tlx.ops.Epilogue(function, (None,) * (3 - products), may_round=True)
    a = torch.empty(4096, 4096, dtype=torch.bfloat16, device="meta")
    given = a, epilogue.key, products, (), (), *[a] * (4 - products)
    (launch,) = checks.launches_of(launch_fused_matmul, *given)
    (cut,) = (each for each in launch.arguments if isinstance(each, Strips))
    assert cut.deferred == deferred


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), [(5, 1024, 8192), (256, 256, 32768), (3801, 1280, 9000)])
def test_a_split_product_repeats_its_bits(device, m, n, k):
    a, b = (checks.random(rows, k, dtype=torch.bfloat16, device=device) for rows in (m, n))
    first = tlx.ops.matmul(a, b.T)
    checks.assert_as_accurate([first], [a @ b.T], [a.double() @ b.double().T])
    assert all(torch.equal(tlx.ops.matmul(a, b.T), first) for _ in range(20))
    checks.assert_replays_in_a_graph(lambda: tlx.ops.matmul(a, b.T), a)


def test_only_streamed_weights_are_evicted_first():
    a, b, *_ = arguments("cpu", RESIDUAL, 3, 512, 512)
    (launch,) = checks.launches_of(launch_matmul, a, b, None, None, False)
    loads = [line for line in launch.compile().ir["ptx"].splitlines() if "complete_tx" in line]
    assert 2 * sum("cache_hint" in line for line in loads) == len(loads) > 0


def test_a_mask_of_rows_leaves_the_dots_overlapped(monkeypatch):
    monkeypatch.setattr(hopper, "choose_config", lambda *_: (Config(2, 256), 1))
    a, b, _, mask = arguments("cpu", MASKED, 256, 256, 256)
    call = launch_fused_matmul, a, MASKED.key, 1, (0,), (), b, mask.view(torch.uint8)
    checks.assert_compiles_cleanly(*checks.launches_of(*call))


def chosen(m, n, k, layout="nt"):
    return choose_config(Problem(m, n, k, 1, 132), LAYOUTS[layout], PLAIN)


def test_the_cost_model_fills_the_gpu():
    assert chosen(8192, 8192, 1024) == (Config(2, 256), 1)
    straddling = Problem(3000, 5000, 1000, 1, 132, straddles=True)
    assert choose_config(straddling, LAYOUTS["nt"], PLAIN) == (Config(2, 256, cluster=2), 1)
    config, parts = chosen(1200, 4096, 4096)
    tiles = config.tiles(*((4096, 1200) if config.swapped else (1200, 4096))) * parts
    assert 1200 * 4096 * parts > 0.88 * -(-tiles // 132) * 132 * config.rows * config.width
    config, parts = chosen(3, 8192, 8192)
    assert (config.swapped, config.width, parts) == (True, 8, 1)
    config, parts = chosen(256, 256, 65536, "tn")
    assert 100 < config.tiles(256, 256) * parts <= 132


def test_an_epilogue_that_awaits_its_inputs_gets_a_narrower_tile():
    def tile(n, k, **traffic):
        return choose_config(Problem(73728, n, k, 1, 132), LAYOUTS["nn"], PLAIN._replace(**traffic))

    (residual, _), (gate, _) = (
        tile(512, 512, input_bytes=2),
        tile(1536, 512, input_bytes=4, output_bytes=4),
    )
    assert residual.swapped and 128 < residual.width < 256
    assert gate.rows * gate.width <= 128 * 192
    assert tile(1536, 512, input_bytes=4, output_bytes=4, deferred=True)[0].width == 256


def test_only_a_nearly_empty_last_wave_is_split():
    def tail(m, n, k):
        return choose_tail(Problem(m, n, k, 1, 132), LAYOUTS["tn"], PLAIN)

    assert tail(3840, 1280, 16384) == Tail(Config(2, 256), 26 * 128, 6)
    assert tail(4096, 2048, 16384) is tail(3840, 1280, 1024) is tail(16384, 4352, 16384) is None


def test_neighbours_share_the_weights_of_a_swapped_product():
    config, _ = chosen(276, 5120, 15360, "nn")
    assert config.walks_across(276)
    assert not config.walks_across(8192)


def test_weights_much_larger_than_the_cache_are_not_evicted_first():
    assert chosen(16, 8192, 8192)[0].streams
    assert not chosen(16, 8192, 28672)[0].streams


def test_one_layer_needs_few_kernels():
    found = {
        (config, parts > 1) for config, parts in (chosen(m, 4096, 4096) for m in range(1, 999))
    }
    assert len(found) <= 20


def test_an_epilogue_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="too much for shared memory"):
        choose_config(Problem(512, 512, 512, 1, 132), (True, True), PLAIN._replace(input_bytes=200))


@pytest.mark.sweep
@pytest.mark.parametrize("layout", ["nt", "nn", "tn"])
@pytest.mark.parametrize(
    "epilogue",
    [None, GATE, RESIDUAL, SLOPES, MASKED],
    ids=["plain", "gate", "residual", "slopes", "masked"],
)
def test_every_candidate_compiles_cleanly(epilogue, layout, monkeypatch):
    a, b, _, *inputs = arguments("cpu", epilogue or RESIDUAL, 8, 8, 8, (), layout)
    bs = b if epilogue is GATE else (b,)
    if epilogue:
        bools, inputs = ((0,), [inputs[0].byte()]) if epilogue is MASKED else ((), inputs)
        call = launch_fused_matmul, a, epilogue.key, len(bs), bools, (), *bs, *inputs
    else:
        call = launch_matmul, a, b, None, None, False
    asked = []
    monkeypatch.setattr(hopper, "choose_config", lambda *given: asked.extend(given) or best)
    best = Config(1, 64), 1
    checks.launches_of(*call)
    lists = (hopper_costs.variants(few, True, *asked[1:3]) for few in (8, 64, 96))
    for config in dict.fromkeys(variant.config for variant in itertools.chain(*lists)):
        best = config, 1
        checks.assert_compiles_cleanly(*checks.launches_of(*call))
