"""Turning the simulator on and off, and the ways to launch a kernel in it."""

import os
import pickle
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support import ROOT

from sim.kernels import check_gemm, line_of


def run_python(tmp_path, source, stdin="", **environment):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(source))
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))
    env = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": path, **environment}
    done = subprocess.run(
        [sys.executable, script], env=env, input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


INTERPRETED = """
    import torch, triton, triton.language as tl
    from triton.language.core import _aggregate

    @_aggregate
    class Pair:
        x: tl.tensor

        def __init__(self, x):
            self.x = x

        @triton.jit
        def total(self):
            return self.x.sum()

    @triton.autotune([triton.Config({"N": 16}), triton.Config({"N": 32})], key=[])
    @triton.jit
    def tuned(x, out, N: tl.constexpr):
        buffer = tlx.local_alloc((N,), tl.bfloat16, 1)
        tlx.local_store(buffer[0], tl.load(x + tl.arange(0, N)))
        tl.store(out, Pair(tlx.local_load(buffer[0])).total())

    out = torch.zeros(1)
    tuned[(1,)](torch.full((32,), 1.5, dtype=torch.bfloat16), out)
    print(tlx.is_simulating(), out.item())
"""


def test_interpret_with_tlx_imported_before_the_variable_is_set(tmp_path):
    head = """
    import os, sys, tlx
    print(sorted({"torch", "numpy", "tlx.sim.simulator"} & set(sys.modules)), tlx.is_simulating())
    os.environ["TRITON_INTERPRET"] = "1"
    """
    assert run_python(tmp_path, head + INTERPRETED).splitlines() == ["[] False", "True 24.0"]


def test_interpret_with_tlx_imported_after_a_stock_launch(tmp_path):
    (tmp_path / "plain.py").write_text(
        textwrap.dedent("""
        import torch, triton, triton.language as tl

        @triton.jit
        def square(x):
            offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
            tile = tl.load(x + offsets) + tl.zeros((16, 16), tl.float32)
            tl.store(x + offsets, tl.dot(tile, tile))

        def keeps_fp32():
            x = torch.eye(16) * (1 + 2**-12)
            square[(1,)](x)
            return x[0, 0].item() > 1
        """)
    )
    head = """
    import plain
    plain.keeps_fp32()
    import tlx, sim.kernels
    sim.kernels.check_gemm()
    print(plain.keeps_fp32())  # A kernel that knows nothing of TLX stays with Triton.
    """
    output = run_python(tmp_path, head + INTERPRETED, TRITON_INTERPRET="1")
    assert output.splitlines() == ["True", "True 24.0"]


@pytest.mark.sweep
def test_interpret_with_functions_that_call_each_other():
    tutorial = ROOT / "tutorials/04_flash_attention.py"
    env = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, tutorial], env=env, capture_output=True, text=True)
    assert "matches PyTorch" in done.stdout, done.stderr


def test_pdb_stops_inside_a_worker(tmp_path):
    source = """
    import triton, triton.language as tl, tlx

    @triton.jit
    def kernel():
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=4):
                x = tl.arange(0, 4)
                breakpoint()
                print("after", x)

    with tlx.simulate():
        kernel[(1,)]()
    """
    output = run_python(tmp_path, source, stdin="p x * 2\ncontinue\n")
    assert "[0 2 4 6]" in output
    assert "after [0 1 2 3]" in output


def snapshot():
    owners = (tl, tl.core, tl.tensor, tl.dtype, triton.JITFunction, triton.runtime.Autotuner)
    return [dict(vars(owner)) for owner in owners], threading.active_count()


@triton.jit
def hang():
    never = tlx.alloc_barriers(1)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tlx.barrier_wait(never[0], 0)
        with tlx.async_task(num_warps=1, replicate=3):
            tlx.barrier_wait(never[0], 0)


def test_everything_is_restored_even_after_a_failure():
    with tlx.simulate():
        check_gemm()  # Python caches a few things on classes at first use.
    before = snapshot()
    with pytest.raises(tlx.DeadlockError), tlx.simulate():
        assert tlx.is_simulating()
        check_gemm()
        hang[(1,)]()
    assert snapshot() == before
    assert not tlx.is_simulating()


