"""Hopper's forward kernel: head dims, FP8, the softmax's paths, and the order of packed tiles."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from tlx.ops._attention.hopper import forward_plan, tiling
from tlx.ops._attention.op import launch_forward, launch_varlen
from tlx.ops._attention.params import Hooks, Params
from tlx.ops._attention.tile_scheduler import TileScheduler, numbered_tile, tile_number
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS

from ops.attention.reference import check_dense, make, reference
from ops.checks import assert_compiles_cleanly, launches_of, random

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]
FP8 = torch.float8_e4m3fn


def relative_error(ours, exact):
    return ((ours.double() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize(
    ("dim", "v_dim"),
    [(88, 96), (192, 128), (8, 8), pytest.param(168, 200, marks=pytest.mark.sweep)],
)
def test_head_dims(device, dim, v_dim):
    q, k, _ = make(device, 150, 450, dim, heads=(2, 1))
    v = random(1, 1, 450, v_dim, dtype=q.dtype, device=device)
    check_dense([q, k, v], gradients=False, is_causal=dim > 100, align="bottom_right")


@pytest.mark.parametrize("spread", [1, 4])
def test_error_beside_that_of_exact_maxima(device, spread):
    """A stale maximum would round the largest weight, and add a third on wide scores."""
    q, k, v = make(device, 128, 2048, 128, heads=(1, 1), dtype=torch.bfloat16)
    q *= spread
    scores = q.double() @ k.double().mT * 128**-0.5
    running = scores.unflatten(3, (16, 128)).amax(4).cummax(3)[0].repeat_interleave(128, 3)
    weights = (scores - running).exp().bfloat16() * (running - scores.logsumexp(3, True)).exp()
    online, exact = (weights @ v.double()).bfloat16(), scores.softmax(3) @ v.double()
    assert relative_error(tlx.ops.attention(q, k, v), exact) < 1.1 * relative_error(online, exact)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ((480, 480), {"is_causal": True}),
        ((480, 200), {"is_causal": True}),
        ((480, 333), {"is_causal": True, "align": "bottom_right"}),
        ((480, 700), {"window_size": (-1, 70)}),
    ],
)
def test_consumers_skip_the_blocks_that_they_do_not_see(device, lengths, options):
    heads = 3 if device == "cpu" else 81  # Enough for tiles of four consumers.
    check_dense(make(device, *lengths, 64, heads=(heads, heads)), gradients=False, **options)


def test_a_key_that_leaps_out_of_even_scores(device):
    q, k, v = make(device, 128, 2048, 128, heads=(1, 1), dtype=torch.bfloat16)
    k[:, :, 1000] *= 100
    check_dense([q, k, v], gradients=False)


@pytest.mark.parametrize("rows", [slice(None), slice(70, 71)], ids=["all", "one"])
def test_rows_whose_scores_are_all_negative(device, rows):
    q, k, v = make(device, 128, 2048, 128, heads=(1, 1), dtype=torch.bfloat16)
    q *= 3
    q[..., 0], k[..., 0] = 0, torch.linspace(-8, -64, 2048, device=device)
    q[:, :, rows, 0] = 64
    check_dense([q, k, v], gradients=False)


def quantized(tensor, kv_heads):
    """FP8 values, their descale for each batch entry and KV head, and what they stand for."""
    sizes = torch.rand(tensor.shape[0], kv_heads, 1, device=tensor.device) + 0.5
    groups = tensor.float().reshape(*sizes.shape[:2], -1) * sizes
    descale = groups.abs().amax(2, True) / 448
    values = (groups / descale).to(FP8)
    return (
        values.view(tensor.shape),
        descale[..., 0],
        (values.double() * descale).view(tensor.shape),
    )


@pytest.mark.parametrize(
    ("dim", "is_causal"),
    [(128, False), (256, True), pytest.param(72, True, marks=pytest.mark.sweep)],
)
def test_fp8(device, dim, is_causal):
    inputs = make(device, 140, 330, dim, heads=(4, 2), batch=2)
    values, descales, exact = zip(*(quantized(t, 2) for t in inputs), strict=True)
    named = dict(zip(("q_descale", "k_descale", "v_descale"), descales, strict=True))
    out, lse = tlx.ops.attention(*values, is_causal=is_causal, return_lse=True, **named)
    assert out.dtype == torch.bfloat16
    assert relative_error(out, reference(*exact, is_causal=is_causal)) < 0.03
    scores = exact[0] @ exact[1].repeat_interleave(2, 1).mT * dim**-0.5
    if not is_causal:
        torch.testing.assert_close(lse.double(), scores.logsumexp(3), atol=5e-3, rtol=0)


def test_fp8_descales_of_packed_sequences(device):
    x = random(300, 1, 128, dtype=FP8, device=device)
    offsets = torch.tensor([0, 100, 230, 300], dtype=torch.int32, device=device)
    descale = torch.tensor([[0.25], [0.0], [-1.0]], device=device)
    out = tlx.ops.attention_varlen(x, x, x, offsets, offsets, q_descale=descale)[:, 0]
    first = x[:100, 0].double()[None, None]
    assert relative_error(out[:100], reference(first / 4, first, first)[0, 0]) < 0.03
    assert relative_error(out[100:230], x[100:230, 0].double().mean(0).expand(130, -1)) < 0.01
    assert out[230:].isnan().all()


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (FP8, {"scale": -1.0}, "it must be positive"),
        (FP8, {"activation": "relu"}, "weights do not fit"),
        (FP8, {"v_descale": torch.ones(3)}, r"broadcastable to \[batch, kv_heads\]"),
        (FP8, {"k_descale": torch.ones(1).half()}, "use torch.float32"),
        (torch.float16, {"q_descale": torch.ones(1)}, "q_descale is for torch.float8_e4m3fn"),
    ],
)
def test_fp8_refusals(dtype, options, message):
    x = torch.zeros(1, 2, 32, 64).to(dtype)
    with tlx.simulate(), pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.attention(x, x, x, **options)


def test_fp8_has_no_gradients_and_needs_hopper():
    x = torch.zeros(1, 1, 32, 64).to(FP8).requires_grad_()
    with tlx.simulate(), pytest.raises(ValueError, match=r"no gradients for torch\.float8"):
        tlx.ops.attention(x, x, x).sum().backward()
    with tlx.simulate(target="sm100"), pytest.raises(TypeError, match="only on Hopper"):
        tlx.ops.attention(x, x, x)


@pytest.mark.parametrize("sequences", [5, pytest.param(1100, marks=pytest.mark.sweep)])
def test_the_work_list_has_each_tile_once(device, sequences):
    lengths = torch.randint(0, 300, (sequences,)).tolist()
    offsets = torch.tensor([0, *lengths], dtype=torch.int32).cumsum(0).int().to(device)
    q = torch.empty(1, 3, sum(lengths), 128, dtype=torch.float16, device=device)
    arguments = q, q, q, q, None, 1.0, None, 0, offsets, offsets
    plan = launch_varlen.plan(*arguments)
    plan.launches[0].run(tensors := plan.allocate(arguments))
    (count, counter, *_), *entries = tensors[-1].tolist()
    listed = [tuple(entry[:3]) for entry in entries[:count]]
    tiles = [(s, tile) for s, length in enumerate(lengths) for tile in range(-(-length // 128))]
    assert counter == 0 and sorted(listed) == [(h, *tile) for h in range(3) for tile in tiles]
    order = [lengths[sequence] for _, sequence, _ in listed]
    assert sequences > 1024 or order == sorted(order, reverse=True)


@pytest.mark.sweep
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("band", [(None, None), (None, 0), (900, 0)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "dim", "v_dim"),
    [
        *((torch.bfloat16, dim, dim) for dim in (64, 96, 128, 160, 192, 256)),
        *((torch.bfloat16, 192, 128), (FP8, 128, 128), (FP8, 256, 256)),
    ],
    ids=str,
)
def test_no_spills(dtype, dim, v_dim, band, is_packed):
    q, v = (torch.empty(1, 4, 8192, d, dtype=dtype, device="meta") for d in (dim, v_dim))
    offsets = torch.empty(3, dtype=torch.int32, device="meta") if is_packed else None
    results = v.bfloat16(), q[..., 0].float()
    launches = launches_of(launch_forward, q, q, v, *results, 1.0, *band, offsets, offsets)
    assert_compiles_cleanly(launches[-1])


def kernels_and_config(monkeypatch, shape, dtype, band=(None, None), kv_heads=None):
    """Of a forward pass on a GPU with 132 multiprocessors."""
    monkeypatch.setattr("tlx.ops._runtime.launch._SIMULATED_SMS", 132)
    q = torch.empty(shape, dtype=dtype, device="meta")
    k = q[:, :kv_heads]
    launches = launches_of(launch_forward, q, k, k, q.bfloat16(), None, 1.0, *band, None, None)
    return launches, launches[-1].arguments[-1]


@pytest.mark.parametrize(
    ("shape", "band", "kv_heads", "is_beforehand"),
    [
        ((1, 16, 8192, 128), (None, None), 16, True),
        ((1, 16, 4096, 128), (None, 0), 16, False),
        ((1, 16, 4096, 128), (None, 0), 4, True),
        ((1, 16, 4096, 256), (None, 0), 16, True),
        ((1, 16, 8192, 256), (512, 0), 16, False),
    ],
)
def test_fp8_values_are_transposed_once_if_many_tiles_read_them(
    monkeypatch, shape, band, kv_heads, is_beforehand
):
    launches, config = kernels_and_config(monkeypatch, shape, FP8, band, kv_heads)
    assert len(launches) == 1 + is_beforehand and bool(config.raw_stages) != is_beforehand


@pytest.mark.parametrize(
    ("dim", "v_dim", "options"),
    [
        (256, 256, {"is_causal": True, "align": "bottom_right"}),
        pytest.param(72, 72, {}, marks=pytest.mark.sweep),
        pytest.param(192, 128, {"window_size": (200, 100)}, marks=pytest.mark.sweep),
        pytest.param(24, 24, {"softcap": 30.0}, marks=pytest.mark.sweep),
    ],
)
def test_fp8_values_transposed_beforehand(device, monkeypatch, dim, v_dim, options):
    monkeypatch.setattr(forward_plan, "_TRANSPOSED_READS", (0, 0))
    q, k, _ = (t.to(FP8) for t in make(device, 140, 331, dim, heads=(4, 2), batch=2))
    v = random(2, 340, 2, v_dim, dtype=FP8, device=device).transpose(1, 2)[:, :, :331]
    ours = tlx.ops.attention(q, k, v, **options)
    exact = tlx.ops.attention(q.half(), k.half(), v.half(), **options).double()
    assert relative_error(ours, exact) < 0.03


@pytest.mark.parametrize(("length", "consumers"), [(128, 2), (1024, 4), (16384, 3)])
def test_the_consumers_fit_the_tiles_to_the_length(monkeypatch, length, consumers):
    shape = 16384 // length, 32, length, 64
    _, config = kernels_and_config(monkeypatch, shape, torch.bfloat16)
    assert config.consumers == (4 if consumers == 3 and DOTS_COPY_REGISTERS else consumers)


@pytest.mark.parametrize("dim", [64, pytest.param(24, marks=pytest.mark.sweep)])
def test_three_consumers(device, dim):
    heads = 2 if device == "cpu" else 66  # One wave of tiles of 192 queries.
    q, k, v = make(device, 380, 630, dim, heads=(heads, heads))
    k[:, 1, 300] *= 30
    check_dense([q, k, v], gradients=False)


@pytest.mark.sweep
@pytest.mark.parametrize("align", ["top_left", "bottom_right"])
@pytest.mark.parametrize("lengths", [(330, 330), (150, 2100), (420, 100)], ids=str)
def test_two_consumers_skip_blocks_at_the_widest_head_dim(device, lengths, align):
    inputs = make(device, *lengths, 256, heads=(3, 3))
    check_dense(inputs, gradients=False, is_causal=True, align=align)


@pytest.mark.sweep
@pytest.mark.parametrize("length", [8192, 12288])
@pytest.mark.parametrize("band", [(None, None), (None, 0), (128, 0)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "dim"), [(torch.bfloat16, 64), (FP8, 64), (FP8, 128), (FP8, 256)], ids=str
)
def test_no_spills_on_a_whole_gpu(monkeypatch, dtype, dim, band, length):
    for launch in kernels_and_config(monkeypatch, (1, 33, length, dim), dtype, band)[0]:
        assert_compiles_cleanly(launch)


@pytest.mark.parametrize(("heads", "tiles", "reach"), [(16, 128, 32), (32, 64, 8), (28, 86, 32)])
def test_a_windows_short_tiles_are_shared_out(heads, tiles, reach):
    section = tiling.section_under_window(132, tiles, heads, reach)
    assert tiling.busiest_share(132, tiles, heads, reach, section) < 1.06


@triton.jit
def _add_up_work(work, heads: tl.uint32, tiles: tl.uint32, section: tl.uint32, reach, hooks):
    dense, params = TileScheduler(heads, heads, tiles, section), Params(1, 0, 0, reach, 0, hooks)
    step, total = 0, 0.0
    while tile_number(step) < (heads * tiles).to(tl.int32):
        total += tl.minimum(numbered_tile(dense, params, tile_number(step), 1).number, reach) + 1.5
        step += 1
    tl.store(work + tl.program_id(0), total)


def test_the_busiest_share_follows_the_kernels_order(simulator):
    work = torch.zeros(6)
    _add_up_work[(6,)](work, 7, 11, 3, 4, Hooks())
    assert tiling.busiest_share(6, 11, 7, 4, 3) == pytest.approx(float(work.max() / work.mean()))
