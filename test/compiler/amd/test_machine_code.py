"""The hsacos of AMD's tests, tutorials and operators hold what they should."""

import functools
import inspect
import re

import pytest
import tlx
import torch
import triton.language as tl
from language.amd import test_primitives as amd
from ops import test_amd as amd_ops
from support.launches import (
    AMD_TUTORIALS,
    simulated_and_compiled,
    targets_of,
    tutorial,
    tutorial_check,
)
from tlx.ops._gemm.dense.op import launch_matmul
from tlx.targets import TARGETS

from compiler.amd.disassembly import count, disassemble, loop_with, main_loop

pytestmark = pytest.mark.filterwarnings("error::tlx.KernelWarning")  # No spill, no drained wait.

LDS_BYTES = {"gfx942": 64 * 1024, "gfx950": 160 * 1024}
CHECKS = {
    name.removeprefix("test_"): test
    for module in (amd, amd_ops)
    for name, test in vars(module).items()
    if name.startswith("test_")
}
CHECKS |= {path.stem: tutorial_check(path) for path in AMD_TUTORIALS}
SHIPPED = [(name, target) for name in ("matmul_op", "attention_op") for target in LDS_BYTES]
SHIPPED += [
    (p.stem, target) for p in AMD_TUTORIALS for target in targets_of(p) if target in LDS_BYTES
]
THROUGH_REGISTERS = [(n, t) for n, t in SHIPPED if t == "gfx942" and not n.startswith("24")]


@functools.cache
def kernels_of(name, target):
    torch.manual_seed(0)
    with simulated_and_compiled(target) as compiled:
        check = CHECKS[name]
        takes_warp_size = "warp_size" in inspect.signature(check).parameters
        check("cpu", TARGETS[target].warp_size) if takes_warp_size else check("cpu")
    assert compiled
    return compiled


def code_of(name, target):
    return disassemble(kernels_of(name, target)[0])


@pytest.mark.parametrize(("name", "target"), SHIPPED)
def test_shipped_kernel(name, target):
    for kernel in kernels_of(name, target):
        check_shipped(kernel, target)


def check_shipped(kernel, target):
    code = disassemble(kernel)
    assert 0 < kernel.report.shared_bytes <= LDS_BYTES[target]
    assert not count(code, "scratch_") and not kernel.report.spill_bytes
    assert not count(code, "flat_")  # These alone return out of order.
    assert count(main_loop(code), "ds_read_b128") and not count(main_loop(code), "ds_read_u16")
    assert any(instruction.is_direct_copy for instruction in code) == (target == "gfx950")


