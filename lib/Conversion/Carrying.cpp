//===- Carrying.cpp - How tensors cross loops and branches ----------------===//

#include "tlx/Conversion/Carrying.h"
#include "tlx/Analysis/Flow.h"
#include "tlx/Triton/Ops.h"
#include "tlx/Triton/Types.h"

namespace mlir::tlx {
namespace {

/// Converts between a tensor and the vector of one thread's elements. That
/// takes several ops an element, so each conversion is a function, which Triton
/// inlines.
class Packer {
public:
  explicit Packer(ModuleOp module) : module(module) {}

  static VectorType vectorFor(Type tensor, int64_t count) {
    Type element = getElementTypeOrSelf(tensor);
    if (element.getIntOrFloatBitWidth() == 8) // As Triton lowers FP8.
      element = IntegerType::get(tensor.getContext(), 8);
    return VectorType::get(count, element);
  }

  Value pack(triton::Builder &b, Value tensor, int64_t count) {
    VectorType vector = vectorFor(tensor.getType(), count);
    return call(b, b.lowered(tensor, structFor(vector)), vector);
  }

  Value unpack(triton::Builder &b, Value vector, Type tensor) {
    Type fields = structFor(cast<VectorType>(vector.getType()));
    return b.lowered(call(b, vector, fields), tensor);
  }

private:
  static Type structFor(VectorType vector) {
    return triton::llvmTensorType(vector.getElementType(),
                                  vector.getNumElements());
  }

  Value call(triton::Builder &b, Value from, Type to) {
    auto type = b.getFunctionType(from.getType(), to);
    std::string &name = names[type];
    if (name.empty()) {
      name = "tlx_repack_" + std::to_string(names.size());
      define(name, type, b.loc);
    }
    return b.call(name, from, to)->getResult(0);
  }

  void define(StringRef name, FunctionType type, Location loc) {
    triton::Builder b(module);
    b.loc = loc;
    b.setInsertionPointToEnd(module.getBody());
    Region &body =
        b.privateFunction(name, type, /*noinline=*/false)->getRegion(0);
    Type to = type.getResult(0);
    Value from =
        b.createBlock(&body, {}, type.getInputs(), loc)->getArgument(0);
    bool packing = isa<VectorType>(to);
    auto vector = cast<VectorType>(packing ? to : from.getType());
    Type element = vector.getElementType();
    Value result = b.value(llvmir::kUndef, {}, to);
    for (int64_t i = 0; i < vector.getNumElements(); ++i) {
      Value index = b.constant(i);
      result =
          packing
              ? b.insertElement(result, b.extractField(from, i, element), index)
              : b.insertField(result, i, b.extractElement(from, index));
    }
    b.op(tt::kReturn, result);
  }

  ModuleOp module;
  DenseMap<Type, std::string> names;
};

} // namespace

void carryInLayouts(ModuleOp module, ArrayRef<Carried> wanted) {
  ValueClasses classes = ValueClasses::byFlow(module);
  DenseMap<Value, const Carried *> byClass;
  for (const Carried &carried : wanted)
    byClass.try_emplace(classes.leader(carried.tensor), &carried);
  llvm::MapVector<OpOperand *, const Carried *> inputs;
  llvm::MapVector<Value, const Carried *> carriers;
  forEachFlowEdge(module, [&](OpOperand &from, Value to) {
    const Carried *how = byClass.lookup(classes.leader(to));
    if (how && isa<RankedTensorType>(to.getType()) &&
        from.get().getType() == to.getType())
      inputs[&from] = carriers[to] = how;
  });

  Packer packer(module);
  triton::Builder b(module);
  for (auto [carrier, how] : carriers) {
    auto plain = cast<RankedTensorType>(carrier.getType());
    Type pinned = plain.cloneWithEncoding(how->layout);
    auto uses = llvm::to_vector(llvm::make_pointer_range(carrier.getUses()));
    carrier.setType(how->packed ? Packer::vectorFor(plain, how->packed)
                                : pinned);
    b.loc = carrier.getLoc();
    b.setInsertionPointAfterValue(carrier);
    Value tensor = how->packed ? packer.unpack(b, carrier, pinned) : carrier;
    tensor = b.convertLayout(tensor, plain.getEncoding());
    for (OpOperand *use : uses)
      use->set(tensor);
  }
  for (auto [input, how] : inputs) {
    b = triton::Builder(input->getOwner());
    Value tensor = b.convertLayout(input->get(), how->layout);
    input->set(how->packed ? packer.pack(b, tensor, how->packed) : tensor);
  }
  // Triton's lowering of arith.select aborts on a vector.
  for (auto [carrier, how] : carriers) {
    Operation *select = carrier.getDefiningOp();
    if (!how->packed || !is(select, arith::kSelect))
      continue;
    b = triton::Builder(select);
    carrier.replaceAllUsesWith(
        b.value(llvmir::kSelect, select->getOperands(), carrier.getType()));
    select->erase();
  }
}

} // namespace mlir::tlx
