//===- Kernel.cpp - What a kernel is being compiled for -------------------===//

#include "tlx/Dialect/Kernel.h"

namespace mlir::tlx {

const Target *Target::named(StringRef name) {
  static const Target targets[] = {{"sm90", "cuda:90", 32, 65536},
                                   {"sm100", "cuda:100", 32, 65536},
                                   {"gfx942", "hip:gfx942", 64, 131072},
                                   {"gfx950", "hip:gfx950", 64, 131072}};
  for (const Target &target : targets)
    if (target.name == name)
      return &target;
  return nullptr;
}

Kernel Kernel::of(Operation *op) {
  while (!isa<ModuleOp>(op) && op->getParentOp())
    op = op->getParentOp();
  auto integer = [&](StringRef name) -> std::optional<int64_t> {
    if (auto attr = op->getAttrOfType<IntegerAttr>(name))
      return attr.getValue().trySExtValue();
    return std::nullopt;
  };
  auto target = op->getAttrOfType<StringAttr>("tlx.target");
  return {Target::named(target ? target.getValue() : "sm90"),
          integer("tlx.triton").value_or(6),
          integer("tlx.num_warps").value_or(4), integer("tlx.maxnreg"),
          integer("tlx.watchdog_ns")};
}

int64_t warpsAt(Operation *op) {
  if (auto task = op->getParentOfType<TaskOp>())
    return task.getNumWarps();
  return Kernel::of(op).numWarps;
}

LogicalResult TLXDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attr) {
  if (!isa<ModuleOp>(op))
    return success();
  if (llvm::is_contained<StringRef>(
          {"tlx.triton", "tlx.num_warps", "tlx.maxnreg", "tlx.watchdog_ns"},
          attr.getName().getValue())) {
    auto number = dyn_cast<IntegerAttr>(attr.getValue());
    if (!number || !number.getValue().isStrictlyPositive() ||
        number.getValue().ugt(int64_t(1) << 62))
      return errorAt(op) << attr.getName().getValue()
                         << " must be an integer from 1 to 2^62";
  }
  Kernel kernel = Kernel::of(op);
  if (!kernel.target)
    return errorAt(op) << "unknown target " << op->getAttr("tlx.target");
  if (kernel.numWarps < 1 || kernel.numWarps > 32 ||
      !llvm::isPowerOf2_64(kernel.numWarps))
    return errorAt(op) << "num_warps is " << kernel.numWarps
                       << "; use a power of two up to 32";
  return success();
}

} // namespace mlir::tlx
