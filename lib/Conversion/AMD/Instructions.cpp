//===- Instructions.cpp - Making and reading AMDGPU's ops -----------------===//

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

void hint(Value value, StringRef name, ArrayRef<int64_t> figures) {
  value.getDefiningOp()->setAttr(
      name, Builder(value.getContext())
                .getI32TensorAttr(llvm::to_vector_of<int32_t>(figures)));
}

Operation *remake(Operation *op, StringRef name, SmallVector<Value> operands) {
  triton::Builder b(op);
  SmallVector<NamedAttribute> attrs{b.i32sAttr(
      "operandSegmentSizes",
      llvm::map_to_vector(operands, [](Value v) { return int64_t(bool(v)); }))};
  for (StringRef kept : {"cache", "cachePolicy", "contiguity", "isVolatile",
                         "atomic_rmw_op", "sem", "scope"})
    if (Attribute value = triton::property(op, kept))
      attrs.push_back(b.getNamedAttr(kept, value));
  llvm::erase(operands, Value());
  return b.op(name, operands, op->getResultTypes(), attrs);
}

std::optional<APInt> constantBits(Value value) {
  Operation *op = value.getDefiningOp();
  if (triton::is(op, "tt.splat") || triton::is(op, "tt.bitcast") ||
      triton::is(op, "ttg.convert_layout"))
    return constantBits(op->getOperand(0));
  Attribute attr = triton::is(op, "arith.constant")
                       ? triton::property(op, "value")
                       : nullptr;
  if (auto splat = dyn_cast_or_null<SplatElementsAttr>(attr))
    attr = splat.getSplatValue<Attribute>();
  if (auto real = dyn_cast_or_null<FloatAttr>(attr))
    return real.getValue().bitcastToAPInt();
  if (auto integer = dyn_cast_or_null<IntegerAttr>(attr))
    return integer.getValue();
  return std::nullopt;
}

bool isArithmetic(Operation *op) {
  StringRef name = op ? op->getName().getStringRef() : "";
  return name.consume_front("llvm.") &&
         llvm::is_contained<StringRef>(
             {"add",      "and",         "ashr",   "bitcast", "getelementptr",
              "icmp",     "insertvalue", "lshr",   "mul",     "or",
              "ptrtoint", "sdiv",        "select", "sext",    "shl",
              "srem",     "sub",         "trunc",  "udiv",    "urem",
              "xor",      "zext"},
             name);
}

} // namespace mlir::tlx::amd