def test_the_same_kernel_compiles_after_it_was_simulated():
    args = torch.zeros(1, dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
    with tlx.simulate():
        take_tickets[(1,)](*args)
    assert args[0].item() == 4
    assert tlx.compile(take_tickets, *args, target="sm90").binary


def test_errors_survive_pickling():
    with pytest.raises(tlx.DeadlockError) as caught, tlx.simulate():
        hang[(1,)]()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.stuck, copy.line) == (
        str(caught.value),
        caught.value.stuck,
        line_of(hang, "barrier_wait"),
    )


def test_settings_are_checked(monkeypatch):
    with pytest.raises(ValueError, match="no target 'sm12'"), tlx.simulate(target="sm12"):
        pass
    monkeypatch.setenv("TLX_TARGET", "sm13")
    with pytest.raises(ValueError, match="no target 'sm13'"), tlx.simulate():
        pass


@triton.jit
def take_tickets(counter, order):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tl.store(order + tl.atomic_add(counter, 1), 3)
        with tlx.async_task(num_warps=1, replicate=3):
            tl.store(order + tl.atomic_add(counter, 1), tlx.async_task_replica_id())


def test_the_seed_alone_decides_the_schedule():
    def order(seed):
        counter, tickets = torch.zeros(1, dtype=torch.int32), torch.empty(4, dtype=torch.int32)
        with tlx.simulate(seed=seed):
            take_tickets[(1,)](counter, tickets)
        return tuple(tickets.tolist())

    orders = [order(seed) for seed in range(8)]
    assert orders == [order(seed) for seed in range(8)]
    assert len(set(orders)) > 3


@triton.jit
def add_block(total, BLOCK: tl.constexpr, STAGES: tl.constexpr, HALF: tl.constexpr):
    tl.static_assert(BLOCK > 1, "too small")
    buffers = tlx.local_alloc((BLOCK,), tl.float32, STAGES)
    tlx.local_store(buffers[0], tl.full((BLOCK,), 1, tl.float32))
    tl.atomic_add(total, tl.sum(tlx.local_load(buffers[0])) + HALF * tlx.cluster_size_1d())


def test_autotune_skips_what_does_not_fit_and_remembers_nothing():
    configs = [
        triton.Config({"BLOCK": 1, "STAGES": 1}),
        triton.Config({"BLOCK": 1024, "STAGES": 64}),
        triton.Config({"BLOCK": 64, "STAGES": 2}, ctas_per_cga=(2, 1, 1)),
    ]
    halved = triton.heuristics({"HALF": lambda args: args["BLOCK"] // 2})(add_block)
    tuned, total = triton.autotune(configs, key=[])(halved), torch.zeros(1)
    with tlx.simulate():
        tuned[lambda meta: (meta["STAGES"],)](total)
    assert total.item() == 2 * (64 + 32 * 2)
    assert tuned.best_config is configs[2]
    assert not tuned.cache


def test_too_much_shared_memory_names_the_buffer():
    with pytest.raises(tlx.ResourceError, match=r"262144  buffers") as caught, tlx.simulate():
        add_block[(1,)](torch.zeros(1), 1024, 64, 0)
    assert caught.value.line == line_of(add_block, "local_alloc")


def test_the_grid_must_hold_whole_clusters():
    with pytest.raises(ValueError, match="multiple of the cluster"), tlx.simulate():
        take_tickets[(3,)](torch.zeros(1), torch.zeros(4), ctas_per_cga=(2, 1, 1))


def test_torch_compile_does_not_trace_the_simulator():
    @triton.jit
    def increment(x):
        tl.store(x, tl.load(x) + 1)

    def twice_the_next(x):
        increment[(1,)](x)
        return x * 2

    with tlx.simulate():
        assert torch.compile(twice_the_next, backend="eager")(torch.ones(1)).item() == 4


def test_a_misspelt_launch_option_is_refused():
    @triton.jit
    def nothing(x):
        pass

    with tlx.simulate(), pytest.raises(tlx.CompileError, match="did you mean `num_warps`"):
        nothing[(1,)](torch.ones(1), num_warp=8)
