//===- Builder.cpp - Making Triton's ops ----------------------------------===//

#include "tlx/Triton/Ops.h"
#include "tlx/Triton/Types.h"
#include <map>

namespace mlir::tlx::triton {

static Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

Operation *Builder::op(StringRef name, ValueRange operands, TypeRange results,
                       ArrayRef<NamedAttribute> attrs, unsigned regions) {
  OperationState state(loc, name, operands, results, attrs);
  while (regions--)
    state.addRegion();
  return create(state);
}

NamedAttribute Builder::i32sAttr(StringRef name, ArrayRef<int64_t> values) {
  return getNamedAttr(
      name, getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(values)));
}

Operation *Builder::addResults(Operation *old, TypeRange more) {
  SmallVector<Type> types(old->getResultTypes());
  llvm::append_range(types, more);
  Operation *wider = op(old->getName().getStringRef(), old->getOperands(),
                        types, old->getAttrs(), old->getNumRegions());
  if (Attribute properties = old->getPropertiesAsAttribute())
    (void)wider->setPropertiesFromAttribute(properties, nullptr);
  for (auto [to, from] : llvm::zip(wider->getRegions(), old->getRegions()))
    to.takeBody(from);
  old->replaceAllUsesWith(wider->getResults().drop_back(more.size()));
  old->erase();
  return wider;
}

Value Builder::constant(int64_t number, unsigned bits) {
  Type type = getIntegerType(bits);
  APInt wrapped = APInt(64, number).trunc(bits);
  return value("arith.constant", {}, type,
               getNamedAttr("value", getIntegerAttr(type, wrapped)));
}

Value Builder::splatLike(Value scalar, Value like) {
  if (isa<RankedTensorType>(scalar.getType()) ||
      !isa<RankedTensorType>(like.getType()))
    return scalar;
  Type element = isHandle(scalar.getType()) ? getI32Type() : scalar.getType();
  return value("tt.splat", scalar, withElement(like.getType(), element));
}

static unsigned bitsOf(Value integer) {
  return getElementTypeOrSelf(integer).isInteger(64) ? 64 : 32;
}

Value Builder::binary(StringRef name, Value lhs, Integer other) {
  Value rhs = other.value ? other.value : constant(other.number, bitsOf(lhs));
  lhs = splatLike(lhs, rhs);
  rhs = splatLike(rhs, lhs);
  Type type = isHandle(lhs.getType()) ? getI32Type() : lhs.getType();
  return value(("arith." + name).str(), {lhs, rhs}, type);
}

Value Builder::mapBits(Value bits, ArrayRef<int64_t> images) {
  std::map<int64_t, int64_t>
      masks; // The input bits that move by each distance.
  for (auto [from, image] : llvm::enumerate(images))
    for (int64_t to = 0; image >> to; ++to)
      masks[to - int64_t(from)] |= (image >> to & 1) << from;
  Value result = splatLike(constant(0), bits);
  for (auto [distance, mask] : masks)
    if (mask) {
      Value moved = bitAnd(bits, mask);
      result = bitXor(result, distance < 0 ? lshr(moved, -distance)
                                           : shl(moved, distance));
    }
  return result;
}

static Value compare(Builder &b, int64_t predicate, Value lhs, int64_t rhs) {
  Value bound = b.constant(rhs, bitsOf(lhs));
  return b.value("arith.cmpi", {lhs, b.splatLike(bound, lhs)},
                 withElement(lhs.getType(), b.getI1Type()),
                 b.getNamedAttr("predicate", b.getI64IntegerAttr(predicate)));
}

// The numbers are those of arith::CmpIPredicate.
Value Builder::equal(Value lhs, int64_t rhs) {
  return compare(*this, 0, lhs, rhs);
}
Value Builder::unsignedLess(Value lhs, int64_t rhs) {
  return compare(*this, 6, lhs, rhs);
}

Value Builder::isNegative(Value operand) {
  return compare(*this, 2, operand, 0);
}

Value Builder::select(Value condition, Value then, Value other) {
  Type type = isHandle(then.getType()) ? getI32Type() : then.getType();
  return value("arith.select", {condition, then, splatLike(other, then)}, type);
}

Value Builder::both(Value lhs, Value rhs) {
  if (lhs && constantOf(lhs) == 1)
    lhs = {};
  if (rhs && constantOf(rhs) == 1)
    rhs = {};
  return !lhs ? rhs : !rhs ? lhs : bitAnd(lhs, rhs);
}

Value Builder::cast(StringRef name, Value operand, Type element) {
  Type type = withElement(operand.getType(), element);
  return type == operand.getType() ? operand : value(name, operand, type);
}

Value Builder::bitcast(Value operand, Type element) {
  return cast("tt.bitcast", operand, element);
}

Value Builder::asInteger(Value operand, unsigned bits) {
  if (holdsPointers(operand.getType()))
    operand = cast("tt.ptr_to_int", operand, getI64Type());
  unsigned own = getElementTypeOrSelf(operand).getIntOrFloatBitWidth();
  operand = bitcast(operand, getIntegerType(own));
  return cast(own < bits ? "arith.extui" : "arith.trunci", operand,
              getIntegerType(bits));
}

