//===- ReportLowered.cpp --------------------------------------------------===//
//
// python/tlx/compiler/pipeline.py and memory_plan.py read what this pass
// writes.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Facts.h"
#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_REPORTLOWERED
#include "tlx/Passes.h.inc"

/// An op that Triton's allocator has placed: a buffer, or else scratch.
static json::Object describeAllocation(Operation *op, IntegerAttr offset) {
  json::Object entry = sourceOf(op);
  entry["offset"] = offset.getInt();
  if (!is(op, ttg::kLocalAlloc) || op->getNumResults() != 1)
    return entry;
  entry["location"] = locationKey(op);
  if (RankedTensorType tile = triton::memDescTile(op->getResult(0).getType())) {
    describeTile(entry, tile.getShape(), tile.getElementType());
    entry["nbytes"] = tile.getNumElements() *
                      llvm::divideCeil(tile.getElementTypeBitWidth(), 8);
  }
  return entry;
}

/// Whether a dot has a K below 32, or a result below 16 rows or columns.
static bool isNarrow(Operation *dot) {
  if (shapeOf(dot->getOperand(0)).back() < 32)
    return true;
  return llvm::any_of(dot->getResultTypes(), [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && llvm::any_of(tensor.getShape().take_back(2),
                                  [](int64_t extent) { return extent < 16; });
  });
}

namespace {
struct ReportLowered : impl::ReportLoweredBase<ReportLowered> {
  void runOnOperation() override {
    json::Object facts;
    json::Array allocations, dotKBytes;
    getOperation().walk([&](Operation *op) {
      auto count = [&](StringRef name, bool found) {
        facts[name] = facts.getInteger(name).value_or(0) + found;
      };
      count("dots", is(op, tt::kDot, tt::kDotScaled));
      count("dot_operands", llvm::any_of(op->getResults(), [](Value result) {
              return triton::isDotOperandEncoding(triton::encodingOf(result));
            }));
      count("linear_layouts",
            is(op, tt::kReshape) ||
                llvm::any_of(op->getResults(), [](Value result) {
                  return triton::ThreadDims::of(triton::encodingOf(result))
                      .has_value();
                }));
      count("anchors",
            is(op, tt::kReshape) && property(op, "efficient_layout"));
      count("reductions", is(op, tt::kReduce));
      count("async_copies", is(op, ttg::kAsyncCopyGlobalToLocal));
      count("looping_workers",
            is(op, ttg::kWarpReturn) && !is(op->getPrevNode(), nvvm::kExit));
      count("casts", isa<UnrealizedConversionCastOp>(op));
      count("register_groups", triton::assemblyOf(op) == amd::kRegisterGroup);
      for (StringRef mark : {triton::kPin, amd::kBufferPointers, amd::kEnter,
                             amd::kRejoin, amd::kRecompute})
        count(mark.split('.').second, op->hasAttr(mark));
      if (auto a = is(op, tt::kDot) && op->getNumOperands()
                       ? dyn_cast<RankedTensorType>(op->getOperand(0).getType())
                       : nullptr;
          a && a.getElementType().isIntOrFloat())
        dotKBytes.push_back(isNarrow(op) ? 0
                                         : a.getShape().back() *
                                               a.getElementTypeBitWidth() / 8);
      if (auto offset = op->getAttrOfType<IntegerAttr>(ttg::kAllocationOffset))
        allocations.push_back(describeAllocation(op, offset));
    });
    facts["allocations"] = std::move(allocations);
    facts["dot_k_bytes"] = std::move(dotKBytes);
    if (failed(writeFacts(getOperation(), "-", std::move(facts))))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::tlx
