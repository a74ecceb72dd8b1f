//===- GroupRegisters.cpp -------------------------------------------------===//
//
// Triton passes inline assembly one register at a time. LLVM allocates a run of
// consecutive registers only for an operand that is one vector.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_GROUPREGISTERS
#include "tlx/Passes.h.inc"

static void group(Operation *op, StringRef constraints) {
  triton::Builder b(op);
  Type word = b.getI32Type(), run = VectorType::get(op->getNumOperands(), word);
  auto lane = [&](int64_t index) {
    return b.value("llvm.mlir.constant", {}, word, b.i32Attr("value", index));
  };
  Value joined = b.value("llvm.mlir.poison", {}, run);
  for (auto [index, operand] : llvm::enumerate(op->getOperands()))
    joined = b.value(
        "llvm.insertelement",
        {joined, b.value("llvm.bitcast", operand, word), lane(index)}, run);
  joined = b.value(
      "llvm.inline_asm", joined, run,
      {b.getNamedAttr("asm_string", b.getStringAttr("")),
       b.getNamedAttr("constraints",
                      b.getStringAttr(constraints.split(',').first + ",0")),
       b.getNamedAttr("has_side_effects", b.getUnitAttr())});
  Value fields = b.value("llvm.mlir.poison", {}, op->getResult(0).getType());
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    Value field =
        b.value("llvm.bitcast",
                b.value("llvm.extractelement", {joined, lane(index)}, word),
                operand.getType());
    fields = b.value("llvm.insertvalue", {fields, field}, fields.getType(),
                     b.getNamedAttr("position", b.getDenseI64ArrayAttr(index)));
  }
  op->getResult(0).replaceAllUsesWith(fields);
  op->erase();
}

namespace {
struct GroupRegisters : impl::GroupRegistersBase<GroupRegisters> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (!triton::is(op, "llvm.inline_asm"))
        return;
      auto text =
          dyn_cast_or_null<StringAttr>(triton::property(op, "asm_string"));
      auto constraints =
          dyn_cast_or_null<StringAttr>(triton::property(op, "constraints"));
      if (text && constraints && text.getValue() == amd::kRegisterGroup)
        group(op, constraints);
    });
  }
};
} // namespace
} // namespace mlir::tlx