Value Builder::betweenCasts(Value tensor, function_ref<Value(Value)> anchor) {
  Type element = getElementTypeOrSelf(tensor);
  auto through = [&](StringRef there, Type other, StringRef back) {
    return cast(back, anchor(cast(there, tensor, other)), element);
  };
  if (holdsPointers(element))
    return through("tt.ptr_to_int", getI64Type(), "tt.int_to_ptr");
  unsigned bits = element.getIntOrFloatBitWidth();
  if (bits == 1)
    return through("arith.extui", getI8Type(), "arith.trunci");
  Type other = !element.isInteger() ? Type(getIntegerType(bits))
               : bits == 8          ? Type(getType<Float8E5M2Type>())
               : bits == 16         ? getF16Type()
               : bits == 32         ? getF32Type()
                                    : getF64Type();
  return through("tt.bitcast", other, "tt.bitcast");
}

Value Builder::convertLayout(Value tensor, Attribute encoding) {
  auto type = mlir::cast<RankedTensorType>(tensor.getType());
  if (type.getEncoding() == encoding)
    return tensor;
  return value("ttg.convert_layout", tensor, type.cloneWithEncoding(encoding));
}

Value Builder::anchor(Value tensor) {
  return value("tt.reshape", tensor, tensor.getType(),
               {unitAttr("allow_reorder"), unitAttr("efficient_layout")});
}

Value Builder::range(RankedTensorType type) {
  return value("tt.make_range", {}, type.clone(getI32Type()),
               {i32Attr("start", 0), i32Attr("end", type.getNumElements())});
}

Value Builder::elementwiseAsm(const Twine &text, const Twine &constraints,
                              ValueRange tensors, Type result, bool pure,
                              int64_t packed) {
  return value("tt.elementwise_inline_asm", tensors, result,
               {{"asm_string", getStringAttr(text)},
                {"constraints", getStringAttr(constraints)},
                {"pure", getBoolAttr(pure)},
                i32Attr("packed_element", packed)});
}

Value Builder::lowered(Value operand, Type llvmType) {
  return UnrealizedConversionCastOp::create(*this, loc, llvmType, operand)
      .getResult(0);
}

ValueRange Builder::ifElse(Value condition, TypeRange results, Body then,
                           Body other) {
  Operation *branch = op("scf.if", condition, results, {}, /*regions=*/2);
  InsertionGuard guard(*this);
  createBlock(&branch->getRegion(0));
  op("scf.yield", then());
  createBlock(&branch->getRegion(1));
  op("scf.yield", other());
  return branch->getResults();
}

Operation *Builder::privateFunction(StringRef name, FunctionType type,
                                    bool noinline) {
  return op("tt.func", {}, {},
            {{"sym_name", getStringAttr(name)},
             {"sym_visibility", getStringAttr("private")},
             {"function_type", TypeAttr::get(type)},
             {"noinline", getBoolAttr(noinline)}},
            /*regions=*/1);
}

Operation *Builder::call(StringRef name, ValueRange operands,
                         TypeRange results) {
  return op("tt.call", operands, results,
            getNamedAttr("callee", FlatSymbolRefAttr::get(context, name)));
}

Value Builder::llvmI32(int64_t number) {
  return value("llvm.mlir.constant", {}, getI32Type(),
               i32Attr("value", number));
}

Value Builder::extractField(Value fields, int64_t position, Type type) {
  return value("llvm.extractvalue", fields, type,
               getNamedAttr("position", getDenseI64ArrayAttr(position)));
}

Value Builder::insertField(Value fields, int64_t position, Value field) {
  return value("llvm.insertvalue", {fields, field}, fields.getType(),
               getNamedAttr("position", getDenseI64ArrayAttr(position)));
}

Value Builder::extractElement(Value vector, Value index) {
  return value("llvm.extractelement", {vector, index},
               getElementTypeOrSelf(vector));
}

Value Builder::insertElement(Value vector, Value element, Value index) {
  return value("llvm.insertelement", {vector, element, index},
               vector.getType());
}

Operation *Builder::inlineAsm(const Twine &text, const Twine &constraints,
                              ValueRange operands, Type result, bool pure) {
  NamedAttribute attrs[] = {{"asm_string", getStringAttr(text)},
                            {"constraints", getStringAttr(constraints)},
                            unitAttr("has_side_effects")};
  return op("llvm.inline_asm", operands,
            result ? TypeRange(result) : TypeRange(),
            ArrayRef(attrs).drop_back(pure));
}

void Builder::global(StringRef name, Type type, int64_t alignment,
                     Attribute constant) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(
      getBlock()->getParent()->getParentOfType<ModuleOp>().getBody());
  SmallVector<NamedAttribute> attrs{
      {"sym_name", getStringAttr(name)},
      {"global_type", TypeAttr::get(type)},
      {"linkage", llvmLinkage(context, constant ? "internal" : "external")},
      {"alignment", getI64IntegerAttr(alignment)},
      i32Attr("addr_space", kGlobalAddressSpace)};
  if (constant)
    attrs.append({{"value", constant}, unitAttr("constant")});
  Operation *variable = op("llvm.mlir.global", {}, {}, attrs, /*regions=*/1);
  if (constant)
    return;
  createBlock(&variable->getRegion(0));
  op("llvm.return", value("llvm.mlir.zero", {}, type));
}

Value Builder::addressOf(StringRef global, int64_t addressSpace) {
  return value(
      "llvm.mlir.addressof", {}, llvmPointerType(context, addressSpace),
      getNamedAttr("global_name", FlatSymbolRefAttr::get(context, global)));
}

} // namespace mlir::tlx::triton
