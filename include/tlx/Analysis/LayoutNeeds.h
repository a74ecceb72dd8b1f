//===- LayoutNeeds.h - What ops need of their buffers' layouts --*- C++ -*-===//

#ifndef TLX_ANALYSIS_LAYOUTNEEDS_H
#define TLX_ANALYSIS_LAYOUTNEEDS_H

#include "tlx/Dialect/Layout.h"

namespace mlir::tlx {

/// A condition that `op` puts on the layout of `buffer`.
struct LayoutNeed {
  Operation *op;
  Value buffer;
  std::string description; // Completes "this ...", for error messages.
  std::function<bool(const Layout &)> isMetBy;
};

/// Appends the conditions of `op`.
void collectLayoutNeeds(Operation *op, SmallVectorImpl<LayoutNeed> &needs);

/// The layout that the user gave to an allocation or reinterpretation, if any.
std::optional<Layout> explicitLayout(Operation *op);

/// The layouts worth trying for a tile, best first.
SmallVector<Layout> usualLayouts(ArrayRef<int64_t> tile, int64_t elementBytes);

} // namespace mlir::tlx

#endif
