//===- Barriers.cpp - mbarriers and task syncs on LDS atomics -------------===//
//
// An mbarrier is two words: the arrivals so far, modulo twice the count, and
// the count. So the first word is below the second during even phases.
//
// LDS serves each wave's operations in order, and the waves of a workgroup
// share one L1. At workgroup scope a release is therefore `s_waitcnt
// lgkmcnt(0)` before the atomic, and an acquire the same after the load. These
// are written out because LLVM's own fences also wait for every direct copy in
// flight. On gfx1250 that wait does not order global memory, and the fences do
// not wait for tile copies, so there they are added.
//
// LLVM pads no hazards inside inline assembly. Each scratch register is
// therefore an input too: the move that sets it gets the wait states that an
// earlier MFMA on that register needs.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Triton/Types.h"

namespace mlir::tlx::amd {

static bool isCdna(triton::Builder &b) {
  return warpSizeAt(b.getBlock()->getParentOp()) == 64;
}

/// Inline assembly that is written for CDNA, in the target's own spelling.
static void emit(triton::Builder &b, const Twine &cdna,
                 ValueRange operands = {}, const Twine &constraints = "",
                 Type result = {}) {
  constexpr std::pair<StringLiteral, StringLiteral> kOnGfx1250[] = {
      {"ds_read_", "ds_load_"},
      {"ds_write2_", "ds_store_2addr_"},
      {"s_waitcnt lgkmcnt(0)", "s_wait_dscnt 0"},
      {"v_sub_u32", "v_sub_nc_u32"},
      {"_b64", "_b32"},
      {" vcc,", " vcc_lo,"},
      {", vcc", ", vcc_lo"},
      {" exec", " exec_lo"}};
  std::string text = cdna.str();
  auto replace = [&](StringRef from, const std::string &to) {
    for (size_t at = 0; (at = text.find(from, at)) != text.npos;
         at += to.size())
      text.replace(at, from.size(), to);
  };
  if (!isCdna(b)) {
    for (auto [from, to] : kOnGfx1250)
      replace(from, to.str());
    // Triton turns off the hardware's interlocks between vector arithmetic and
    // the registers that an access to LDS reads.
    replace("ds_", "s_wait_alu depctr_va_vdst(0)\n\tds_");
    text += "\n\ts_wait_alu depctr_vm_vsrc(0)";
  }
  assembly(b, text, operands, constraints, result);
}

/// For the first two operands: scratch registers, which are also the last two.
static Type scratchPair(triton::Builder &b) {
  return triton::llvmTensorType(b.getI32Type(), 2);
}

/// LLVM may copy inline assembly into both sides of a branch that splits a
/// wave, which would then run it twice. It copies no block that has this no-op.
static void keepWaveTogether(triton::Builder &b) {
  intrinsic(b, "wave.barrier");
}

void initBarrier(triton::Builder &b, Value address, int64_t count) {
  emit(b, "ds_write2_b32 $0, $1, $2 offset1:1\n\ts_waitcnt lgkmcnt(0)",
       {address, b.constant(0), b.constant(count)}, "v,v,v");
}

void arrive(triton::Builder &b, Value address, Value arrives) {
  keepWaveTogether(b);
  if (!isCdna(b))
    fence(b, /*releases=*/true);
  // An increment by zero does not exist, so the other lanes are turned off.
  emit(b,
       "ds_read_b32 $0, $1 offset:4\n\t"
       "s_waitcnt lgkmcnt(0)\n\t"
       "v_lshl_add_u32 $0, $0, 1, -1\n\t"
       "v_cmp_ne_u32 vcc, 0, $2\n\t"
       "s_and_saveexec_b64 vcc, vcc\n\t"
       "ds_inc_u32 $1, $0\n\t"
       "s_mov_b64 exec, vcc",
       {address, b.asInteger(arrives, 32), b.llvmI32(0)},
       "=&v,v,v,0,~{vcc},~{scc}", b.getI32Type());
}

void awaitPhase(triton::Builder &b, Value address, Value parity) {
  keepWaveTogether(b);
  // The sign of arrivals minus count is the parity of the last phase to end.
  emit(b,
       ".Ltlx_wait${:uid}:\n\t"
       "ds_read_b32 $0, $2\n\t"
       "ds_read_b32 $1, $2 offset:4\n\t"
       "s_waitcnt lgkmcnt(0)\n\t"
       "v_sub_u32 $0, $0, $1\n\t"
       "v_lshrrev_b32 $0, 31, $0\n\t"
       "v_cmp_ne_u32 vcc, $0, $3\n\t"
       "s_cbranch_vccz .Ltlx_ended${:uid}\n\t"
       "s_sleep 1\n\t"
       "s_branch .Ltlx_wait${:uid}\n"
       ".Ltlx_ended${:uid}:",
       {address, parity, b.llvmI32(0), b.llvmI32(0)}, "=&v,=&v,v,v,0,1,~{vcc}",
       scratchPair(b));
  if (!isCdna(b))
    fence(b, /*releases=*/false);
}

void syncWaves(triton::Builder &b, Value address, int64_t waves) {
  keepWaveTogether(b);
  if (waves == 1) {
    emit(b, "s_waitcnt lgkmcnt(0)");
    return;
  }
  // Each wave draws a ticket, and waits until the last of its round is drawn.
  emit(b,
       "s_waitcnt lgkmcnt(0)\n\t"
       "v_mov_b32 $1, 1\n\t"
       "s_mov_b64 vcc, exec\n\t"
       "s_mov_b64 exec, 1\n\t"
       "ds_add_rtn_u32 $0, $2, $1\n\t"
       "s_mov_b64 exec, vcc\n\t"
       "s_waitcnt lgkmcnt(0)\n\t"
       "v_or_b32 $0, " +
           Twine(waves - 1) +
           ", $0\n"
           ".Ltlx_sync${:uid}:\n\t"
           "ds_read_b32 $1, $2\n\t"
           "s_waitcnt lgkmcnt(0)\n\t"
           "v_sub_u32 $1, $0, $1\n\t"
           "v_cmp_gt_i32 vcc, 0, $1\n\t"
           "s_bitcmp1_b32 vcc_lo, 0\n\t"
           "s_cbranch_scc1 .Ltlx_synced${:uid}\n\t"
           "s_sleep 1\n\t"
           "s_branch .Ltlx_sync${:uid}\n"
           ".Ltlx_synced${:uid}:",
       {address, b.llvmI32(0), b.llvmI32(0)}, "=&v,=&v,v,0,1,~{vcc},~{scc}",
       scratchPair(b));
}

} // namespace mlir::tlx::amd
