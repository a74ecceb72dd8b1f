"""What cannot work on a target is refused at the user's line, with what to use instead."""

import inspect
import runpy
import textwrap

import pytest
import tlx
import torch
from tlx.host import TRITON
from tlx.targets import AMD, NVIDIA

HEADER = """\
import tlx, triton, triton.language as tl
@triton.jit
def kernel(x, n):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    MFMA: tl.constexpr = tlx.amd_mfma_layout(4, [32, 32, 16], True, [2, 4])
"""
STAGE = "with tlx.warp_pipeline_stage():"
LOOP = f"for i in range(n):\n    {STAGE}\n        tl.store(x, 1.0)\n    {STAGE}\n        "

# The target, a body whose last line is at fault, and part of the message.
REFUSED = [
    ("gfx942", "tlx.async_load(x + at, tiles[0])", "use tl.load and tlx.local_store"),
    ("gfx950", "tlx.async_dot(tiles[0], tiles[1])", "use tl.dot"),
    ("sm90", "tlx.buffer_load(x, at)", "use tl.load"),
    ("sm90", "tlx.require_layout(at, MFMA)", "use tlx.layout"),
    ("gfx950", "tlx.async_amd_descriptor_wait()", "only on gfx1250"),
    ("gfx950", "tlx.barrier_arrive(tlx.alloc_barriers(1), remote_cta_rank=0)", "no clusters"),
    ("gfx950", "tlx.buffer_load(x + at, at)", "one pointer"),
    ("gfx950", "tlx.buffer_load(x, at.to(tl.int64))", "int32 or uint32"),
    ("gfx950", "tlx.buffer_atomic_add(x, at, 1.0)", "in pairs"),
    ("gfx950", "tlx.buffer_load_to_local(tiles[0], x, at + n)", "tl.multiple_of"),
    ("gfx950", "tlx.buffer_load_to_local(tiles[0], x, at, at < n, 1.0)", "mask constant"),
    ("gfx950", "tlx.local_load(tiles[0], rematerialize_coordinates_group=n)", "compile-time"),
    ("gfx942", "tlx.require_layout(at, MFMA)", "gfx942 needs 3"),
    ("gfx950", "tlx.release_layout(at)", "has none"),
    ("gfx950", "tlx.assert_same_layout(tl.load(x + at), MFMA)", "but rhs has"),
    ("gfx950", "tlx.assert_same_layout(tiles[0], tlx.swizzled_layout(3, 3, 3))", "but rhs has"),
    ("gfx950", "tlx.extract_slice(tlx.require_layout(at, MFMA), [8, 8], [8, 8])", "change threads"),
    ("gfx950", f"for i in range(n):\n    {STAGE} tl.store(x, 1.0)", "two or more"),
    ("gfx950", LOOP + "tlx.async_load_wait_group(0)", "between two stages"),
    ("gfx950", LOOP + "for j in range(n): tl.store(x + j, 1.0)", "a loop cannot"),
    ("gfx950", LOOP + "tl.store(x, tl.max(tl.load(x + at)).to(tl.float16))", "between waves"),
]


def kernel_with(body, folder):
    path = folder / "user.py"
    path.write_text(HEADER + textwrap.indent(body, "    ") + "\n")
    return runpy.run_path(str(path))["kernel"], len(path.read_text().splitlines())


@pytest.mark.parametrize(("target", "body", "message"), REFUSED)
def test_refused(target, body, message, tmp_path):
    kernel, line = kernel_with(body, tmp_path)
    with pytest.raises(tlx.CompileError, match=message) as caught:
        tlx.compile(kernel, torch.float16, 3, target=target, num_warps=8)
    assert f"user.py:{line}:" in str(caught.value)


def test_every_primitive_of_one_vendor_names_an_alternative():
    for name in tlx.__all__:
        item = getattr(tlx, name)
        function = item.__init__ if inspect.isclass(item) else item
        targets = getattr(function, "targets", None)
        if targets and not (targets & AMD and targets & NVIDIA):
            assert inspect.getclosurevars(function).nonlocals["instead"], name


def test_lds_is_limited(tmp_path):
    body = "tlx.local_store(tlx.local_alloc((64, 64), tl.int32, 5)[n], at)"
    kernel, _ = kernel_with(body, tmp_path)
    assert tlx.compile(kernel, torch.float16, 3, target="gfx950").report.shared_bytes == 5 * 2**14
    with pytest.raises(tlx.ResourceError, match="gfx942 has 65,536"):
        tlx.compile(kernel, torch.float16, 3, target="gfx942")


def test_a_register_request_is_ignored_aloud(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    body = """with tlx.async_tasks():
    with tlx.async_task("default"): pass
    with tlx.async_task(num_warps=2, registers=232): tl.store(x, 1.0)"""
    with pytest.warns(tlx.KernelWarning, match="every wave the same registers"):
        compiled = tlx.compile(kernel_with(body, tmp_path)[0], torch.float16, 3, target="gfx942")
    assert compiled.report.num_warps == 6


def test_an_address_hint_without_an_address_warns(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    body = "tl.store(x + tlx.require_layout(at, MFMA, late_address_compute=True), 1.0)"
    kernel, line = kernel_with(body, tmp_path)
    with pytest.warns(tlx.KernelWarning, match="address hint has no effect") as caught:
        tlx.compile(kernel, torch.float16, 3, target="gfx950", num_warps=8)
    assert line in [warning.lineno for warning in caught]


def test_operators_name_what_amd_lacks():
    a, offs = torch.zeros(16, 16, dtype=torch.float16), torch.tensor([16], dtype=torch.int32)
    with tlx.simulate("gfx942"), pytest.raises(ValueError, match="no kernel for gfx942, which has"):
        tlx.ops.grouped_matmul(a, a[None], offs)


def test_a_kernel_without_agprs_compiles_or_is_refused(tmp_path):
    """LLVM's own answer is to end the process."""
    options = {"target": "gfx950", "llvm_fn_attrs": "amdgpu-agpr-alloc=0"}
    body = "tl.store(x + at, tl.dot(tlx.local_load(tiles[0]), tlx.local_load(tiles[1])))"
    code = tlx.compile(kernel_with(body, tmp_path)[0], torch.float16, 3, **options).ir["amdgcn"]
    assert "v_mfma" in code and "a[" not in code
    kernel, _ = kernel_with(body, tmp_path)
    with pytest.raises(ValueError, match="it takes 1 or 2 integer"):
        tlx.compile(kernel, torch.float16, 3, target="gfx950", llvm_fn_attrs="amdgpu-agpr-alloc=x")
    if TRITON < (3, 8):  # A later LLVM passes over this limit.
        options["llvm_fn_attrs"] = "amdgpu-num-vgpr=2"
        with pytest.raises(tlx.CompileError, match="LLVM cannot compile this kernel with"):
            tlx.compile(kernel, torch.float16, 3, **options)
