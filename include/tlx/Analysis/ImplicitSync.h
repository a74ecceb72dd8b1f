//===- ImplicitSync.h - The rules in implicit_sync.json ---------*- C++ -*-===//

#ifndef TLX_ANALYSIS_IMPLICITSYNC_H
#define TLX_ANALYSIS_IMPLICITSYNC_H

#include "tlx/Dialect/TLX.h"

namespace mlir::tlx {

/// Whether python/tlx/implicit_sync.json, which the simulator reads too, lists
/// `name` under `rule`.
bool syncRuleLists(StringRef rule, StringRef name);

inline bool syncRuleLists(StringRef rule, Operation *op) {
  return isa_and_nonnull<TLXDialect>(op->getDialect()) &&
         syncRuleLists(rule, op->getName().stripDialect());
}

} // namespace mlir::tlx

#endif
