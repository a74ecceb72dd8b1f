//===- EraseScaffolding.cpp -----------------------------------------------===//
//
// Pins hold layouts in place during Triton's layout passes, and probes, which
// `tlx.dump_layout` lowers to, show the host the outcome. After that, a pin
// could not be lowered, and a probe would only keep values alive.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_ERASESCAFFOLDING
#include "tlx/Passes.h.inc"

static bool isPin(Operation *op) {
  return isa_and_nonnull<UnrealizedConversionCastOp>(op) &&
         op->hasAttr("tlx.pin");
}

namespace {
struct EraseScaffolding : impl::EraseScaffoldingBase<EraseScaffolding> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      auto text =
          dyn_cast_or_null<StringAttr>(triton::property(op, "asm_string"));
      bool isAnchor = triton::is(op, "tt.reshape") &&
                      isPin(op->getOperand(0).getDefiningOp());
      if (isPin(op) || isAnchor ||
          (text && text.getValue().starts_with("// tlx.dump_layout ")))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      Value result = op->getResult(0);
      result.replaceAllUsesWith(triton::Builder(op).convertLayout(
          op->getOperand(0),
          cast<RankedTensorType>(result.getType()).getEncoding()));
      op->erase();
    }
  }
};
} // namespace
} // namespace mlir::tlx
