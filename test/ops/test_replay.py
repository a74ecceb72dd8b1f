"""Plans, and the replay of calls: in the simulator, and on a stand-in for the driver."""

import concurrent.futures
import functools
import gc
import weakref
from random import Random
from unittest import mock

import pytest
import tlx
import torch
from support.mock_driver import on_mock_driver
from tlx.host.runtime import replay as host_replay
from tlx.ops._attention.op import launch_backward, launch_varlen
from tlx.ops._gemm.dense.op import launch_matmul
from tlx.ops._runtime import launch, replay, transforms
from tlx.ops._runtime.symbolic import Steps
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from triton import knobs
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from ops import checks
from ops.attention.reference import check_dense, check_packed, make
from ops.calls import Addresses, tensors_of, varying_call, without_replay
from ops.gemm.reference import matrix
from ops.table import CASES, OPERATORS

pytestmark = pytest.mark.filterwarnings("error:tlx.ops cannot replay")


def forget_calls():
    for each in REPLAYERS:
        each._families, each._codes = {}, {}


REPLAYERS = [each for each in gc.get_objects() if type(each) is replay.Replayer]


@pytest.fixture
def planned(monkeypatch, request):
    """Replays simulated calls. Gives the names of the operators whose plans were made."""
    names, plan = [], launch.Launcher.plan

    def noted(launcher, *args):
        names.append(launcher._op)
        return plan(launcher, *args)

    monkeypatch.setattr(launch.Launcher, "plan", noted)
    monkeypatch.setattr(replay, "_is_current_gpu", lambda device: True)
    monkeypatch.setattr(replay, "is_simulating", lambda: False)
    monkeypatch.setattr(host_replay, "device_and_stream", lambda: (lambda: None, None))
    forget_calls()
    with tlx.simulate(getattr(request, "param", "sm90")):
        yield names
    forget_calls()


@pytest.fixture
def launched(planned):
    """Launches are listed here and do not run."""
    found = []

    def run(kernel, *args, grid, warmup, **options):
        found.extend([] if warmup else [(kernel, grid, args, options)])

    with mock.patch.object(JITFunction, "run", run):
        yield found


def test_a_growing_cache_is_replayed(planned):
    q, k, v = make("cpu", 1, 300, 64, heads=(2, 1))
    for turn, length in enumerate((17, 18, 19, 2, 16, 128, 300)):
        if turn == 3:
            planned.clear()
        cache = k[:, :, :length], v[:, :, :length]
        for tensors in (cache, [t.contiguous() for t in cache]):
            check_dense([q, *tensors], gradients=False)
    assert not planned


@pytest.mark.sweep
@pytest.mark.parametrize("padded", [False, True])
def test_a_step_of_transformers_is_replayed_whole(planned, padded):
    pytest.importorskip("transformers")
    from tlx.pytorch._transformers import attention

    q, k, v = (t.detach() for t in make("cpu", 1, 40, 64, heads=(2, 1)))
    with mock.patch.object(attention, "_compute", wraps=attention._compute) as compute:
        for length in (17, 19, 21, 23, 25):
            compute.reset_mock()
            cache = [t[:, :, :length].clone() for t in (k, v)]
            real = torch.arange(length)[None] >= 3 * padded
            out, _ = attention.attend(None, q, *cache, real if padded else None)
            wanted = torch.nn.functional.scaled_dot_product_attention(q, *cache, real)
            torch.testing.assert_close(out, wanted.transpose(1, 2), atol=4e-3, rtol=0)
    assert not compute.called


def test_packed_batches_are_replayed_in_both_passes(planned):
    for lengths in ([70, 9], [3, 60, 13], [20, 41, 9]):
        planned.clear()
        check_packed("cpu", lengths, 64, is_causal=True)
    assert not planned


