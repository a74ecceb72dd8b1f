"""Bad kernels get the same error, at the same line, from the compiler and the simulator."""

import linecache

import pytest
import tlx
import triton
import triton.language as tl

TMEM = tl.constexpr(tlx.storage_kind.tmem)


@triton.jit
def bad(CASE: tl.constexpr):
    """The line that ends with a case's name is the one at fault."""
    a, b = tlx.local_alloc((128, 64), tl.float16, 1), tlx.local_alloc((64, 64), tl.float16, 1)
    bytes_ = tlx.local_alloc((128, 128), tl.uint8, 1)
    acc = tlx.local_alloc((128, 64), tl.float32, 1, TMEM)
    scales = tlx.local_alloc((128, 8), tl.uint8, 1, TMEM)
    tlx.local_store(a, tl.zeros((128, 64), tl.float16))
    tlx.local_store(b, tl.zeros((64, 64), tl.float16))
    if CASE == "rows":
        tlx.local_alloc((32, 64), tl.float32, 1, TMEM)  # rows
    if CASE == "narrow":
        tlx.local_alloc((128, 1), tl.float16, 1, TMEM)  # narrow
    if CASE == "index":
        tlx.local_view(acc[0], 1)  # index
    if CASE == "trans":
        tlx.local_trans(acc)  # trans
    if CASE == "slice":
        tlx.subslice(acc, 48, 32)  # slice
    if CASE == "shared_slice":
        tlx.subslice(a, 0, 32)  # shared_slice
    if CASE == "some_rows":
        tlx.local_slice(acc, [64, 0], [64, 64])  # some_rows
    if CASE == "larger":
        tlx.local_reinterpret(acc, tl.float16, [128, 256])  # larger
    if CASE == "reuse":
        tlx.local_alloc((128, 64), tl.float32, 1, TMEM, reuse=a)  # reuse
    if CASE == "warps":
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=2):
                tlx.local_load(acc)  # warps
    if CASE == "registers":
        tlx.async_dot(tlx.local_load(a), b, acc)  # registers
    if CASE == "no_acc":
        tlx.async_dot(a, b)  # no_acc
    if CASE == "acc_shape":
        tlx.async_dot(a, b, tlx.subslice(acc, 0, 32))  # acc_shape
    if CASE == "no_cluster":
        tlx.async_dot(a, b, acc, two_ctas=True)  # no_cluster
    if CASE == "wait":
        tlx.async_dot_wait(0, tlx.local_load(a))  # wait
    if CASE == "mixed":
        tlx.async_dot_scaled(bytes_, bytes_, acc, scales, "e2m1", scales, "e4m3")  # mixed
    if CASE == "blocks":
        tlx.tmem_copy(bytes_, scales)  # blocks
    if CASE == "phase":
        tlx.clc_consumer(tlx.clc_create_context(1))  # phase
    if CASE == "punned" or CASE == "in_tree":
        spec = tlx.storage_alias_spec(TMEM)
        halves = tlx.local_alloc((128, 64), tl.float16, 1, TMEM, reuse=spec)
        tlx.async_dot(a, b, halves, False, out_dtype=tl.float16)
        if CASE == "punned":
            tlx.local_reinterpret(halves, tl.int16)  # punned
        spec.set_buffer_overlap(tlx.reuse_group(halves))  # in_tree
    if CASE == "too_many":
        tlx.local_alloc((128, 256), tl.float32, 2, TMEM)  # too_many


