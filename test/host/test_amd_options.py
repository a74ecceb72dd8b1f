"""The launch options that steer LLVM, and that kernels without them compile as before."""

import os
import subprocess
import sys
import warnings

import pytest
import tlx
import torch
import triton
import triton.language as tl
from language.amd.test_primitives import grid_of


@triton.jit
def kernel(a, b, out, steps):
    tile = tlx.local_alloc((64, 64), tl.float16, 1)
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        tlx.local_store(tile, tl.load(a + step * 4096 + grid_of(64, 64)))
        acc = tl.dot(tlx.local_load(tile), tl.load(b + step * 4096 + grid_of(64, 64)), acc)
    tl.store(out + grid_of(64, 64), acc)


def build(**options):
    return tlx.compile(kernel, torch.half, torch.half, torch.float, 3, target="gfx942", **options)


def test_function_attributes():
    llir = build(llvm_fn_attrs="amdgpu-sched-strategy=iterative-ilp").ir["llir"]
    assert '"amdgpu-sched-strategy"="iterative-ilp"' in llir


def test_instruction_groups():
    options = {"enable_sched_group_barrier_scheduler": 1, "sched_group_barrier_mfma_per_dwordx4": 2}
    # Two tiles of 8 KB are four 16-byte loads for each of 256 threads.
    assert build(**options).ir["llir"].count("sched.group.barrier(i32 8, i32 2, i32 0)") == 4


@pytest.mark.parametrize(
    "name",
    [
        "reverse_local_assignment",
        "regclass_priority_trumps_globalness",
        "sink_insts_to_avoid_spills",
        "TRITON_DISABLE_POST_MISCHED",
    ],
)
def test_a_switch_changes_the_code_or_warns(name, monkeypatch, tmp_path):
    usual = build().ir["amdgcn"]
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if name.isupper():
        monkeypatch.setenv(name, "1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        changed = build(**({} if name.isupper() else {name: True})).ir["amdgcn"] != usual
    assert changed != any(f"{name} has no effect" in str(warning.message) for warning in caught)
    assert changed or not name.isupper()
    monkeypatch.delenv(name, raising=False)
    assert build().ir["amdgcn"] == usual  # The switch did not stay on.


@pytest.mark.parametrize(
    "options",
    [
        {"sched_group_barrier_mfma_per_dwordx4": 0},
        {"reverse_local_assignment": "yes"},
        {"ctas_per_cga": (2, 1, 1)},
    ],
)
def test_bad_values(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        build(**options)


PLAIN = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
if sys.argv[1] == "with":
    import tlx

@triton.jit
def plain(x, steps):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for step in range(steps):
        acc = tl.dot(tl.load(x + step * 1024 + at), tl.load(x + at), acc)
    tl.store(x + at, acc.to(tl.float16))

source = triton.compiler.ASTSource(plain, {"x": "*fp16", "steps": "i32"})
for arch in ("gfx942", "gfx950"):
    print(triton.compile(source, target=GPUTarget("hip", arch, 64)).asm["amdgcn"])
"""


def test_importing_tlx_leaves_a_plain_kernel_as_it_was(tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN)

    def assembly(mode):
        env = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path / mode)}
        command = [sys.executable, tmp_path / "plain.py", mode]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    without = assembly("without")
    assert "v_mfma" in without and assembly("with") == without


def test_compiling_needs_no_pytorch(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "class NoTorch:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'torch': raise ModuleNotFoundError(name=name)\n"
        "sys.meta_path.insert(0, NoTorch)\n"
        "import tlx, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def kernel(out):\n"
        "    tl.store(out, tlx.thread_id(0))\n"
        "print(tlx.compile(kernel, tl.int32, target='gfx942').ir['amdgcn'])\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "s_endpgm" in done.stdout, done.stderr
