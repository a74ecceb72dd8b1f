//===- Dialect.cpp - Registration and the ops' generated code -------------===//

#include "tlx/Dialect/TLX.h"
#include "tlx/Triton/Types.h"

using namespace mlir;
using namespace mlir::tlx;

#include "tlx/Dialect/Dialect.cpp.inc"

#define GET_OP_CLASSES
#include "tlx/Dialect/Ops.cpp.inc"

namespace {
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TLXDialect::initialize() {
  registerAttributes();
  registerTypes();
  addOperations<
#define GET_OP_LIST
#include "tlx/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}
