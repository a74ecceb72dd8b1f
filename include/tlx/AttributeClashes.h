//===- AttributeClashes.h - A fault of MLIR 21's parser ---------*- C++ -*-===//

#ifndef TLX_ATTRIBUTECLASHES_H
#define TLX_ATTRIBUTECLASHES_H

#include "llvm/ADT/StringRef.h"
#include <string>

namespace mlir::tlx {

/// MLIR 21's parser caches a dialect's attribute by its text without the
/// dialect, so after `#a.flags<none>` it reads `#b.flags<none>` as that too.
/// It passes the cache by if a type follows. This gives `text` with `: none`,
/// the default type, after each attribute that would be taken for another.
std::string separateClashingAttributes(llvm::StringRef text);

} // namespace mlir::tlx

#endif
