"""Each mistake raises at the user's line, in the user's terms, and prints nothing."""

import importlib.util
import pickle
import re

import pytest
import tlx
import triton
import triton.language as tl
from tlx import targets
from tlx.language._core import primitive
from triton.runtime import OutOfResources

from compiler.marked_lines import descriptor, noted_marks, refused


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@triton.jit
def _adds_unlike_shapes(a):
    return a + tl.zeros((32,), tl.int32)  # <- here


@triton.jit
def in_a_task(out, MISTAKE: tl.constexpr):
    outer = tl.arange(0, 64)
    pair = (outer, 1)
    tiles = tlx.local_alloc((64,), tl.int32, 2)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            leaked = tl.load(out)
            tl.store(out + outer, leaked)
        with tlx.async_task(num_warps=2):
            own = tl.arange(0, 64)
            if MISTAKE == "undefined name":
                tl.store(out, absent)  # noqa: F821  # <- here
            if MISTAKE == "another task's name":
                tl.store(out, leaked)  # <- here
            if MISTAKE == "captured tensor":
                tlx.local_store(tiles[0], outer)  # <- here
            if MISTAKE == "captured tuple":
                tlx.local_store(tiles[0], pair[0])  # <- here
            if MISTAKE == "shapes":
                tl.store(out + own, tl.arange(0, 32))  # <- here
            if MISTAKE == "shapes in a callee":
                _adds_unlike_shapes(own)
            if MISTAKE == "shapes in Triton's library":
                tl.sum(own, axis=3)  # <- here
            if MISTAKE == "buffer's shape":
                tlx.local_store(tiles[0], tl.arange(0, 32))  # <- here
            if MISTAKE == "slot":
                tlx.local_load(tiles[2])  # <- here
            if MISTAKE == "array for buffer":
                tlx.local_load(tiles)  # <- here
            if MISTAKE == "keyword":
                tlx.local_load(tiles[0], relax=True)  # <- here
            if MISTAKE == "unknown primitive":
                tlx.local_lode(tiles[0])  # <- here
            if MISTAKE == "arithmetic on a buffer":
                tl.store(out + own, own + tiles[0])  # <- here


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        ("undefined name", "absent is not defined"),
        ("another task's name", "leaked is not defined"),
        ("captured tensor", "`outer` is a block tensor .* pass it through a buffer"),
        ("captured tuple", "`pair` is a block tensor"),
        ("shapes", "incompatible dimensions"),
        ("shapes in a callee", "incompatible dimensions"),
        ("shapes in Triton's library", "axis"),
        ("buffer's shape", r"int32\[32\], but the destination is a buffer int32\[64\]"),
        ("slot", "the index is 2; it must be from 0 to 1"),
        ("array for buffer", "an array of 2 buffers .* pick one"),
        ("keyword", "unexpected keyword argument 'relax'"),
        ("unknown primitive", "no attribute 'local_lode'"),
        ("arithmetic on a buffer", "buffered_tensor"),
    ],
)
def test_inside_a_task(mistake, pattern):
    refused(in_a_task, pattern, tl.int32, mistake)


@triton.jit
def typo_before_any_primitive():
    tlx.local_aloc((64,), tl.int32, 2)  # <- here


def test_a_misspelt_first_primitive():
    refused(typo_before_any_primitive, "no attribute 'local_aloc'.*local_alloc")


@triton.jit
def _opens_a_region():
    with tlx.async_tasks():  # noqa: SIM117  # <- here
        with tlx.async_task("default"):
            pass


