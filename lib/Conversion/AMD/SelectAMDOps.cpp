//===- SelectAMDOps.cpp ---------------------------------------------------===//
//
// Triton's layout passes know only its generic loads, stores and copies. Those
// on `tlx.buffer_pointers` become buffer instructions once layouts are final,
// and the hints that stood beside an op move to it. An `async_load` that Triton
// has refused to copy straight to LDS becomes a load and a store.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_SELECTAMDOPS
#include "tlx/Passes.h.inc"

using amd::definitionBeforeConversions;

/// `base`, known to Triton as aligned for a pair of 16-bit floats. The
/// subtraction keeps Triton from folding the casts, and the hint with them.
static Value alignedForPairs(triton::Builder &b, Value base) {
  Value address = b.value(
      llvmir::kSub, {b.asInteger(base, 64), b.constant(0, 64)}, b.getI64Type());
  Value aligned = b.value(tt::kIntToPtr, address, base.getType());
  amd::hint(aligned, tt::kDivisibility, 4);
  return aligned;
}

static void goThroughRegisters(Operation *copy) {
  triton::Builder b(copy);
  SmallVector<Value> operands(copy->getOperands());
  Value memDesc = operands[1];
  operands.erase(operands.begin() + 1);
  auto type =
      cast<RankedTensorType>(operands[0].getType())
          .clone(triton::memDescTile(memDesc.getType()).getElementType());
  SmallVector<NamedAttribute> attrs{b.i32sAttr(
      "operandSegmentSizes", {1, operands.size() > 1, operands.size() > 2})};
  for (StringRef kept : {"cache", "cachePolicy", "isVolatile"})
    if (Attribute value = property(copy, kept))
      attrs.push_back(b.getNamedAttr(kept, value));
  b.op(ttg::kLocalStore, {b.value(tt::kLoad, operands, type, attrs), memDesc});
  copy->erase();
}

static void useBufferInstruction(Operation *op, Operation *sum) {
  Operation *splat = definitionBeforeConversions(sum->getOperand(0));
  if (!is(splat, tt::kSplat))
    return;
  // Before 3.8, only the thread that runs a buffer atomic gets its old value.
  if (is(op, tt::kAtomicRmw) && !op->use_empty() &&
      triton::mayHaveCopies(
          cast<RankedTensorType>(op->getOperand(0).getType())))
    return;
  triton::Builder b(op);
  Value base = splat->getOperand(0), noStride;
  Value offsets = b.convertLayout(sum->getOperand(1),
                                  triton::encodingOf(op->getOperand(0)));
  auto old = [&](unsigned index) {
    return index < op->getNumOperands() ? op->getOperand(index) : Value();
  };
  // The hardware gives zeros. Selecting them would wait for the load at once.
  auto unlessZero = [](Value other) {
    std::optional<APInt> bits = other ? amd::constantBits(other) : std::nullopt;
    return bits && bits->isZero() ? Value() : other;
  };
  auto replace = [&](StringRef name, SmallVector<Value> operands) {
    op->replaceAllUsesWith(amd::remake(op, name, operands));
  };
  if (is(op, tt::kLoad))
    replace(amdg::kBufferLoad,
            {base, offsets, noStride, old(1), unlessZero(old(2))});
  else if (is(op, tt::kStore))
    replace(amdg::kBufferStore, {old(1), base, offsets, noStride, old(2)});
  else if (is(op, tt::kAtomicRmw))
    replace(amdg::kBufferAtomicRmw, {triton::pointeeBytes(base.getType()) == 2
                                         ? alignedForPairs(b, base)
                                         : base,
                                     offsets, old(1), noStride, old(2)});
  else
    replace(amdg::kBufferLoadToLocal,
            {old(1), base, offsets, old(2), old(3), noStride});
  op->erase();
}

/// Puts `op` between the marks of `tlx-recompute-addresses`.
static void mark(Operation *op, Attribute group, Location loc) {
  triton::Builder b(op);
  b.loc = loc;
  amd::assembly(b, "; tlx.recompute")->setAttr(amd::kRecompute, group);
  b.setInsertionPointAfter(op);
  amd::assembly(b, "; tlx.recomputed")
      ->setAttr(amd::kRecomputed, b.getUnitAttr());
}

/// `late` is a cast of a value that has just reached its pinned layout.
static void markConversion(Operation *late, Attribute group) {
  Operation *source = late->getOperand(0).getDefiningOp();
  if (!is(source, ttg::kConvertLayout, ttg::kLocalLoad))
    mark(late, group, late->getLoc());
  else if (!source->getNextNode()->hasAttr(amd::kRecomputed))
    mark(source, group, late->getLoc());
  late->getResult(0).replaceAllUsesWith(triton::Builder(late).convertLayout(
      late->getOperand(0), triton::encodingOf(late->getResult(0))));
  late->erase();
}

namespace {
struct SelectAMDOps : impl::SelectAMDOpsBase<SelectAMDOps> {
  using Base::Base;

  bool isStaged(Operation *op) {
    auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
    return is(op, ttg::kAsyncCopyGlobalToLocal) && op->use_empty() && place &&
           llvm::is_contained(stagedLines, place.getLine());
  }

  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if (is(op, ttg::kLocalLoad)) {
        Operation *memDesc = op->getOperand(0).getDefiningOp();
        if (memDesc && memDesc->hasAttr(amd::kRelaxed))
          op->setAttr(ttg::kAmdgSyncedViaAsyncWait,
                      BoolAttr::get(op->getContext(), true));
        if (memDesc && memDesc->hasAttr(amd::kRecompute))
          mark(op, memDesc->getAttr(amd::kRecompute), op->getLoc());
      } else if (isa<UnrealizedConversionCastOp>(op) &&
                 op->hasAttr(amd::kRecompute)) {
        markConversion(op, op->getAttr(amd::kRecompute));
      } else if (is(op, tt::kLoad, tt::kStore, tt::kAtomicRmw,
                    ttg::kAsyncCopyGlobalToLocal)) {
        Operation *sum = definitionBeforeConversions(op->getOperand(0));
        if (sum && sum->hasAttr(amd::kBufferPointers))
          useBufferInstruction(op, sum);
        else if (isStaged(op))
          goThroughRegisters(op);
      }
    });
  }
};
} // namespace
} // namespace mlir::tlx
