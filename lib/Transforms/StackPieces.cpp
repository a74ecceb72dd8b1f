//===- StackPieces.cpp ----------------------------------------------------===//
//
// A descriptor's block is one piece of its tile, so a tile of 176 rows would
// take 11 copies. Where the pieces lie end to end in every buffer, the host
// makes the descriptor's box that many times as high.
//
//===----------------------------------------------------------------------===//

#include "tlx/Dialect/Pieces.h"
#include "tlx/Passes.h"
#include <numeric>

namespace mlir::tlx {
#define GEN_PASS_DEF_STACKPIECES
#include "tlx/Passes.h.inc"

static bool copiesPieces(Operation *op) { return op->hasAttr("pieces"); }

static void stack(Value descriptor, const triton::Descriptor &tile) {
  Shape box =
      MmaFormat{tile.swizzle, false}.box(tile.block, tile.elementBytes());
  size_t axis =
      llvm::find_if(box, [](int64_t n) { return n > 1; }) - box.begin();
  if (axis + 1 >= box.size())
    return;
  int64_t count = 0; // Divides the number of pieces in every copy.
  int64_t bytes = ShapedType::getNumElements(box) * tile.elementBytes();
  for (Operation *user : descriptor.getUsers()) {
    if (isa<PrefetchDescriptorOp>(user))
      continue;
    if (!copiesPieces(user))
      return;
    Pieces pieces = piecesOfCopy(user);
    if (pieces.piece[axis] != box[axis] ||
        (!isa<DescriptorPrefetchOp>(user) && pieces.steps[axis] != bytes))
      return;
    count = std::gcd(count, pieces.counts[axis]);
  }
  int64_t height = std::min(count, kMaxBoxExtent / box[axis]);
  while (height > 1 && count % height)
    --height;
  if (height <= 1)
    return;
  box[axis] *= height;
  for (Operation *user :
       llvm::make_filter_range(descriptor.getUsers(), copiesPieces))
    user->setAttr("box", Builder(user).getDenseI64ArrayAttr(box));
}

namespace {
struct StackPieces : impl::StackPiecesBase<StackPieces> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation()))
      for (Value argument : function->getRegion(0).getArguments())
        if (auto tile = triton::Descriptor::of(argument.getType()))
          stack(argument, *tile);
  }
};
} // namespace
} // namespace mlir::tlx
