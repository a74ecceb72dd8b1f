//===- InferTmemLayouts.cpp -----------------------------------------------===//
//
// The hardware fixes how an accumulator lies in tensor memory; see `!tlx.tmem`.
// Where that is not the usual way, the accumulator's whole array follows it,
// and can then serve as nothing that the usual arrangement would allow.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Flow.h"
#include "tlx/Dialect/TensorMemory.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_INFERTMEMLAYOUTS
#include "tlx/Passes.h.inc"

static bool unpacks(MmaOp mma) {
  return mma.getAcc().getType().getElementType().isF16();
}

static bool folds(MmaOp mma) {
  return mma.getTwoCtas() && mma.getAcc().getType().getRows() < kTmemLanes;
}

/// What `use` does that the accumulator of `mma` cannot bear; empty if nothing.
static StringRef conflictOf(OpOperand &use, MmaOp mma) {
  Operation *op = use.getOwner();
  if (isa<TmemAllocOp, TmemReinterpretOp>(op))
    return "aliased or reinterpreted";
  if (isa<TmemCopyOp>(op) || (isa<MmaOp>(op) && use.getOperandNumber() == 0))
    return "an operand or a copy's destination";
  return isa<TmemSliceOp>(op) && folds(mma) ? "sliced" : "";
}

static LogicalResult report(Operation *op, StringRef conflict, MmaOp mma) {
  InFlightDiagnostic error = errorAt(op);
  error << "an accumulator of "
        << (folds(mma) ? "64 rows in paired CTAs" : "fp16")
        << " has a layout of its own, so it cannot be " << conflict << "; use "
        << (folds(mma) ? "128 rows" : "fp32") << ", or another buffer";
  error.attachNote(mma.getLoc()) << "this dot accumulates into it";
  return error;
}

namespace {
struct InferTmemLayouts : impl::InferTmemLayoutsBase<InferTmemLayouts> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    ValueClasses memory = ValueClasses::byMemory(module);
    DenseMap<Value, MmaOp> special; // By class.
    module.walk([&](MmaOp mma) {
      if (unpacks(mma) || folds(mma))
        special[memory.leader(mma.getAcc())] = mma;
    });
    WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
      auto mma = dyn_cast<MmaOp>(op);
      if (mma && folds(mma) && tmemTypeOf(mma.getA()))
        return errorAt(op) << "with 64 rows in paired CTAs, A must be in "
                              "shared memory; put it there, or use 128 rows";
      for (OpOperand &use : op->getOpOperands())
        if (MmaOp owner = special.lookup(memory.leader(use.get())))
          if (StringRef conflict = conflictOf(use, owner); !conflict.empty())
            return report(op, conflict, owner);
      return success();
    });
    if (walk.wasInterrupted())
      return signalPassFailure();

    forEachValue(module, [&](Value value) {
      TmemType old = tmemTypeOf(value);
      MmaOp mma = special.lookup(memory.leader(value));
      if (!old || !mma)
        return;
      Type type = TmemType::get(&getContext(), old.getShape(),
                                old.getElementType(), unpacks(mma), folds(mma));
      auto array = dyn_cast<ArrayType>(value.getType());
      value.setType(array ? ArrayType::get(&getContext(), array.getSize(), type)
                          : type);
    });
  }
};
} // namespace
} // namespace mlir::tlx
