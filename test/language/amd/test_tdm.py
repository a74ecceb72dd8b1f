"""gfx1250's tile copies and layouts. Before Triton 3.8 they are only simulated."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from compiler.marked_lines import refused
from support.tiles import assert_equal, blank, dump, sample, tiles
from tlx.host import TRITON

pytestmark = [pytest.mark.needs("tdm"), *[pytest.mark.not_compiled] * (TRITON < (3, 8))]


@triton.jit
def matmul(a, b, c, M, N, K, LAST_WAIT: tl.constexpr = 0, PENDING: tl.constexpr = 2):
    a_desc = tl.make_tensor_descriptor(a, [M, K], [K, 1], [64, 32])
    b_desc = tl.make_tensor_descriptor(b, [N, K], [K, 1], [64, 32])
    c_desc = tl.make_tensor_descriptor(c, [M, N], [N, 1], [64, 64])
    a_tiles, b_tiles = (
        tlx.local_alloc((64, 32), tl.float16, 2),
        tlx.local_alloc((64, 32), tl.float16, 2),
    )
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    b_desc = tlx.update_tensor_descriptor(b_desc, add_offsets=[column, 0], clamp_bounds=True)
    tlx.async_amd_descriptor_load(a_desc, a_tiles[0], [row, 0])
    tlx.async_amd_descriptor_load(b_desc, b_tiles[0])
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(tl.cdiv(K, 32)):
        ahead, slot = (step + 1) * 32, step % 2
        b_desc = tlx.update_tensor_descriptor(b_desc, add_offsets=[0, 32], clamp_bounds=True)
        tlx.async_amd_descriptor_load(a_desc, a_tiles[1 - slot], [row, ahead], pred=ahead < K)
        tlx.async_amd_descriptor_load(b_desc, b_tiles[1 - slot], pred=ahead < K)
        tlx.amd_descriptor_prefetch_tensor(a_desc, [row, ahead + 32], pred=ahead + 32 < K)
        tlx.async_amd_descriptor_wait(PENDING)
        right = tlx.local_load(tlx.local_trans(b_tiles[slot]))
        acc = tl.dot(tlx.local_load(a_tiles[slot]), right, acc)
    staging = tlx.local_alloc((64, 64), tl.float32, 1)[0]
    tlx.local_store(staging, tlx.require_amd_wmma_layout(acc, instr_shape=(16, 16, 32)))
    tlx.async_amd_descriptor_store(c_desc, staging, [row, column])
    tlx.async_amd_descriptor_wait(LAST_WAIT)


def multiply(device, **options):
    a, b = (sample(device, rows, 80, dtype=torch.float16, limit=3) for rows in (100, 48))
    c = blank(device, 100, 48)
    matmul[2, 1](a, b, c, 100, 48, 80, **options)
    assert_equal(c, a.double() @ b.double().T)


def test_a_pipelined_gemm_with_ragged_edges(device, launches):
    multiply(device)
    for kernel in launches:
        wanted = "tensor_load_to_lds", "tensor_store_from_lds", "s_wait_tensorcnt 0x2", "v_wmma_f32"
        assert [name for name in wanted if name not in kernel.ir["amdgcn"]] == []
        assert kernel.ir["ttgir"].count("padded_shared<[32:+8]") and not kernel.report.spill_bytes


@pytest.mark.parametrize("fault", [{"PENDING": 3}, {"LAST_WAIT": 1}], ids=str)
def test_a_wait_that_falls_short_is_reported(target, fault):
    with tlx.simulate(target), pytest.raises(tlx.RaceError, match="async_amd_descriptor_wait"):
        multiply("cpu", **fault)


def test_bounds_count_from_the_position(device):
    @triton.jit
    def kernel(x, out, copy):
        buffer = tlx.local_alloc((16, 16), tl.float32, 1)[0]
        moved = tlx.update_tensor_descriptor(x, add_offsets=[3, 5], set_bounds=[4, 7])
        tlx.async_amd_descriptor_wait(tokens=[tlx.async_amd_descriptor_load(moved, buffer)])
        dump(out, buffer)
        copy.store([0, 0], x.load([16, 0]))

    x, out, copy = sample(device, 32, 32), blank(device, 16, 16), blank(device, 16, 16)
    kernel[(1,)](tiles(x, 16, 16), out, tiles(copy, 16, 16))
    assert_equal(out, torch.nn.functional.pad(x[3:7, 5:12], (0, 9, 0, 12)))
    assert_equal(copy, x[16:, :16])


@triton.jit
def fused(x, out, MASKS: tl.constexpr):
    buffers = tlx.local_alloc((16, 16), tl.float32, 2)
    below = tlx.update_tensor_descriptor(x, add_offsets=[16, 0])
    tlx.async_amd_descriptor_load_fused(  # <- here
        [(x, buffers[0], MASKS[0]), (below, buffers[1], MASKS[1])], ".cg"
    )
    tlx.async_amd_descriptor_wait(0)
    dump(out, buffers[0])
    dump(out + 256, buffers[1])


def test_a_fused_load(target):
    x, out = sample("cpu", 32, 16), blank("cpu", 32, 16)
    arguments = tiles(x, 16, 16), out, (0b0101, 0b1010)
    with tlx.simulate(target):
        fused[(1,)](*arguments)
    assert_equal(out, x)
    if TRITON >= (3, 9):
        assert "tensor_load_to_lds" in tlx.compile(fused, *arguments, target=target).ir["amdgcn"]
    else:
        with pytest.raises(tlx.CompileError, match=r"needs Triton 3\.[89]"):
            tlx.compile(fused, *arguments, target=target)


@pytest.mark.parametrize(("masks", "reason"), [((3, 6), "irregular"), ((3, 2), "overlap")])
def test_bad_warp_masks_are_refused(target, masks, reason):
    refused(fused, reason, tiles(torch.zeros(32, 16), 16, 16), tl.float32, masks, target=target)