@triton.jit
def structure(n, MISTAKE: tl.constexpr):
    if MISTAKE == "statement":
        with tlx.async_tasks():
            n += 1  # <- here
    if MISTAKE == "stray task":
        with tlx.async_task("default"):  # <- here
            pass
    if MISTAKE == "no default":
        with tlx.async_tasks():  # noqa: SIM117  # <- here
            with tlx.async_task(num_warps=4):
                pass
    if MISTAKE == "as":
        with tlx.async_tasks() as _:  # <- here
            pass
    if MISTAKE == "replica id":
        tlx.async_task_replica_id()  # <- here
    with tlx.async_tasks():
        with tlx.async_task("default"):
            if MISTAKE == "nested":
                _opens_a_region()
        if MISTAKE == "two defaults":
            with tlx.async_task("default"):  # <- here
                pass
        elif MISTAKE == "runtime choice":
            if n > 0:  # <- here
                pass
        elif MISTAKE == "no warps":
            with tlx.async_task():  # <- here
                pass
        elif MISTAKE == "three warps":
            with tlx.async_task(num_warps=3):  # <- here
                pass
        elif MISTAKE == "runtime warps":
            with tlx.async_task(num_warps=n):  # <- here
                pass
        elif MISTAKE == "registers":
            with tlx.async_task(num_warps=4, registers=100):  # <- here
                pass
        elif MISTAKE == "overlap":
            with tlx.async_task(num_warps=4, warp_group_start_id=0):  # <- here
                pass
        elif MISTAKE == "lone cluster barrier":
            with tlx.async_task(num_warps=4):
                tlx.cluster_barrier()  # <- here
        else:
            with tlx.async_task(num_warps=4):
                pass
    if MISTAKE == "exclusive":
        with tlx.async_tasks(exclusive=True):  # <- here
            with tlx.async_task("default"):
                tlx.fence("gpu")
            with tlx.async_task(num_warps=4):
                pass


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        ("statement", "move this statement into a task"),
        ("stray task", "must stand directly under"),
        ("no default", "has 0 async_task"),
        ("as", "takes no `as`"),
        ("replica id", "no replica id outside"),
        ("nested", "regions do not nest"),
        ("two defaults", "has 2 async_task"),
        ("runtime choice", "needs a compile-time condition"),
        ("no warps", r"either async_task\(\"default\"\) or"),
        ("three warps", "num_warps is 3; it must be a power of two"),
        ("runtime warps", "num_warps must be a compile-time integer"),
        ("registers", "100 registers .* multiple of 8"),
        ("overlap", "warp 0 already belongs to the default task"),
        ("lone cluster barrier", "every task must call cluster_barrier"),
        ("exclusive", "exclusive, but the kernel has 2"),
    ],
)
def test_task_structure(mistake, pattern):
    refused(structure, pattern, 2, mistake)


@triton.jit
def workers(WARPS: tl.constexpr, COPIES: tl.constexpr):
    with tlx.async_tasks():  # <- here
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=WARPS, replicate=COPIES):
            pass


def test_too_many_workers():
    refused(workers, "need 36 warps; a CTA has at most 32", 8, 4, error=tlx.ResourceError)
    refused(workers, "15 worker copies; at most 14", 1, 15, error=tlx.ResourceError)
    refused(workers, "num_warps to be a multiple of 4, not 2", 4, 1, num_warps=2)
    refused(workers, "num_ctas is 2; .* ctas_per_cga", 4, 1, num_ctas=2)


@triton.jit
def returns(n):
    with tlx.async_tasks():  # <- here
        with tlx.async_task("default"):
            if n > 0:
                return
        with tlx.async_task(num_warps=4):
            pass


def test_return_in_a_task():
    refused(returns, "a task cannot `return`", 2)


@triton.jit
def buffers(out, STAGES: tl.constexpr, ROWS: tl.constexpr = 128):
    small = tlx.local_alloc((64, 64), tl.float32, 2)
    large = tlx.local_alloc((ROWS, 128), tl.float16, STAGES)  # <- here
    done = tlx.alloc_barriers(3)
    tlx.barrier_wait(done[0], 1)
    tl.store(out, tl.sum(tlx.local_load(small[0])) + tl.sum(tlx.local_load(large[0][0])))


def test_shared_memory_over_the_limit():
    pattern = r"needs 262,\d+ bytes of shared memory, but sm90 has 232,448"
    error = refused(buffers, pattern, tl.float32, 7, error=tlx.ResourceError)
    rows = {line.split()[0]: line.split()[-1] for line in error.reason.splitlines()[2:]}
    assert (rows["small"], rows["large"], rows["done"]) == ("32,768", "229,376", "24")
    assert isinstance(error, OutOfResources)  # What the autotuner skips.
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@triton.jit
def crowded(x, out, STAGES: tl.constexpr, ROWS: tl.constexpr, CAUSE: tl.constexpr):
    ring = tlx.local_alloc((1024,), tl.float32, STAGES)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tl.store(out, tl.sum(tl.load(x + tl.arange(0, 1024))))
        with tlx.async_task(num_warps=8):
            at = tl.arange(0, ROWS * 128)
            tile = tl.load(x + at)
            if CAUSE == "gather":
                tile = tl.gather(tile, at * 5 % (ROWS * 128), 0)  # <- here
            if CAUSE == "descriptor":
                desc = tl.make_tensor_descriptor(out, [ROWS, 128], [128, 1], [ROWS, 128])
                desc.store([0, 0], tile.reshape(ROWS, 128))  # <- here
            tl.store(x + at, tile)
    tl.store(out + tl.arange(0, 1024), tlx.local_load(ring[tl.program_id(0)]))


