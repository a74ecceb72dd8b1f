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


def test_an_mfma_waits_for_a_vector_write_across_a_branch():
    code = "\tv_mov_b32_e32 v2, v5\n\ts_cbranch_execz .LBB0_8\n.LBB0_7:\n{}\n.LBB0_8:"
    for reader in (
        "\tv_mfma_f32_16x16x16_f16 v[2:5], v[8:9], v[6:7], v[2:5]",
        "\tv_mov_b32_dpp v9, v2 row_shr:8",
    ):
        repaired = code.format("\ts_nop 0\n" + reader)
        assert with_wait_states(code.format(reader), "gfx950") == repaired
        assert with_wait_states(repaired, "gfx950") == repaired
    for other in "\tv_add_u32_e32 v9, v2, v2", "\tv_mfma_f32_16x16x16_f16 v[2:5], v8, v6, 0":
        assert with_wait_states(code.format(other), "gfx950") == code.format(other)
