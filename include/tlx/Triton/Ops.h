//===- Ops.h - Reading and making Triton's ops ------------------*- C++ -*-===//
//
// Triton's dialects, arith and scf among them, are unregistered here: each
// release builds on another MLIR, and registering ours could reject or drop
// what a later one prints.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_TRITON_OPS_H
#define TLX_TRITON_OPS_H

#include "tlx/Dialect/TLX.h"
#include "tlx/Triton/Names.h"

namespace mlir::tlx::triton {

/// Whether `op`, which may be null, has one of `names`.
template <typename... Names> bool is(Operation *op, Names... names) {
  return op && ((op->getName().getStringRef() == names) || ...);
}

/// An op's property or attribute; null if it has neither.
Attribute property(Operation *op, StringRef name);
template <typename Attr> Attr property(Operation *op, StringRef name) {
  return dyn_cast_or_null<Attr>(property(op, name));
}
void setProperty(Operation *op, StringRef name, Attribute value);

/// A function's name, a call's callee and the text of inline assembly, or "".
StringRef symbolOf(Operation *op);
StringRef calleeOf(Operation *op);
StringRef assemblyOf(Operation *op);

/// The value of an integer scalar that is a constant. True is 1.
std::optional<int64_t> constantOf(Value value);

/// Whether `op` only computes its results from its operands.
bool isPure(Operation *op);

/// Whether each element of a result depends only on the operands' same element.
bool isElementwise(Operation *op);
/// Whether `op`, of the LLVM dialect, only computes integers or addresses.
bool isLlvmArithmetic(Operation *op);

/// Whether `op` is a structured loop.
bool isLoop(Operation *op);
/// The innermost such loop around `op`; null if there is none.
Operation *loopAround(Operation *op);

/// The loop, branch or function whose path `use` decides; null for any other.
Operation *steeredBy(OpOperand &use);

/// The module's `tt.func`s that have a body.
SmallVector<Operation *> functionsIn(ModuleOp module);

/// An integer value, or a number that stands for a constant.
struct Integer {
  Integer(Value value) : value(value) {}
  Integer(int64_t number) : number(number) {}

  Value value;
  int64_t number = 0;
};

/// Makes Triton's ops at one location. Arithmetic works on scalars and on
/// tensors; a scalar beside a tensor is splatted, and TLX's handles count as
/// the `i32` that they lower to.
class Builder : public OpBuilder {
public:
  /// Inserts before `op`, at its location.
  explicit Builder(Operation *op) : OpBuilder(op), loc(op->getLoc()) {}

  Operation *op(StringRef name, ValueRange operands = {},
                TypeRange results = {}, ArrayRef<NamedAttribute> attrs = {},
                unsigned regions = 0);
  Value value(StringRef name, ValueRange operands, Type result,
              ArrayRef<NamedAttribute> attrs = {}) {
    return op(name, operands, result, attrs)->getResult(0);
  }
  NamedAttribute i32Attr(StringRef name, int64_t value) {
    return getNamedAttr(name, getI32IntegerAttr(value));
  }
  NamedAttribute i32sAttr(StringRef name, ArrayRef<int64_t> values);
  NamedAttribute unitAttr(StringRef name) { return {name, getUnitAttr()}; }
  /// Replaces `op` by a copy with further results.
  Operation *addResults(Operation *op, TypeRange types);

  Value constant(int64_t value, unsigned bits = 32);
  Value splatLike(Value scalar, Value like);
  Value add(Value a, Integer b) { return binary("addi", a, b); }
  Value sub(Value a, Integer b) { return binary("subi", a, b); }
  Value mul(Value a, Integer b) { return binary("muli", a, b); }
  Value udiv(Value a, Integer b) { return binary("divui", a, b); }
  Value urem(Value a, Integer b) { return binary("remui", a, b); }
  Value umin(Value a, Integer b) { return binary("minui", a, b); }
  Value bitAnd(Value a, Integer b) { return binary("andi", a, b); }
  Value bitOr(Value a, Integer b) { return binary("ori", a, b); }
  Value bitXor(Value a, Integer b) { return binary("xori", a, b); }
  Value shl(Value a, Integer b) { return binary("shli", a, b); }
  Value lshr(Value a, Integer b) { return binary("shrui", a, b); }
  Value ashr(Value a, Integer b) { return binary("shrsi", a, b); }
  /// XORs `images[i]` together for each set bit `i` of `bits`.
  Value mapBits(Value bits, ArrayRef<int64_t> images);
  Value equal(Value lhs, int64_t rhs);
  Value unsignedLess(Value lhs, int64_t rhs);
  Value isNegative(Value operand);
  Value select(Value condition, Value then, Value other);
  /// Both predicates; a null one is true.
  Value both(Value lhs, Value rhs);
  /// `op` applied to `operand` to give elements of another type.
  Value cast(StringRef name, Value operand, Type element);
  Value bitcast(Value operand, Type element);
  /// The same bits as integers, or an integer's low bits zero-extended.
  Value asInteger(Value operand, unsigned bits);
  /// `anchor` applied to `tensor` between casts to another type and back.
  /// Triton lets an anchor reorder its elements if a reduction or a reshape
  /// uses it directly.
  Value betweenCasts(Value tensor, function_ref<Value(Value)> anchor);
  Value convertLayout(Value tensor, Attribute encoding);
  /// A reshape whose layout Triton's passes spread, and never change.
  Value anchor(Value tensor);
  /// The position of each element of a rank-1 tensor of this type.
  Value range(RankedTensorType type);
  Value elementwiseAsm(const Twine &text, const Twine &constraints,
                       ValueRange tensors, Type result, bool pure,
                       int64_t packed = 1);
  /// A cast that Triton's lowering to LLVM folds away.
  Value lowered(Value operand, Type llvmType);

  using Body = function_ref<SmallVector<Value>()>;
  ValueRange ifElse(Value condition, TypeRange results, Body then, Body other);

  Operation *privateFunction(StringRef name, FunctionType type, bool noinline);
  Operation *call(StringRef name, ValueRange operands, TypeRange results = {});

  // The LLVM dialect.
  Value llvmI32(int64_t number);
  Value extractField(Value fields, int64_t position, Type type);
  Value insertField(Value fields, int64_t position, Value field);
  Value extractElement(Value vector, Value index);
  Value insertElement(Value vector, Value element, Value index);
  Operation *inlineAsm(const Twine &text, const Twine &constraints,
                       ValueRange operands, Type result, bool pure = false);
  /// A variable in global memory: a constant, or zeroes that the host can find.
  void global(StringRef name, Type type, int64_t alignment,
              Attribute constant = {});
  Value addressOf(StringRef global, int64_t addressSpace);

  Location loc;

private:
  Value binary(StringRef name, Value lhs, Integer rhs);
};

} // namespace mlir::tlx::triton

namespace mlir::tlx {
using triton::is, triton::property;
}

#endif