@pytest.mark.parametrize(
    ("chip", "cause"), [("sm90", "gather"), ("sm90", "descriptor"), ("gfx942", "gather")]
)
def test_an_overflow_by_scratch_is_at_the_line_that_needs_it(chip, cause):
    stages = targets.TARGETS[chip].shared_bytes // 4096 - 4
    pattern = "this line takes 32,768 bytes of scratch for "
    arguments = tl.float32, tl.float32, stages, 64, cause
    error = refused(crowded, pattern, *arguments, error=tlx.ResourceError, target=chip)
    assert cause[:4] in error.where.text
    assert re.search(r"test_errors.py:\d+: \d+ bytes of scratch for a reduction", error.reason)


@triton.jit
def stores_a_scalar(x, VALUE: tl.constexpr):
    cell = tlx.local_alloc((1,), tl.int8, 1)[0]
    tlx.local_store(cell, tl.load(x) if VALUE is None else VALUE)  # <- here


@pytest.mark.parametrize(
    ("value", "pattern"),
    [
        (None, "a runtime fp32 scalar, but the destination is .* convert it"),
        (0.5, "src is 0.5, but the destination holds int8"),
        (128, "integers from -128 to 127"),
        ("1", "must be a register tensor"),
    ],
)
def test_a_scalar_must_suit_its_buffer(value, pattern):
    refused(stores_a_scalar, pattern, tl.float32, value)


@pytest.mark.parametrize(("stages", "rows"), [(2**17, 128), (2**21, 128), (1, 2**20), (2**30, 8)])
def test_shared_memory_far_over_the_limit(stages, rows):
    refused(buffers, "shared memory", tl.float32, stages, rows, error=tlx.ResourceError)


@triton.jit
def named(ID: tl.constexpr):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tlx.named_barrier_wait(ID, 256)  # <- here
        with tlx.async_task(num_warps=4):  # <- worker
            tlx.named_barrier_arrive(ID, 256)


def test_named_barrier_ids():
    refused(named, "named barrier 0 to sync the default warps; ids 3 to 15 are free", 0)
    refused(named, "named barrier 1 to enter and leave", 1)
    assert noted_marks(str(refused(named, "named barrier 2 to sync", 2))) == ["worker"]
    refused(named, "bar is 16; it must be from 0 to 15", 16)
    assert "bar.arrive" in tlx.compile(named, 3).ir["ptx"]


@triton.jit
def copies(desc, ROWS: tl.constexpr, DTYPE: tl.constexpr, OFFSETS: tl.constexpr):
    tiles, full = tlx.local_alloc((ROWS, 64), DTYPE, 1), tlx.alloc_barriers(1)
    tlx.async_descriptor_load(desc, tiles[0], OFFSETS, full[0])  # <- here


@pytest.mark.parametrize(
    ("rows", "dtype", "offsets", "pattern"),
    [
        (32, tl.float16, (0, 0), r"tile is fp16\[64, 64\], but result is a buffer fp16\[32, 64\]"),
        (64, tl.float32, (0, 0), r"tile is fp16\[64, 64\], but result is a buffer fp32\[64, 64\]"),
        (64, tl.float16, (0, 4), "the last offset is 4; .* multiple of 8"),
        (64, tl.float16, (0,), "offsets has 1 entries; it must have 2"),
    ],
)
def test_tma_tiles(rows, dtype, offsets, pattern):
    refused(copies, pattern, descriptor(64, 64), rows, dtype, offsets)


@triton.jit
def window(OFFSET: tl.constexpr):
    tiles = tlx.local_alloc((64, 64), tl.float16, 1)
    tlx.local_slice(tiles[0], (OFFSET, 0), (16, 64))  # <- here


def test_slice_offsets():
    refused(window, "offset 8 in dimension 0 must be a multiple of the window's 16", 8)
    refused(window, r"the window \[64, 80\) leaves dimension 0", 64)


@triton.jit
def conflicts(out, desc, MISTAKE: tl.constexpr):
    full = tlx.alloc_barriers(1)
    plain: tl.constexpr = tlx.swizzled_layout.make_default(2)
    if MISTAKE == "two uses":
        tile = tlx.local_alloc((64, 64), tl.float16, 1)[0]
        tlx.async_store(out, tile, 8192)  # <- here
        product = tlx.async_dot(tile, tile)  # <- other
        tl.store(out, tl.sum(tlx.async_dot_wait(0, product)))
    if MISTAKE == "explicit":
        tile = tlx.local_alloc((64, 64), tl.float16, 1, layout=plain)[0]  # <- other
        product = tlx.async_dot(tile, tile)  # <- here
        tl.store(out, tl.sum(tlx.async_dot_wait(0, product)))
    if MISTAKE == "descriptor":
        mma: tl.constexpr = tlx.nv_mma_shared_layout_encoding.make_default((64, 64), tl.float16)
        first = tlx.local_alloc((64, 64), tl.float16, 1, layout=mma)
        second = tlx.local_alloc((64, 64), tl.float16, 1, layout=plain)
        tlx.async_descriptor_load(desc, first[0], (0, 0), full[0])  # <- other
        tlx.async_descriptor_load(desc, second[0], (0, 0), full[0])  # <- here


