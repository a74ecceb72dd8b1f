"""What `backend="tlx"` leaves in the graph, its options, and its choice by times."""

import contextlib
import importlib.metadata

import pytest
import tlx
import torch
from tlx.pytorch import _choice
from torch.utils._pytree import tree_leaves

from pytorch.functions import additive, decide, qkv, repeated, sdpa


def test_masks_and_repeated_heads_leave_the_graph(graph_compiler, graphs, simulator):
    for function, heads in ((additive, (2, 2)), (repeated, (4, 2))):
        graph_compiler(function)(*(tensor.requires_grad_() for tensor in qkv("cpu", heads=heads)))
    kept = {str(target).split(".")[1] for graph in graphs for target in graph if "." in str(target)}
    layouts = {"squeeze", "unsqueeze", "alias", "permute", "clone"}
    assert kept - layouts == {"attention", "attention_backward"}


def test_a_rounding_to_fp8_is_not_skipped(graph_compiler, simulator):
    def layer(a, b):
        return (a @ b).to(torch.float8_e4m3fn).bfloat16().relu()

    a, b = torch.randint(-4, 5, (2, 16, 16)).bfloat16()
    with tlx.pytorch.decisions() as found:
        assert torch.equal(graph_compiler(layer)(a, b), layer(a, b))
    assert [decision.problem for decision in found] == ["bfloat16 [16, 16] @ [16, 16], then relu"]


def test_a_mask_of_dynamic_size_is_left(graph_compiler, simulator):
    with tlx.pytorch.decisions() as found:
        graph_compiler(additive, dynamic=True)(*qkv("cpu"))
    assert "dynamic=False" in found[0].reason


def test_the_name_is_an_entry_point_and_a_cpu_is_left_alone():
    group = importlib.metadata.entry_points(group="torch_dynamo_backends")
    assert group["tlx"].load() is tlx.pytorch.backend
    seen, inputs = [], qkv("cpu", 8, 8)
    options = {"joint_custom_post_pass": seen.append}
    with tlx.pytorch.decisions() as found:
        out = torch.compile(lambda *t: sdpa(*t), backend="tlx", options=options)(*inputs)
    assert torch.equal(out, sdpa(*inputs))
    assert len(seen) == 1
    assert str(found).startswith("tlx replaced 0 of 1 operations\nleft 1 x attention")
    assert "the tensors are on cpu" in found[0].reason


def test_decisions_are_reported_after_an_earlier_compile(simulator):
    inputs = qkv("cpu", 8, 8)
    for _ in range(2):
        torch._dynamo.reset()
        with tlx.pytorch.decisions() as found:
            torch.compile(lambda *t: sdpa(*t), backend="tlx")(*inputs)
        assert [decision.replaced for decision in found] == [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tlx.replace": "all"}, 'use "faster" or'), ({"tlx.report": 1}, "no option 'tlx.report'")],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="tlx", options=options)(torch.ones(1))


def test_a_compiled_operator_still_refuses_a_cpu():
    compiled = torch.compile(tlx.ops.attention, backend="aot_eager", fullgraph=True)
    with pytest.raises(ValueError, match="the tensors are on cpu"):
        compiled(*qkv("cpu"))


@pytest.mark.parametrize(
    ("ours", "theirs", "host", "in_cuda_graph", "replace", "words"),
    [
        (400, 500, (90, 30), False, True, "1.25 times as fast, at 400 us against PyTorch's 500 us"),
        (495, 500, (90, 30), False, False, "not clearly faster"),
        (40, 60, (90, 30), False, False, "a launch takes 90 us"),
        (40, 60, (90, 95), False, True, "1.50 times"),
        (10, 20, (90, 30), False, False, "too short"),
        (10, 20, (90, 30), True, True, "2.00 times"),
    ],
)
def test_the_choice_by_times(monkeypatch, ours, theirs, host, in_cuda_graph, replace, words):
    times = {"ours": ours / 1e6, "theirs": theirs / 1e6}
    monkeypatch.setattr(_choice.timing, "device_times", lambda *a, **k: times)
    launches = {"ours": host[0] / 1e6, "theirs": host[1] / 1e6}
    monkeypatch.setattr(_choice.timing, "host_times", lambda *a, **k: launches)
    verdict = _choice._measure(_choice.Rewrite({}, [], [], []), torch.device("cpu"), in_cuda_graph)
    assert (verdict.replace, words in verdict.reason) == (replace, True), verdict


@pytest.mark.parametrize(("count", "replace"), [(1, True), (2, False)])
def test_each_of_our_calls_needs_its_own_time(monkeypatch, count, replace):
    times = {"ours": 24e-6, "theirs": 43e-6}
    monkeypatch.setattr(_choice.timing, "device_times", lambda *a, **k: times)
    monkeypatch.setattr(_choice.timing, "host_times", lambda *a, **k: {"ours": 0, "theirs": 0})
    graph = torch.fx.Graph()
    ours = [graph.call_function(torch.ops.tlx.matmul.default) for _ in range(count)]
    verdict = _choice._measure(_choice.Rewrite({}, [], ours, []), torch.device("cpu"), False)
    assert (verdict.replace, "too short" in verdict.reason) == (replace, not replace), verdict


@pytest.mark.parametrize("faster", [False, True])
def test_both_ways_are_timed_on_the_same_problem(
    monkeypatch, graph_compiler, graphs, simulator, faster
):
    def device_times(calls, *_, **__):
        assert not torch._C._dispatch_tls_is_dispatch_key_included(
            torch._C.DispatchKey.PythonDispatcher
        )
        results = {name: tree_leaves(call()) for name, call in calls.items()}
        if "ours" in results:
            firsts = (each[0].flatten() for each in results.values())
            torch.testing.assert_close(*firsts, atol=0.1, rtol=0.02)
        return {"theirs": 1.0, "ours": 0.5 if faster else 2.0}

    def block(q, k, v, weight):
        k, v = (tensor.repeat_interleave(2, 1) for tensor in (k, v))
        return torch.nn.functional.gelu(additive(q, k, v).transpose(1, 2).flatten(2) @ weight)

    monkeypatch.setattr(_choice, "_verdicts", {})
    monkeypatch.setattr(_choice._graphs, "compiled_runner", _choice._graphs.runner)  # No C++.
    monkeypatch.setattr(_choice, "is_simulating", lambda: False)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(_choice.timing, "device_times", device_times)
    monkeypatch.setattr(_choice.timing, "host_times", lambda *a, **k: {"ours": 0, "theirs": 0})
    inputs = [*qkv("cpu", 24, 24, heads=(4, 2)), torch.randn(256, 32).bfloat16() / 16]
    with tlx.pytorch.decisions() as found:
        decide(graph_compiler, block, inputs, "attention", policy="faster")
    count = 4 if faster else 5  # A product that loses with its epilogue is tried without.
    assert [(d.replaced, d.speedup) for d in found] == [(faster, 2 if faster else 0.5)] * count
    assert any("tlx" in str(target) for target in graphs[0]) == faster
    assert any("for_cpu" in str(target) or "mm" in str(target) for target in graphs[0]) != faster
