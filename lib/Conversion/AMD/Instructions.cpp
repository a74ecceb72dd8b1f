//===- Instructions.cpp - AMDGPU's intrinsics and inline assembly ---------===//

#include "tlx/Conversion/AMD.h"

namespace mlir::tlx::amd {

Value intrinsic(triton::Builder &b, StringRef name, ValueRange operands,
                Type result) {
  Operation *call = b.op(
      "llvm.call_intrinsic", operands, result ? TypeRange(result) : TypeRange(),
      {b.getNamedAttr("intrin", b.getStringAttr("llvm.amdgcn." + name)),
       b.i32sAttr("op_bundle_sizes", {}),
       b.i32sAttr("operandSegmentSizes", {int64_t(operands.size()), 0})});
  return result ? call->getResult(0) : Value();
}

Operation *assembly(triton::Builder &b, const Twine &text, ValueRange operands,
                    const Twine &constraints, TypeRange results) {
  std::string list = constraints.str();
  list += list.empty() ? "~{memory}" : ",~{memory}";
  return b.op("llvm.inline_asm", operands, results,
              {b.getNamedAttr("asm_string", b.getStringAttr(text)),
               b.getNamedAttr("constraints", b.getStringAttr(list)),
               b.getNamedAttr("has_side_effects", b.getUnitAttr())});
}

} // namespace mlir::tlx::amd