@pytest.mark.parametrize("mistake", ["two uses", "explicit", "descriptor"])
def test_conflicting_layouts_name_both_uses(mistake):
    error = refused(conflicts, "conflicting layouts", tl.float16, descriptor(64, 64), mistake)
    assert noted_marks(str(error)) == ["other"]


@primitive("tcgen05", instead="tl.dot")
def foreign():
    """Stands for any primitive of other hardware."""


@triton.jit
def lacking(desc, MISTAKE: tl.constexpr):
    if MISTAKE == "primitive":
        foreign()  # <- here
    if MISTAKE == "storage":
        tlx.local_alloc((128, 64), tl.float32, 1, tlx.storage_kind.tmem)  # <- here
    tile, full = tlx.local_alloc((64, 64), tl.float16, 1), tlx.alloc_barriers(1)
    tlx.async_descriptor_load(desc, tile, (0, 0), full, two_ctas=True)  # <- here


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        ("primitive", "does not exist on sm90, only on sm100, sm103, sm110; use tl.dot"),
        ("storage", "tmem"),
        ("two_ctas", "two_ctas .*sm90"),
    ],
)
def test_what_the_target_lacks(mistake, pattern):
    refused(lacking, pattern, descriptor(64, 64), mistake)


def test_an_unsupported_gpu(monkeypatch):
    from tlx.compiler import api

    with monkeypatch.context() as patch:
        ampere = targets.Target("sm80", "cuda", 80, 32, 166_912)
        patch.setattr(api, "target_named", lambda name: ampere)
        with pytest.raises(tlx.CompileError, match="cannot compile for sm80; it supports sm90"):
            tlx.compile(window, 0)


@triton.jit
def strided(source, stride):
    tiles = tlx.local_alloc((128,), tl.float16, 1)
    tlx.async_load(source + tl.arange(0, 128) * stride, tiles[0])  # <- here


def test_a_copy_that_is_too_narrow():
    refused(strided, "async_load copies 4 bytes or more .* tl.multiple_of", tl.float16, 3)


@triton.jit
def merges(n, MISTAKE: tl.constexpr):
    wide, narrow = tlx.local_alloc((64,), tl.int32, 2), tlx.local_alloc((32,), tl.int32, 2)
    chosen = wide[0]
    if MISTAKE == "if":  # noqa: SIM102
        if n > 0:  # <- here
            chosen = narrow[0]
    if MISTAKE == "loop":
        for i in range(n):
            chosen = narrow[i]  # <- here
    tlx.local_load(chosen)


def test_unlike_buffers_in_one_variable():
    refused(merges, r"int32\[64\].*int32\[32\]", 2, "if")
    refused(merges, "one variable with a value of another shape", 2, "loop")


@triton.jit
def asserts(N: tl.constexpr):
    tlx.alloc_barriers(1)
    tl.static_assert(N > 1, "N is too small")


def test_static_assert_keeps_the_class_that_the_autotuner_skips():
    with pytest.raises(triton.compiler.errors.CompileTimeAssertionFailure) as caught:
        tlx.compile(asserts, 1)
    assert str(caught.value).startswith(f"{__file__}:")
    assert "N is too small" in str(caught.value)


@pytest.mark.parametrize("folder", ["my kernels", "café 核", "it's x:1:2"])
def test_awkward_paths(folder, tmp_path):
    copy = tmp_path / folder / "größe.py"
    copy.parent.mkdir()
    with open(__file__, encoding="utf-8") as source:
        copy.write_text(source.read(), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("copied", copy)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    errors = [
        refused(module.window, "must be a multiple", 8),  # From the front end,
        refused(module.named, "named barrier 2", 2),  # from tlx-opt,
        refused(module.strided, "4 bytes or more", tl.float16, 3),  # from Triton's passes,
        refused(module.buffers, "shared memory", tl.float32, 7),  # and from the report.
    ]
    assert {error.file for error in errors} == {str(copy)}
    assert tlx.compile(module.buffers, tl.float32, 1).report.buffers[0].where.file == str(copy)


@pytest.mark.parametrize(
    ("script", "pattern"),
    [(None, "cannot run .* reinstall triton-tlx"), ("kill -SEGV $$", "a bug in TLX")],
)
def test_a_broken_tlx_opt(script, pattern, tmp_path, monkeypatch):
    program = tmp_path / "tlx-opt"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    monkeypatch.setenv("TLX_OPT", str(program))
    with pytest.raises(tlx.CompileError, match=pattern):
        tlx.compile(window, 0)