@pytest.mark.skipif(torch.__version__ < "2.11", reason="Inductor has no registry of calls")
@pytest.mark.time_limit(200)
def test_compiled_graphs_skip_the_dispatcher(planned):
    def layer(x, weight, residual):
        return x @ weight + residual

    compiled = torch.compile(layer, backend=tlx.pytorch.backend, dynamic=True)
    with mock.patch.object(transforms, "refuse_tangents") as dispatched:
        for rows in (24, 25, 27, 29, 31):
            dispatched.reset_mock()
            inputs = matrix("cpu", rows, 32), matrix("cpu", 32, 16), matrix("cpu", rows, 16)
            exact = layer(*(each.double() for each in inputs))
            checks.assert_as_accurate([compiled(*inputs)], [layer(*inputs)], [exact])
        assert planned and not dispatched.called
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(*inputs)
    assert "tlx::_pointwise_matmul" in {event.name for event in profile.events()}


@pytest.mark.skipif(torch.__version__ < "2.11", reason="Inductor has no registry of calls")
@pytest.mark.time_limit(200)
def test_both_passes_of_compiled_attention_skip_the_dispatcher(planned):
    attend = functools.partial(tlx.ops.attention, softcap=2.0)
    compiled, inputs = torch.compile(attend, backend=tlx.pytorch.backend), make("cpu", 8, 8, 64)
    wanted = checks.with_gradients(attend, inputs, inputs[0])
    for _ in range(3):
        with mock.patch.object(transforms, "refuse_tangents") as dispatched:
            assert all(map(torch.equal, checks.with_gradients(compiled, inputs, inputs[0]), wanted))
    assert not dispatched.called


def test_deterministic_algorithms_are_followed_after_replays(launched):
    out = tlx.ops.attention(*(q := [t.requires_grad_() for t in make("cpu", 8, 8, 64)]))
    try:
        for is_on in (False, False, False, True, True, True, False):
            torch.use_deterministic_algorithms(is_on)
            launched.clear()
            torch.autograd.grad(out, q, out, retain_graph=True)
            kernel, _, args, _ = launched[0]
            assert (args[kernel.arg_names.index("turns")] is not None) == is_on
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_trace_loses_nothing_while_torch_function_is_off(planned):
    q, k, _ = (t.detach() for t in make("cpu", 8, 0, 64))
    with torch.device("cpu"), torch._C.DisableTorchFunction():
        for _ in range(3):
            planned.clear()
            torch.ops.tlx.attention(q, q, q, True, 1.0, None, None, None, None)
            out, lse = torch.ops.tlx.attention(q, k, k, True, 1.0, None, None, None, None)
            assert not out.any() and lse.eq(-torch.inf).all()
            lse.zero_()  # The next call may get the same memory.
    assert not planned


def test_aliases_and_copies_follow_their_own_tensors(planned):
    a, b = matrix("cpu", 24, 24), matrix("cpu", 24, 24)
    pairs = (a, a), (a, b), (checks.unaligned(a), b), (checks.unaligned(b), a), (b, a), (b, b)
    for left, right in pairs:
        exact = left.double() @ right.double()
        checks.assert_as_accurate([tlx.ops.matmul(left, right)], [left @ right], [exact])
    assert len(planned) == 3


@pytest.mark.parametrize("name", OPERATORS)
def test_a_replay_gives_the_same_and_keeps_no_tensor(planned, name):
    case = CASES[name]("cpu")
    first = case.ours(*case.inputs, *case.others)
    assert torch.equal(case.ours(*case.inputs, *case.others), first)
    planned.clear()
    assert torch.equal(case.ours(*case.inputs, *case.others), first)
    assert not planned
    alive = list(map(weakref.ref, [first, *case.inputs]))
    del case, first
    gc.collect()
    assert not any(ref() is not None for ref in alive)


@pytest.mark.parametrize("name", sorted({*OPERATORS} - {"scaled_matmul"}))
def test_a_replayed_backward_pass_gives_the_same(planned, name):
    case = CASES[name]("cpu")
    inputs = [t.detach().requires_grad_() for t in case.inputs]

    def gradients():
        planned.clear()
        out = case.ours(*inputs, *case.others)
        return torch.autograd.grad(out, inputs, out.detach())

    first, _, last = gradients(), gradients(), gradients()
    assert all(map(torch.equal, first, last)) and not planned