@pytest.mark.parametrize(
    ("name", "step_bytes", "waves"),
    [
        ("21_mi350_gemm", (256 + 128) * 64 * 2, 8),
        ("22_warp_pipelined_gemm", (256 + 256) * 32 * 2, 8),
        ("23_amd_attention", 2 * 64 * 128 * 2, 4),
        ("24_portable_gemm", (128 + 128) * 32 * 2, 4),
        ("matmul_op", (128 + 128) * 64 * 2, 4),
        ("masked_copies_in_flight", 64 * 64 * 2, 4),
    ],
)
def test_waits_leave_exactly_one_step_in_flight(name, step_bytes, waves):
    for kernel in kernels_of(name, "gfx950"):
        assert waits_in_loop(kernel) == {step_bytes // (waves * 64 * 16)}  # 16 bytes a lane.


def waits_in_loop(kernel):
    loop = loop_with(disassemble(kernel), lambda instruction: instruction.is_direct_copy)
    return {instruction.copies_left for instruction in loop} - {None}


@pytest.mark.parametrize("target", LDS_BYTES)
def test_matmul_with_large_tiles(target):
    args = *torch.empty(2, 4096, 4096, dtype=torch.bfloat16), None, None, False
    (launch,) = launch_matmul.plan(*args, target=target).launches
    kernel = launch.compile()
    assert kernel.report.num_warps == 8
    check_shipped(kernel, target)
    assert target == "gfx942" or waits_in_loop(kernel) == {(256 + 128) * 64 * 2 // (8 * 64 * 16)}


@pytest.mark.parametrize(("name", "target"), [("attention_op", "gfx950"), *THROUGH_REGISTERS])
def test_fetches_stay_in_flight_through_the_products(name, target):
    """With two stages, the next tiles load throughout the product, or attention's second."""
    for kernel in kernels_of(name, target):
        loop = main_loop(disassemble(kernel))
        start = next(at for at, x in enumerate(loop) if x.name.startswith("buffer_load"))
        step = loop[start:] + loop[:start]
        wait = next(at for at, x in enumerate(step) if x.copies_left is not None)
        assert not count(step[wait:], "buffer_load")
        assert count(step[:wait], "v_mfma") >= count(loop, "v_mfma") // (
            2 if "attention" in name else 1
        )


def test_a_barrier_lies_between_relaxed_reads_and_the_refill():
    loop = main_loop(code_of("23_amd_attention", "gfx950"))
    events = [x for x in loop if x.is_direct_copy or x.name.startswith(("ds_read", "s_barrier"))]
    for earlier, later in zip(events, events[1:] + events[:1], strict=True):
        assert not (earlier.name.startswith("ds_read") and later.is_direct_copy)


def test_a_worker_numbers_all_its_own_threads():
    """Lowered for the launch's 4 waves, it would drop bit 8 of the thread's number."""
    (kernel,) = kernels_of("worker_wider_than_the_launch", "gfx942")
    masks = [int(mask) for mask in re.findall(r"= and i32 %\w+, (\d+)", kernel.ir["llir"])]
    assert any(mask & 256 for mask in masks)


@pytest.mark.parametrize(("target", "barriers"), [("gfx942", 2), ("gfx950", 1)])
def test_attention_syncs_only_for_its_tiles(target, barriers):
    for kernel in kernels_of("attention_op", target):
        assert count(main_loop(disassemble(kernel)), "s_barrier") == barriers


def test_stages_are_apart():
    loop = main_loop(code_of("22_warp_pipelined_gemm", "gfx950"))
    stages = [[]]
    for instruction in loop:
        stages.append([]) if instruction.name == "s_barrier" else stages[-1].append(instruction)
    assert len(stages) - 1 == count(loop, "s_setprio") == 2
    assert not any(count(stage, "v_mfma") and count(stage, "ds_read") for stage in stages)


@pytest.mark.parametrize("target", LDS_BYTES)
def test_tasks_meet_in_lds_and_not_at_the_hardware_barrier(target):
    (kernel,) = kernels_of("24_portable_gemm", target)
    code = disassemble(kernel)
    assert kernel.report.num_warps == 8
    assert ".max_flat_workgroup_size: 512" in kernel.ir["amdgcn"]
    producer = loop_with(code, lambda instruction: instruction.name.startswith("buffer_load"))
    for loop in (producer, main_loop(code)):
        assert count(loop, "ds_inc_u32") and not count(loop, "s_barrier")
    # A release: nothing touches LDS between a wait for all of it and the arrival.
    for at in (i for i, instruction in enumerate(code) if instruction.name == "ds_inc_u32"):
        wait = next(x for x in reversed(code[:at]) if x.name.startswith(("ds_", "s_waitcnt")))
        assert wait.operands == "lgkmcnt(0)"


@pytest.mark.parametrize("target", LDS_BYTES)
def test_carried_operands_are_read_in_the_mfma_layout(target):
    loop = main_loop(code_of("operands_carried_by_a_loop", target))
    assert count(loop, "ds_read") and not count(loop, "ds_write") + count(loop, "ds_bpermute")


@pytest.mark.parametrize("target", LDS_BYTES)
def test_buffer_instructions(target):
    code = code_of("buffer_instructions", target)
    for name in ("load_dwordx4", "store_dwordx4", "atomic_add_f32", "atomic_pk_add_f16"):
        assert count(code, f"buffer_{name}")
    assert not count(code, "global_")


@pytest.mark.parametrize("target", LDS_BYTES)
def test_pins_choose_the_instruction_and_its_registers(target):
    (kernel,) = kernels_of("pinned_mfma", target)
    loop = main_loop(disassemble(kernel))
    assert count(loop, "v_mfma_f32_16x16") == count(loop, "v_mfma")
    assert not count(loop, "ds_write")
    assert '<4 x i32> asm sideeffect "", "=a,0"' in kernel.ir["llir"]


@pytest.mark.parametrize("target", LDS_BYTES)
def test_pinned_addresses_keep_their_alignment_and_layout(target):
    code = code_of("pinned_addresses", target)
    accesses = [x.name for x in code if x.name.startswith(("buffer_", "global_"))]
    assert accesses and all(name.endswith("dwordx4") for name in accesses)
    assert not count(code, "ds_write")


def test_pinned_addresses_keep_their_alignment_on_nvidia():
    accesses = re.findall(
        r"(?:ld|st)\.global\S*", kernels_of("pinned_addresses", "sm90")[0].ir["ptx"]
    )
    assert accesses and all(".v4." in access for access in accesses)


@pytest.mark.parametrize("target", LDS_BYTES)
def test_address_hints_move_addresses_into_the_loop(target):
    def fresh_addresses(kernel, prefix):
        """How many such accesses in the loop have an address that the loop computes."""
        loop = main_loop(disassemble(kernel))
        computed = {x.operands.split(",")[0] for x in loop if x.name.startswith("v_")}
        accesses = [re.split(",? ", x.operands) for x in loop if x.name.startswith(prefix)]
        return sum(operands[prefix == "ds_read"] in computed for operands in accesses)

    plain, own, grouped, late = kernels = kernels_of("address_hints", target)
    assert [kernel.ir["llir"].count('"; thread"') for kernel in kernels] == [0, 2, 1, 1]
    assert fresh_addresses(own, "ds_read") > fresh_addresses(plain, "ds_read")
    assert fresh_addresses(grouped, "ds_read") > fresh_addresses(plain, "ds_read")
    assert fresh_addresses(late, "ds_write") > fresh_addresses(plain, "ds_write")


@pytest.mark.targets("gfx950")
def test_a_softmax_copies_no_scores_out_of_agprs(target):
    kernel = tutorial(23)["attention_kernel"]
    compiled = tlx.compile(kernel, *[tl.float16] * 4, 1024, 0.1, 128, 128, 64, target=target)
    assert not count(main_loop(disassemble(compiled)), "v_accvgpr")
