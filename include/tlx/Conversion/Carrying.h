//===- Carrying.h - How tensors cross loops and branches --------*- C++ -*-===//

#ifndef TLX_CONVERSION_CARRYING_H
#define TLX_CONVERSION_CARRYING_H

#include "tlx/Dialect/TLX.h"

namespace mlir::tlx {

struct Carried {
  Value tensor;
  Attribute layout;
  /// If not 0, each thread's elements, this many, travel as one vector. LLVM
  /// otherwise gives every narrow element a register of its own around a loop,
  /// and packs them again on each trip.
  int64_t packed;
};

/// Makes control flow carry each of these tensors, and all that it merges with
/// it, as described. Triton would convert its layout on every trip.
void carryInLayouts(ModuleOp module, ArrayRef<Carried> wanted);

} // namespace mlir::tlx

#endif
