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
  /// Layouts of a tile to try before the usual ones: first while also meeting
  /// the `soft` needs, which concern only speed, and then without them.
  std::function<SmallVector<Layout>(ArrayRef<int64_t> tile, bool meetingSoft)>
      suggest = {};
  bool soft = false;
  /// Given up, for a slower lowering, if no layout meets all the needs.
  bool waivable = false;
};

/// Whether a `window` of a tile cuts through the rows of a swizzle pattern.
/// Triton's own slices cannot.
bool cutsSwizzle(const Layout &layout, ArrayRef<int64_t> window);

/// Appends the conditions of `op`.
void collectLayoutNeeds(Operation *op, SmallVectorImpl<LayoutNeed> &needs);

/// The layout of the tile that gfx1250's TDM sees in a window of `shape`, if it
/// can copy that.
std::optional<Layout> tdmLayout(const Layout &layout, ArrayRef<int64_t> shape);

/// Appends what AMD's LDS adds to those, for a whole module.
void collectLdsNeeds(ModuleOp module, SmallVectorImpl<LayoutNeed> &needs);

/// The unswizzled layouts with each dimension innermost; row-major first.
SmallVector<Layout> plainLayouts(ArrayRef<int64_t> tile);

/// The layout that the user gave to an allocation or reinterpretation, if any.
std::optional<Layout> explicitLayout(Operation *op);

/// The layouts worth trying for a tile, best first.
SmallVector<Layout> usualLayouts(ArrayRef<int64_t> tile, int64_t elementBytes);

} // namespace mlir::tlx

#endif
