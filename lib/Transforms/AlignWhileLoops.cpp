//===- AlignWhileLoops.cpp ------------------------------------------------===//
//
// Triton's layout pass takes a `while` loop's i-th carried value to be its i-th
// result, and aborts if that is absent or of another rank. But canonicalization
// drops the result of a value that only the condition reads. So in such a loop
// the tensors go first, in one order, and each keeps a result.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_ALIGNWHILELOOPS
#include "tlx/Passes.h.inc"

using Order = SmallVector<unsigned>;

/// `first`, and then the other numbers below `size`.
static Order completed(Order first, unsigned size) {
  for (unsigned index = 0; index < size; ++index)
    if (!llvm::is_contained(first, index))
      first.push_back(index);
  return first;
}

static SmallVector<Value> permuted(ValueRange values, const Order &order) {
  return llvm::map_to_vector(order, [&](unsigned i) { return values[i]; });
}

static void permuteArguments(Block &block, const Order &order) {
  for (Value old : permuted(block.getArguments(), order))
    old.replaceAllUsesWith(block.addArgument(old.getType(), old.getLoc()));
  block.eraseArguments(0, order.size());
}

/// Assembly without instructions, which Triton takes for a use of `tensor`.
static void keepAlive(triton::Builder &b, Value tensor, bool amd) {
  Value bits = b.asInteger(tensor, 32);
  b.elementwiseAsm("", amd ? "=v,0" : "=r,0", bits, bits.getType(),
                   /*pure=*/false);
}

static void align(Operation *loop) {
  Block &before = loop->getRegion(0).front(),
        &after = loop->getRegion(1).front();
  Operation *condition = &before.back(), *yield = &after.back();
  SmallVector<Value> passed(condition->getOperands().drop_front());
  Order carried, results; // The tensors' positions.
  for (BlockArgument argument : before.getArguments()) {
    if (!isa<RankedTensorType>(argument.getType()))
      continue;
    carried.push_back(argument.getArgNumber());
    results.push_back(llvm::find(passed, argument) - passed.begin());
    if (results.back() == passed.size())
      passed.push_back(argument);
  }
  unsigned kept = loop->getNumResults();
  if (carried == results && passed.size() == kept)
    return;
  for (Value added : ArrayRef(passed).drop_front(kept))
    after.addArgument(added.getType(), added.getLoc());
  carried = completed(carried, before.getNumArguments());
  results = completed(results, passed.size());
  passed = permuted(passed, results);
  condition->setOperands(1, kept, passed);
  yield->setOperands(permuted(yield->getOperands(), carried));

  triton::Builder b(loop);
  Operation *aligned =
      b.op(scf::kWhile, permuted(loop->getOperands(), carried),
           ValueRange(passed).getTypes(), loop->getAttrs(), /*regions=*/2);
  permuteArguments(before, carried);
  permuteArguments(after, results);
  for (auto [to, from] : llvm::zip(aligned->getRegions(), loop->getRegions()))
    to.takeBody(from);
  for (auto [result, old] : llvm::zip(aligned->getResults(), results))
    if (old < kept)
      loop->getResult(old).replaceAllUsesWith(result);
    else
      keepAlive(b, result, Kernel::of(loop).target->has("amdgcn"));
  loop->erase();
}

static bool isWellFormedWhile(Operation *op) {
  if (!is(op, scf::kWhile) || op->getNumRegions() != 2 ||
      !llvm::all_of(op->getRegions(), [](Region &region) {
        return region.hasOneBlock() && !region.front().empty();
      }))
    return false;
  Block &before = op->getRegion(0).front(), &after = op->getRegion(1).front();
  return before.getNumArguments() == op->getNumOperands() &&
         after.back().getNumOperands() == op->getNumOperands() &&
         after.getNumArguments() == op->getNumResults() &&
         before.back().getNumOperands() == op->getNumResults() + 1;
}

namespace {
struct AlignWhileLoops : impl::AlignWhileLoopsBase<AlignWhileLoops> {
  void runOnOperation() override {
    llvm::for_each(
        llvm::filter_to_vector(opsIn(getOperation()), isWellFormedWhile),
        align);
  }
};
} // namespace
} // namespace mlir::tlx