def described(value, addresses):
    """`value`, with what a kernel learns of each tensor in its place."""
    if isinstance(value, TensorDescriptor):
        return described(tuple(vars(value).values()), addresses)
    if torch.is_tensor(value):
        return addresses[value.data_ptr()], value.dtype
    if isinstance(value, (tuple, list)):
        return type(value), [described(each, addresses) for each in value]
    return type(value), value


def layouts(results):
    return [(t.shape, t.stride(), t.dtype) for t in tensors_of(results)]


@pytest.mark.parametrize(
    ("planned", "name"),
    [
        ("sm90", name)
        for name in (*OPERATORS, "attention_backward", "attention_decode", "attention_features")
    ]
    + [(chip, name) for chip in ("sm100", "gfx950") for name in ("attention", "matmul")],
    indirect=["planned"],
)
def test_replays_launch_what_plain_calls_do(planned, launched, name):
    def outcome(call):
        launched.clear()
        results = call()
        return described(launched, Addresses(call)), layouts(results)

    calls, traces = [varying_call(name, Random(seed)) for seed in range(40)], []
    with without_replay():
        expected = list(map(outcome, calls))
    for _ in range(3):
        planned.clear()
        assert list(map(outcome, calls)) == expected
        traces.append(len(planned))
    assert traces[0] and not traces[-1]


@pytest.fixture
def operands(launched):
    """Those of a product that is being replayed."""
    a, b = matrix("cpu", 8, 16), matrix("cpu", 16, 8)
    for rows in (2, 3, 8):
        tlx.ops.matmul(a[:rows], b[:, :rows].repeat(1, 8))
        tlx.ops.matmul(a[:, : 2 * rows], b[: 2 * rows])
    return a, b


def test_bad_arguments_are_refused_after_replays(operands):
    a, b = operands
    for _ in range(3):
        with pytest.raises(ValueError, match=r"\[8, 16\] and b is \[8, 8\]; they must be"):
            tlx.ops.matmul(a, b[:8])
        with pytest.raises(ValueError, match="they must agree"):
            tlx.ops.matmul(a, b.bfloat16())
        with pytest.raises(TypeError, match="must be a tensor"):
            tlx.ops.matmul(a, None)


def test_options_that_are_equal_but_for_their_type_are_told_apart(launched):
    q = make("cpu", 8, 8, 64)[0]
    for _ in range(3):
        tlx.ops.attention(q, q, q, window_size=(1, 2))
    with pytest.raises(ValueError, match="window_size"):
        tlx.ops.attention(q, q, q, window_size=(1.0, 2))


def test_a_scale_in_a_tensor_is_read_at_each_call(launched):
    q, scale = make("cpu", 8, 8, 64)[0], torch.zeros(())
    for _ in range(4):
        tlx.ops.attention(q, q, q, scale=scale.add_(1))
    scales = {args[kernel.arg_names.index("scale")] for kernel, _, args, _ in launched}
    assert len(scales) == 4


def test_pytorch_still_sees_what_it_must(operands, launched):
    a, b = operands
    seen = []

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    weight = torch.nn.Parameter(b.clone())
    for turn in range(1, 4):
        with torch.no_grad():
            assert not tlx.ops.matmul(a, weight).requires_grad
        assert tlx.ops.matmul(a, weight).grad_fn is not None
        for dtype in (torch.float16, torch.bfloat16):
            with torch.autocast("cpu", dtype):
                assert tlx.ops.matmul(a, b).dtype == dtype
        with torch.inference_mode():
            assert tlx.ops.matmul(a, b).is_inference()
        assert torch.vmap(tlx.ops.matmul, (0, None))(a.expand(3, -1, -1), b).shape == (3, 8, 8)
        with forward_ad.dual_level(), pytest.raises(NotImplementedError):
            tlx.ops.matmul(forward_ad.make_dual(a, a.clone()), b)
        with Mode():
            tlx.ops.matmul(a, b)
        assert seen.count(torch.ops.tlx.matmul.default) == turn
        tlx.ops.matmul(torch._neg_view(a), b)
        assert launched[-1][2][0].descs[0].base.data_ptr() != a.data_ptr()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tlx.ops.matmul(a, b)
    assert "tlx::matmul" in {event.name for event in profile.events()}


