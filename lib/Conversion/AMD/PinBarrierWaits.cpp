//===- PinBarrierWaits.cpp ------------------------------------------------===//
//
// LLVM turns the release fence before a barrier into a wait that it may remove
// as redundant. Triton 3.8's LLVM wrongly does so at the top of a loop whose
// last trip ended with a store to LDS. It never removes an explicit wait.
//
// Earlier Tritons emit that wait, but no fence. LLVM then sinks a load from LDS
// past the barrier if a later block uses it, unless something clobbers memory.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_PINBARRIERWAITS
#include "tlx/Passes.h.inc"

// `s_waitcnt` with lgkmcnt at 0, and the other counters at their largest.
constexpr int64_t kAwaitLds = 0xC07F;

namespace {
struct PinBarrierWaits : impl::PinBarrierWaitsBase<PinBarrierWaits> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (!is(op, rocdl::kBarrier, rocdl::kSBarrier))
        return;
      triton::Builder b(op);
      if (is(op, rocdl::kBarrier) || is(op->getPrevNode(), llvmir::kFence))
        amd::intrinsic(b, "s.waitcnt", b.llvmI32(kAwaitLds));
      else
        amd::assembly(b, "");
    });
  }
};
} // namespace
} // namespace mlir::tlx
