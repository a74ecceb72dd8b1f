//===- Swizzle.cpp - Triton's family of swizzled layouts ------------------===//

#include "tlx/Dialect/Swizzle.h"

namespace mlir::tlx {

Swizzle Swizzle::along(int64_t axis, int64_t rank) {
  Swizzle plain{{axis}};
  while (rank-- > 0)
    if (rank != axis)
      plain.order.push_back(rank);
  return plain;
}

Layout Swizzle::layout(ArrayRef<int64_t> tile) const {
  Layout result{Shape(tile), {}, {}};
  for (auto [position, dim] : llvm::enumerate(order)) {
    for (int64_t step = 1; step < tile[dim]; step *= 2) {
      Shape at(tile.size());
      at[dim] = step;
      if (position == 1)
        at[order[0]] = vec * (step / perPhase % maxPhase) % tile[order[0]];
      result.bases.push_back(flatten(at, tile));
    }
  }
  return result;
}

std::optional<Swizzle> Swizzle::of(const Layout &layout) {
  Swizzle guess;
  for (int64_t basis : layout.bases) {
    Shape at = unflatten(basis, layout.tile);
    for (auto [dim, step] : llvm::enumerate(at))
      if (step && !llvm::is_contained(guess.order, int64_t(dim)))
        guess.order.push_back(dim);
    if (guess.order.size() != 2 || !at[guess.order[0]] || !at[guess.order[1]])
      continue;
    if (guess.maxPhase == 1)
      std::tie(guess.vec, guess.perPhase) = {at[guess.order[0]],
                                             at[guess.order[1]]};
    guess.maxPhase *= 2;
  }
  for (int64_t dim = layout.tile.size(); dim-- > 0;)
    if (!llvm::is_contained(guess.order, dim))
      guess.order.push_back(dim);
  if (!llvm::isPowerOf2_64(guess.vec) || !(guess.layout(layout.tile) == layout))
    return std::nullopt;
  return guess;
}

int64_t innermostAxis(const Layout &layout) {
  Shape at = unflatten(layout.indexAt(1), layout.tile);
  int64_t axis = at.size() - 1;
  while (axis > 0 && !at[axis])
    --axis;
  return axis;
}

} // namespace mlir::tlx
