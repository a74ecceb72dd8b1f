//===- Swizzle.h - Triton's family of swizzled layouts ----------*- C++ -*-===//

#ifndef TLX_DIALECT_SWIZZLE_H
#define TLX_DIALECT_SWIZZLE_H

#include "tlx/Dialect/Layout.h"

namespace mlir::tlx {

/// Row `r` permutes its vectors of `vec` elements by XOR with
/// `r / perPhase % maxPhase`.
struct Swizzle {
  Shape order; // Of the dimensions, innermost first.
  int64_t vec = 1, perPhase = 1, maxPhase = 1;

  /// No swizzle, with `axis` innermost and the rest row-major.
  static Swizzle along(int64_t axis, int64_t rank);
  static std::optional<Swizzle> of(const Layout &layout);
  Layout layout(ArrayRef<int64_t> tile) const;
};

/// The dimension along which neighbours in memory lie.
int64_t innermostAxis(const Layout &layout);

} // namespace mlir::tlx

#endif
