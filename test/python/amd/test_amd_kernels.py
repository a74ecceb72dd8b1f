"""AMD's kernels match PyTorch in the simulator, and their hsacos hold what they should."""

import functools
import re
import runpy

import amd_cases as amd
import pytest
import torch
from amd_code import count, disassemble, loop_with, main_loop
from conformance.launches import AMD_TUTORIALS, simulated_and_compiled

pytestmark = pytest.mark.filterwarnings("error::tlx.KernelWarning")  # No spill, no drained wait.

LDS_BYTES = {"gfx942": 64 * 1024, "gfx950": 160 * 1024}
CHECKS = {check.__name__: (check, targets) for check, targets in amd.CASES.items()}
for path in AMD_TUTORIALS:
    tutorial = runpy.run_path(str(path))
    CHECKS[path.stem] = tutorial["check"], tutorial["TARGETS"]
RUNS = [(name, target) for name, (_, targets) in CHECKS.items() for target in targets]
SHIPPED = [(n, t) for n, t in RUNS if t in LDS_BYTES and (n[0] == "2" or n.endswith("_op"))]


@functools.cache
def kernels_of(name, target):
    torch.manual_seed(0)
    with simulated_and_compiled(target) as compiled:
        CHECKS[name][0]("cpu")
    return compiled


def code_of(name, target):
    return disassemble(kernels_of(name, target)[0])


@pytest.mark.parametrize(("name", "target"), [run for run in RUNS if run not in SHIPPED])
def test_matches_pytorch_and_builds(name, target):
    kernels = kernels_of(name, target)
    assert kernels and all(kernel.binary.startswith(b"\x7fELF") for kernel in kernels)


@pytest.mark.parametrize(("name", "target"), SHIPPED)
def test_shipped_kernel(name, target):
    for kernel in kernels_of(name, target):
        code = disassemble(kernel)
        assert 0 < kernel.report.shared_bytes <= LDS_BYTES[target]
        assert not count(code, "scratch_") and not kernel.report.spill_bytes
        assert count(main_loop(code), "ds_read_b128")
        assert not count(main_loop(code), "ds_read_u16")
        assert any(instruction.is_direct_copy for instruction in code) == (target == "gfx950")


@pytest.mark.parametrize(
    ("name", "step_bytes", "waves"),
    [
        ("21_mi350_gemm", (256 + 128) * 64 * 2, 8),
        ("22_warp_pipelined_gemm", (256 + 256) * 32 * 2, 8),
        ("23_amd_attention", 2 * 64 * 128 * 2, 4),
        ("24_portable_gemm", (128 + 128) * 32 * 2, 4),
        ("matmul_op", (128 + 128) * 64 * 2, 4),
    ],
)
def test_waits_leave_exactly_one_step_in_flight(name, step_bytes, waves):
    loop = loop_with(code_of(name, "gfx950"), lambda instruction: instruction.is_direct_copy)
    waits = {instruction.copies_left for instruction in loop} - {None}
    assert waits == {step_bytes // (waves * 64 * 16)}  # Each instruction moves 16 bytes a lane.


def test_a_barrier_lies_between_relaxed_reads_and_the_refill():
    loop = main_loop(code_of("23_amd_attention", "gfx950"))
    events = [x for x in loop if x.is_direct_copy or x.name.startswith(("ds_read", "s_barrier"))]
    for earlier, later in zip(events, events[1:] + events[:1], strict=True):
        assert not (earlier.name.startswith("ds_read") and later.is_direct_copy)


def test_loads_to_registers_start_before_the_product():
    names = [instruction.name for instruction in main_loop(code_of("20_mi300_gemm", "gfx942"))]
    # LLVM may rotate the loop, so read it from the loads on.
    first = names.index("buffer_load_dwordx4")
    names = names[first:] + names[:first]
    last_load = max(i for i, name in enumerate(names) if name.startswith("buffer_load"))
    assert not any(name.startswith("v_mfma") for name in names[:last_load])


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
