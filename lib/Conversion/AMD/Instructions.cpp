//===- Instructions.cpp - Making and reading AMDGPU's ops -----------------===//

#include "tlx/Conversion/AMD.h"

namespace mlir::tlx::amd {

Value intrinsic(triton::Builder &b, StringRef name, ValueRange operands,
                Type result) {
  Operation *call = b.op(
      llvmir::kCallIntrinsic, operands,
      result ? TypeRange(result) : TypeRange(),
      {b.getNamedAttr("intrin", b.getStringAttr(amdg::kIntrinsicPrefix + name)),
       b.i32sAttr("op_bundle_sizes", {}),
       b.i32sAttr("operandSegmentSizes", {int64_t(operands.size()), 0})});
  return result ? call->getResult(0) : Value();
}

Operation *assembly(triton::Builder &b, const Twine &text, ValueRange operands,
                    const Twine &constraints, Type result) {
  std::string list = constraints.str();
  list += list.empty() ? "~{memory}" : ",~{memory}";
  return b.inlineAsm(text, list, operands, result);
}

void fence(triton::Builder &b, bool releases) {
  constexpr int64_t kAcquire = 4, kRelease = 5;
  b.op(llvmir::kFence, {}, {},
       {b.getNamedAttr("ordering",
                       b.getI64IntegerAttr(releases ? kRelease : kAcquire)),
        b.getNamedAttr("syncscope", b.getStringAttr("workgroup"))});
}

void hint(Value value, StringRef name, ArrayRef<int64_t> values) {
  value.getDefiningOp()->setAttr(
      name, Builder(value.getContext())
                .getI32TensorAttr(llvm::to_vector_of<int32_t>(values)));
}

Operation *remake(Operation *op, StringRef name, SmallVector<Value> operands) {
  triton::Builder b(op);
  SmallVector<NamedAttribute> attrs{b.i32sAttr(
      "operandSegmentSizes",
      llvm::map_to_vector(operands, [](Value v) { return int64_t(bool(v)); }))};
  for (StringRef kept : {"cache", "cachePolicy", "contiguity", "isVolatile",
                         "atomic_rmw_op", "sem", "scope"})
    if (Attribute value = property(op, kept))
      attrs.push_back(b.getNamedAttr(kept, value));
  llvm::erase(operands, Value());
  return b.op(name, operands, op->getResultTypes(), attrs);
}

Operation *definitionBeforeConversions(Value value) {
  Operation *op = value.getDefiningOp();
  while (is(op, ttg::kConvertLayout))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

std::optional<APInt> constantBits(Value value) {
  Operation *op = value.getDefiningOp();
  if (is(op, tt::kSplat, tt::kBitcast, ttg::kConvertLayout))
    return constantBits(op->getOperand(0));
  Attribute attr = is(op, arith::kConstant) ? property(op, "value") : nullptr;
  if (auto splat = dyn_cast_or_null<SplatElementsAttr>(attr))
    attr = splat.getSplatValue<Attribute>();
  if (auto real = dyn_cast_or_null<FloatAttr>(attr))
    return real.getValue().bitcastToAPInt();
  if (auto integer = dyn_cast_or_null<IntegerAttr>(attr))
    return integer.getValue();
  return std::nullopt;
}

} // namespace mlir::tlx::amd