MESSAGES = {
    "rows": r"must be \[64, n\] or \[128, n\]",
    "narrow": "rows of 1 to 512 cells",
    "index": "take columns of it with tlx.subslice",
    "trans": "must be in shared memory",
    "slice": r"\[48, 80\) must lie inside",
    "shared_slice": "storage_kind.tmem",
    "some_rows": "must keep all 128 rows",
    "larger": "takes 128 columns, but .* has 64",
    "reuse": "reuse lives in storage_kind.smem",
    "warps": "task of 4 or 8 warps",
    "registers": "local_store it to a buffer",
    "no_acc": "acc must be a buffer",
    "acc_shape": r"the product is fp32\[128, 64\]",
    "no_cluster": r"ctas_per_cga=\(2, 1, 1\)",
    "wait": "use mBarriers or tlx.tcgen05_commit",
    "mixed": "with K halved where it is e2m1",
    "blocks": r"\[1, 1, 2, 2, 256\]",
    "phase": "start it at 0",
    "punned": "accumulator of fp16 .* cannot be reinterpreted",
    "in_tree": "accumulator of fp16 .* cannot be in an overlap tree",
    "too_many": r"(?s)584 columns of tensor memory.* has 512.*acc.*scales",
}


def compile_for(target, kernel, *args):
    tlx.compile(kernel, *args, target=target)


def simulate_on(target, kernel, *args):
    with tlx.simulate(target):
        kernel[(1,)](*args)


def assert_refused(way, target, kernel, case, message):
    with pytest.raises(tlx.CompileError, match=message) as caught:
        way(target, kernel, case)
    assert linecache.getline(__file__, caught.value.line).strip().endswith(f"# {case}")
    assert isinstance(caught.value, tlx.ResourceError) == (case == "too_many")


@pytest.mark.parametrize("way", [compile_for, simulate_on])
@pytest.mark.parametrize("case", MESSAGES)
def test_on_blackwell(way, case):
    assert_refused(way, "sm100", bad, case, MESSAGES[case])


@triton.jit
def bad_padding(CASE: tl.constexpr):
    tiles, fp8 = tlx.local_alloc((128, 64), tl.uint8, 2), tlx.local_alloc((128, 128), tl.uint8, 1)
    acc = tlx.local_alloc((128, 128), tl.float32, 1, TMEM)
    scales, bar = tlx.local_alloc((128, 4), tl.uint8, 1, TMEM), tlx.alloc_barriers(1)
    base = tl.program_id(0).to(tl.int64).to(tl.pointer_type(tl.uint8))
    desc = tl.make_tensor_descriptor(base, [128, 128], [128, 1], [128, 64])
    tlx.async_descriptor_load(desc, tiles[0], [0, 0], bar)
    tlx.async_dot_scaled(tiles[0], fp8, acc, scales, "e2m1", scales, "e4m3")
    if CASE == "alias":
        tlx.local_alloc((128, 64), tl.uint8, 1, reuse=tiles)  # alias
    if CASE == "narrow":
        tlx.local_load(tlx.local_slice(tiles[0], [0, 0], [128, 32]))  # narrow
    if CASE == "reshape":
        tlx.local_load(tlx.local_reshape(tiles[0], [64, 128]))  # reshape
    if CASE == "store":
        tlx.async_descriptor_store(desc, tiles[1], [0, 0])  # store
    if CASE == "both":
        b = tlx.local_trans(tiles[1])
        tlx.async_dot_scaled(tiles[0], b, acc, scales, "e2m1", scales, "e2m1")  # both
    if CASE == "offset":
        tlx.async_descriptor_load(desc, tiles[1], [0, 32], bar)  # offset
    if CASE == "shared":
        tlx.local_store(tiles[1], desc.load([0, 0]))  # shared
    if CASE == "slot":
        again = tlx.reinterpret_tensor_descriptor(  # slot
            tlx.allocate_tensor_descriptor(1), [128, 64], tl.uint8
        )
        tlx.async_descriptor_load(again, tiles[1], [0, 0], bar)


PADDING_RULES = {
    "alias": "neither reuse= nor layout=",
    "narrow": "needs 64 bytes along K",
    "reshape": "must keep its rows",
    "store": "can load nothing else",
    "both": "give this another buffer",
    "offset": "multiple of 64, not 32",
    "shared": "can load nothing else",
    "slot": "cannot be read from a slot",
}


