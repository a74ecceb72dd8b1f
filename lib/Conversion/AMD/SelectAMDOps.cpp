//===- SelectAMDOps.cpp ---------------------------------------------------===//
//
// Triton's layout passes know only its generic loads, stores and copies. Those
// on `tlx.buffer_pointers` become buffer instructions once layouts are final,
// and the hints that stood beside an op move to it.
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
  // The hardware gives zeros. Selecting them would wait for the load at once.
  auto unlessZero = [](Value other) {
    std::optional<APInt> bits = other ? amd::constantBits(other) : std::nullopt;
    return bits && bits->isZero() ? Value() : other;
  };
  StringRef name;
  SmallVector<Value> operands;
  if (is(op, "tt.load"))
    std::tie(name, operands) = std::pair(
        "amdg.buffer_load", SmallVector<Value>{base, offsets, noStride, old(1),
                                               unlessZero(old(2))});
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

  op->replaceAllUsesWith(amd::remake(op, name, operands));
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
  if (!is(source, "ttg.convert_layout") && !is(source, "ttg.local_load"))
    mark(late, group, late->getLoc());
  else if (!source->getNextNode()->hasAttr(amd::kRecomputed))
    mark(source, group, late->getLoc());
  late->getResult(0).replaceAllUsesWith(triton::Builder(late).convertLayout(
      late->getOperand(0), triton::encodingOf(late->getResult(0))));
  late->erase();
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
        if (memDesc && memDesc->hasAttr(amd::kRecompute))
          mark(op, memDesc->getAttr(amd::kRecompute), op->getLoc());
      } else if (isa<UnrealizedConversionCastOp>(op) &&
                 op->hasAttr(amd::kRecompute)) {
        markConversion(op, op->getAttr(amd::kRecompute));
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
