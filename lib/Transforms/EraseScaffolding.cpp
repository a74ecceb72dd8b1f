//===- EraseScaffolding.cpp -----------------------------------------------===//
//
// Pins hold layouts in place during Triton's layout passes, and probes, which
// `tlx.dump_layout` lowers to, show the host the outcome. After that, a pin
// could not be lowered, and a probe would only keep values alive.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_ERASESCAFFOLDING
#include "tlx/Passes.h.inc"

static bool isPin(Operation *op) {
  return isa_and_nonnull<UnrealizedConversionCastOp>(op) &&
         op->hasAttr(triton::kPin);
}

/// Whether `op` is an anchor to which Triton has given two layouts, as 3.9 may.
/// It would reorder the elements, where a conversion keeps them in place.
static bool isBrokenAnchor(Operation *op) {
  if (!is(op, tt::kReshape) || !property(op, "efficient_layout"))
    return false;
  Value from = op->getOperand(0), to = op->getResult(0);
  return shapeOf(from) == shapeOf(to) && from.getType() != to.getType();
}

static bool isScaffolding(Operation *op) {
  return isPin(op) || isBrokenAnchor(op) ||
         (is(op, tt::kReshape) && isPin(op->getOperand(0).getDefiningOp())) ||
         triton::assemblyOf(op).starts_with("// tlx.dump_layout ");
}

namespace {
struct EraseScaffolding : impl::EraseScaffoldingBase<EraseScaffolding> {
  void runOnOperation() override {
    for (Operation *op :
         llvm::filter_to_vector(opsIn(getOperation()), isScaffolding)) {
      Value result = op->getResult(0);
      result.replaceAllUsesWith(triton::Builder(op).convertLayout(
          op->getOperand(0), triton::encodingOf(result)));
      op->erase();
    }
  }
};
} // namespace
} // namespace mlir::tlx