@pytest.mark.parametrize("case", PADDING_RULES)
def test_the_compiler_refuses_what_padded_fp4_cannot_do(case):
    assert_refused(compile_for, "sm100", bad_padding, case, PADDING_RULES[case])


def test_the_simulator_cannot_alias_an_accumulator_whose_layout_it_learned_late():
    @triton.jit
    def kernel(ALIASED: tl.constexpr):
        a, acc = (
            tlx.local_alloc((64, 64), tl.float16, 1),
            tlx.local_alloc((64, 64), tl.float16, 8, TMEM),
        )
        tlx.local_store(a, tl.zeros((64, 64), tl.float16))
        tlx.local_store(acc[0], tl.zeros((64, 64), tl.float16))
        tlx.async_dot(a, a, acc[0], out_dtype=tl.float16)
        tlx.local_alloc((128, 1), tl.float32, 1, TMEM, reuse=acc if ALIASED else None)

    with pytest.raises(tlx.CompileError, match="start it with use_acc=False"):
        simulate_on("sm100", kernel, True)
    with pytest.raises(tlx.ResourceError, match="513 columns"):
        simulate_on("sm100", kernel, False)


@triton.jit
def blackwell_only(CASE: tl.constexpr):
    a, bar = tlx.local_alloc((64, 64), tl.float16, 1), tlx.alloc_barriers(1)
    if CASE == "tmem":
        tlx.local_alloc((128, 64), tl.float32, 1, TMEM)  # tmem
    if CASE == "commit":
        tlx.tcgen05_commit(bar)  # commit
    if CASE == "subslice":
        tlx.subslice(a, 0, 32)  # subslice
    if CASE == "copy":
        tlx.tmem_copy(a, a)  # copy
    if CASE == "scaled":
        tlx.async_dot_scaled(a, a, a, a, "e4m3", a, "e4m3")  # scaled
    if CASE == "pair":
        tlx.async_dot(a, a, two_ctas=True)  # pair
    if CASE == "clc":
        tlx.clc_create_context(1)  # clc
    if CASE == "round":
        tlx.stoch_round(a, tl.float16, a)  # round


ALTERNATIVES = {
    "tmem": "use storage_kind.smem",
    "commit": "use tlx.async_dot_wait",
    "subslice": "use tlx.local_slice",
    "copy": "use tlx.local_load",
    "scaled": "use tl.dot_scaled",
    "pair": "multicast_targets",
    "clc": "tl.num_programs",
    "round": r"use src.to\(dst_ty\)",
}


@pytest.mark.parametrize("way", [compile_for, simulate_on])
@pytest.mark.parametrize("case", ALTERNATIVES)
def test_hopper_names_the_alternative(way, case):
    assert_refused(way, "sm90", blackwell_only, case, ALTERNATIVES[case])


def test_a_tensor_memory_layout_only_describes():
    layout = tlx.tensor_memory_layout_encoding.make_default((128, 64))
    assert (layout.blockM, layout.blockN, layout.ctaMode) == (128, 64, tlx.TMemCTAMode.DEFAULT)

    @triton.jit
    def kernel(LAYOUT: tl.constexpr):
        tlx.local_alloc((128, 64), tl.float32, 1, TMEM, layout=LAYOUT)

    with pytest.raises(tlx.CompileError, match="the dots decide it"):
        simulate_on("sm100", kernel, layout)


def test_a_blocking_paired_dot_in_the_odd_cta_alone_is_refused():
    @triton.jit
    def kernel():
        tile = tlx.local_alloc((64, 64), tl.float16, 1)
        acc = tlx.local_alloc((64, 128), tl.float32, 1, TMEM)
        if tlx.cluster_cta_rank() % 2 == 1:
            tlx.async_dot(tile, tile, acc, False, two_ctas=True)

    with pytest.raises(tlx.CompileError, match="never starts") as caught:
        tlx.compile(kernel, target="sm100", ctas_per_cga=(2, 1, 1))
    assert "async_dot" in caught.value.where.text
