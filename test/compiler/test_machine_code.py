"""The faults of ptxas that are looked for in the machine code."""

import pytest
import tlx
import triton
import triton.language as tl
from tlx.compiler import sass

DOT = "HGMMA.64x64x16.F32 R24, R4, gdesc[UR4], R24, gsb0"
LATER_DOT = "HGMMA.64x64x16.F32 R56, gdesc[UR8], R56, gsb0"


def program(*lines):
    rows = [line if line.endswith(":") else f"  /*0000*/  {line} ;" for line in lines]
    return sass.Program('\t//## File "kernel.py", line 7\n' + "\n".join(rows))


def wait(pendings):
    return f"WARPGROUP.DEPBAR.LE gsb0, {pendings:#x}"


@pytest.mark.parametrize(
    "lines",
    [
        [DOT, "MOV R7, R2", wait(0)],
        [DOT, "SHFL.BFLY PT, R5, R2, 0x1, 0x1f", wait(0)],
        [DOT, wait(1), "LDSM.16.M88.4 R4, [R2]"],
        [DOT, "HGMMA.64x16x16.F32 R0, gdesc[UR4], R0, gsb0"],
        [DOT, "@P0 BRA `(.L_x_1)", wait(0), ".L_x_1:", "MOV R4, R2"],
        [".L_x_0:", "F2FP.F16.F32.PACK_AB R4, R9, R8", DOT, wait(1), "@P0 BRA `(.L_x_0)"],
    ],
)
def test_a_write_to_an_operand_in_flight_is_refused(lines):
    with pytest.raises(tlx.CompileError, match="overwrites this dot's register operand") as caught:
        sass.check_dot_operands(program(*lines))
    assert (caught.value.file, caught.value.line) == ("kernel.py", 7)


@pytest.mark.parametrize(
    "lines",
    [
        [DOT, wait(0), "MOV R4, R2"],
        [DOT, LATER_DOT, wait(1), "MOV R4, R2"],
        [DOT, "MOV R8, R4", "STS [R4], R5", "ISETP.NE.AND P0, PT, R4, RZ, PT", wait(0)],
        [DOT, "BRA `(.L_x_1)", "MOV R4, R2", ".L_x_1:", wait(0)],
        [DOT, "EXIT", "MOV R4, R2"],
    ],
)
def test_other_writes_are_accepted(lines):
    assert sass.check_dot_operands(program(*lines)) is None


ADDRESS = ["S2UR UR9, SR_CgaCtaId", "USGXT.U32 UR9, UR9, 0xe"]
DESCRIBED = ["UMOV UR6, UR9", "UMOV UR7, 0xc0000010"]
ADVANCED = ["UIADD3 UR6, UP0, UR6, 0x20, URZ", "UIADD3.X UR7, UR7, -0x3ffffff0, URZ, UP0, !UPT"]


@pytest.mark.parametrize(
    "lines",
    [
        [*ADDRESS, "ULDC.64 UR6, c[0x0][0x210]", *ADVANCED, DOT],
        [*ADDRESS, "@P0 BRA `(.L_x_1)", *DESCRIBED, ".L_x_1:", DOT],
        [*ADDRESS, *DESCRIBED, ".L_x_0:", DOT, "S2UR UR6, SR_CTAID.X", "@P0 BRA `(.L_x_0)"],
        [*ADDRESS, *DESCRIBED, "HGMMA.64x64x16.F32 R56, gdesc[UR4], R56, gsb0"],
    ],
)
def test_a_descriptor_from_unrelated_registers_is_refused(lines):
    with pytest.raises(tlx.CompileError, match="loses the address of this dot's operand") as caught:
        sass.check_dot_descriptors(program(*lines))
    assert (caught.value.file, caught.value.line) == ("kernel.py", 7)


@pytest.mark.parametrize(
    "lines",
    [
        [*ADDRESS, *DESCRIBED, ".L_x_0:", DOT, *ADVANCED, "@P0 BRA `(.L_x_0)"],
        [*ADDRESS, "ULDC UR8, c[0x0][0x210]", "ULEA UR9, UR8, UR9, 0x4", *DESCRIBED, DOT],
        ["R2UR UR10, R2", "R2UR UR11, R3", "UIADD3.64 UR6, UR10, 0x20, URZ", DOT],
    ],
)
def test_other_descriptors_are_accepted(lines):
    assert sass.check_dot_descriptors(program(*lines)) is None


@triton.jit
def powers(x, n, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    values = tl.load(x + at * 3)
    for i in range(n):
        values = values * tl.load(x + at * 5 + i) + tl.sum(values)
    tl.store(x + at * 7, values)


@triton.jit
def regions(x, n, ROUNDS: tl.constexpr):
    for _ in range(ROUNDS):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tl.store(x, n)
            with tlx.async_task(num_warps=4, registers=24):
                powers(x + 1, n, 2048)


def test_spills_are_refused_only_where_they_last_from_region_to_region():
    with pytest.warns(tlx.KernelWarning, match="ptxas spills"):
        tlx.compile(regions, tl.float32, 5, 1)
    with pytest.raises(tlx.ResourceError, match="from one region of tasks to the next") as caught:
        tlx.compile(regions, tl.float32, 5, 3)
    assert caught.value.code == "resource.registers"
