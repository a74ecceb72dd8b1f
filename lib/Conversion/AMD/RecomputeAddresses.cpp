//===- RecomputeAddresses.cpp ---------------------------------------------===//
//
// LLVM computes a lane's LDS addresses once, before any loop, and keeps them in
// registers. Between two marks they are computed anew instead, from a copy of
// the thread's number that LLVM cannot move or see through.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Dialect/Kernel.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Types.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_RECOMPUTEADDRESSES
#include "tlx/Passes.h.inc"

using triton::is;

namespace {

/// The rebuilding of the addresses after one mark.
struct Rebuilder {
  explicit Rebuilder(Value thread) : thread(thread) {}

  /// `value`, computed at `b` from `thread` if it depends on the thread.
  Value anew(triton::Builder &b, Value value) {
    Operation *op = value.getDefiningOp();
    if (is(op, "rocdl.workitem.id.x"))
      return thread;
    if (!amd::isArithmetic(op))
      return value;
    if (Value known = copies.lookup({b.getBlock(), value}))
      return known;
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(anew(b, operand));
    Value result = value;
    if (!llvm::equal(operands, op->getOperands())) {
      Operation *copy = b.clone(*op);
      copy->setOperands(operands);
      result = copy->getResult(0);
    }
    return copies[{b.getBlock(), value}] = result;
  }

  /// Whether any address of `op`'s changed.
  bool visit(Operation *op) {
    Type address =
        triton::llvmPointerType(op->getContext(), amd::kLdsAddressSpace);
    triton::Builder b(op);
    bool changed = false;
    for (OpOperand &use : op->getOpOperands()) {
      Value old = use.get();
      if (old.getType() == address && !amd::isArithmetic(op))
        use.set(anew(b, old));
      changed |= use.get() != old;
    }
    return changed;
  }

  Value thread;
  DenseMap<std::pair<Block *, Value>, Value> copies;
};

struct RecomputeAddresses : impl::RecomputeAddressesBase<RecomputeAddresses> {
  /// The copy of the thread's number for `mark`. A group's marks in one block
  /// share theirs.
  Value threadAt(Operation *mark, int64_t group) {
    Value &thread = threads[{mark->getBlock(), group}];
    if (thread && group != amd::kNoGroup)
      return thread;
    triton::Builder b(mark);
    return thread = b.value(
               "llvm.inline_asm",
               b.value("rocdl.workitem.id.x", {}, b.getI32Type()),
               b.getI32Type(),
               {b.getNamedAttr("asm_string", b.getStringAttr("; thread")),
                b.getNamedAttr("constraints", b.getStringAttr("=v,0")),
                b.getNamedAttr("has_side_effects", b.getUnitAttr())});
  }

  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) { ops.push_back(op); });
    std::optional<Rebuilder> open;
    bool changed = false;
    for (Operation *op : ops) {
      if (auto group = op->getAttrOfType<IntegerAttr>(amd::kRecompute)) {
        open.emplace(threadAt(op, group.getInt()));
        changed = false;
        op->erase();
      } else if (op->hasAttr(amd::kRecomputed)) {
        if (!changed)
          warningAt(op) << "[warning.ignored] "
                        << "this address hint has no effect: no LDS address "
                           "here is computed from the thread's number";
        open.reset();
        op->erase();
      } else if (open) {
        changed |= open->visit(op);
      }
    }
  }

  DenseMap<std::pair<Block *, int64_t>, Value> threads;
};

} // namespace
} // namespace mlir::tlx
