//===- SelectAMDOps.cpp ---------------------------------------------------===//
//
// Triton's layout passes know only its generic loads, stores and copies. Those
// on `tlx.buffer_pointers` become buffer instructions once layouts are final.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_SELECTAMDOPS
#include "tlx/Passes.h.inc"

using triton::is;

static Operation *definitionBeforeConversions(Value value) {
  Operation *op = value.getDefiningOp();
  while (is(op, "ttg.convert_layout"))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

static void useBufferInstruction(Operation *op) {
  Operation *sum = definitionBeforeConversions(op->getOperand(0));
  if (!sum || !sum->hasAttr(amd::kBufferPointers))
    return;
  Operation *splat = definitionBeforeConversions(sum->getOperand(0));
  if (!is(splat, "tt.splat"))
    return;
  triton::Builder b(op);
  Value base = splat->getOperand(0), noStride;
  Value offsets = b.convertLayout(sum->getOperand(1),
                                  triton::encodingOf(op->getOperand(0)));
  auto old = [&](unsigned index) {
    return index < op->getNumOperands() ? op->getOperand(index) : Value();
  };
  StringRef name;
  SmallVector<Value> operands;
  if (is(op, "tt.load"))
    std::tie(name, operands) =
        std::pair("amdg.buffer_load",
                  SmallVector<Value>{base, offsets, noStride, old(1), old(2)});
  else if (is(op, "tt.store"))
    std::tie(name, operands) =
        std::pair("amdg.buffer_store",
                  SmallVector<Value>{old(1), base, offsets, noStride, old(2)});
  else if (is(op, "tt.atomic_rmw"))
    std::tie(name, operands) =
        std::pair("amdg.buffer_atomic_rmw",
                  SmallVector<Value>{base, offsets, old(1), noStride, old(2)});
  else
    std::tie(name, operands) = std::pair(
        "amdg.buffer_load_to_local",
        SmallVector<Value>{old(1), base, offsets, old(2), old(3), noStride});

  SmallVector<NamedAttribute> attrs{b.i32sAttr(
      "operandSegmentSizes",
      llvm::map_to_vector(operands, [](Value v) { return int64_t(bool(v)); }))};
  for (StringRef kept :
       {"cache", "cachePolicy", "contiguity", "atomic_rmw_op", "sem", "scope"})
    if (Attribute value = triton::property(op, kept))
      attrs.push_back(b.getNamedAttr(kept, value));
  llvm::erase(operands, Value());
  op->replaceAllUsesWith(b.op(name, operands, op->getResultTypes(), attrs));
  op->erase();
}

namespace {
struct SelectAMDOps : impl::SelectAMDOpsBase<SelectAMDOps> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (is(op, "ttg.local_load")) {
        Operation *memDesc = op->getOperand(0).getDefiningOp();
        if (memDesc && memDesc->hasAttr(amd::kRelaxed))
          op->setAttr("ttg.amdg.syncedViaAsyncWait",
                      BoolAttr::get(op->getContext(), true));
      } else if (is(op, "tt.load") || is(op, "tt.store") ||
                 is(op, "tt.atomic_rmw") ||
                 is(op, "ttg.async_copy_global_to_local")) {
        useBufferInstruction(op);
      }
    });
  }
};
} // namespace
} // namespace mlir::tlx
