//===- ImplicitSync.cpp - The rules in implicit_sync.json -----------------===//

#include "tlx/Analysis/ImplicitSync.h"
#include "llvm/Support/JSON.h"

bool mlir::tlx::syncRuleLists(StringRef rule, StringRef name) {
  static const llvm::json::Value rules = llvm::cantFail(llvm::json::parse(
#include "tlx/Analysis/ImplicitSync.json.inc"
      ));
  return llvm::any_of(*rules.getAsObject()->getArray(rule),
                      [&](const llvm::json::Value &entry) {
                        return entry.getAsString() == name;
                      });
}