def test_options_that_keep_changing_are_forgotten(launched):
    q = make("cpu", 8, 8, 64)[0]
    for scale in range(1, 2 * replay._MAX_FAMILIES):
        tlx.ops.attention(q, q, q, scale=float(scale))
    assert max(len(each._families) for each in REPLAYERS) == replay._MAX_FAMILIES


def test_symbols_write_down_what_they_decide():
    steps = Steps()
    n = steps.compute("length", 300)
    tiles = min(-(-n // 128), 132)
    assert n * 1 + 0 is n and [0, 1, 2, 3][tiles] == 3 and tiles + 1 == 4
    assert [step for step in steps if step.holds is not None] == [
        ("s3 > (132)", False),
        ("s3 == (3)", True),
    ]


@on_mock_driver
def test_the_driver_gets_the_same_from_a_replay(driver):
    """Function, grid, stream and the bytes of each parameter; from threads with no context."""
    driver.serve_operators()

    def outcome(call):
        driver.launches.clear()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            results = pool.submit(call).result()
        addresses = Addresses(call)
        given = [
            (*each[:3], [(addresses[address], rest) for address, rest in each.parameters])
            for each in driver.launches
        ]
        assert given
        return given, layouts(results), [addresses[t.data_ptr()] for t in tensors_of(results)]

    def new(*shape):
        return torch.empty(shape, dtype=torch.float16)

    offsets = torch.tensor([0, 5, 9], dtype=torch.int32)
    cache, q, weight = new(1, 2, 2048, 64), new(1, 4, 1, 64), new(64, 64)
    for make_call in (
        lambda n: functools.partial(tlx.ops.attention, q, cache[:, :, :n], cache[:, :, :n]),
        lambda n: functools.partial(
            tlx.ops.attention_varlen, *[new(n, 2, 64)] * 3, offsets, offsets
        ),
        lambda n: functools.partial(tlx.ops.matmul, new(n, 64 + n % 2)[:, :64], weight),
        lambda n: functools.partial(tlx.ops.rope, new(1, 2, n, 64), *[new(2048, 32)] * 2),
    ):
        for length in (300, 300, 300, 1, 16, 301, 1024, 300):
            call, driver.stream = make_call(length), driver.stream + 1
            with without_replay():
                plain = outcome(call)
            assert outcome(call) == plain, (call.func, length)
        with mock.patch.object(JITFunction, "run"), mock.patch.object(launch.Launcher, "plan"):
            assert outcome(call) == plain

    hook = mock.Mock()
    knobs.runtime.launch_enter_hook.add(hook)
    call()
    assert hook.call_count == 1


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_a_plan_needs_no_memory_and_lists_its_workspace():
    q, lse = meta(1, 16, 2**20, 128), meta(1, 16, 2**20, dtype=torch.float32)
    offsets = meta(9, dtype=torch.int32)
    options = 1.0, None, 0, offsets, offsets
    forward = launch_varlen.plan(q, q, q, q, lse, *options, target="sm90")
    assert [buffer.spec.shape for buffer in forward.workspace] == [(1 + 16 * (2**20 // 128 + 8), 8)]
    assert forward == launch_varlen.plan(q, q, q, q, lse, *options, target="sm90")
    backward = launch_backward.plan(*[q] * 5, lse, None, *[q] * 3, True, *options, target="sm90")
    sizes = [torch.Size(buffer.spec.shape).numel() for buffer in backward.workspace]
    assert q.numel() <= max(sizes) <= sum(sizes) < 1.1 * q.numel()


@pytest.mark.parametrize(
    ("chip", "kernel"),
    [("sm90", "matmul_kernel"), ("sm100", "blackwell_matmul"), ("gfx950", "amd_matmul_kernel")],
)
def test_a_target_gets_the_plan_for_its_capability(chip, kernel):
    a = meta(64, 64)
    (planned,) = checks.launches_of(launch_matmul, a, a, None, None, False, target=chip)
    assert planned.kernel.__name__ == kernel


def test_conditions_on_infinities_can_be_run():
    steps = Steps()
    assert -torch.inf < steps.compute("0.5", 0.5) < torch.inf
    assert [eval(step.source, {"s0": 0.5}) for step in steps[1:]] == [True, True]
