"""The wait states that TLX adds to LLVM's assembly."""

from tlx.compiler.mfma_hazards import with_wait_states

TWO_PATHS = """\tv_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], v[4:7]
\ts_cbranch_scc1 .LBB0_2
; %bb.1:
\ts_nop 7
.LBB0_2:  ; A comment about v5.
\t.loc 1 2 3
{}
\ts_endpgm"""


def test_the_shorter_path_decides():
    use = "\tv_cvt_f16_f32_e32 v8, v5"
    repaired = TWO_PATHS.format("\ts_nop 5\n" + use)
    assert with_wait_states(TWO_PATHS.format(use), "gfx942") == repaired
    assert with_wait_states(repaired, "gfx942") == repaired


def test_other_registers_and_accumulation_do_not_wait():
    for line in "\tv_mov_b32_e32 v8, a5", TWO_PATHS.partition("\n")[0]:
        assert with_wait_states(TWO_PATHS.format(line), "gfx942") == TWO_PATHS.format(line)
