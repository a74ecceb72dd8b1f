//===- RegroupReductions.cpp ----------------------------------------------===//
//
// Before 3.8, Triton reduces a tensor as if the bits of a lane's number that
// step along one dimension were adjacent, and likewise those of a warp's. A
// pinned or reshaped layout need not be so, and its reduction would be wrong.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_REGROUPREDUCTIONS
#include "tlx/Passes.h.inc"

static bool isScattered(ArrayRef<int64_t> dims) {
  for (auto [bit, dim] : llvm::enumerate(dims))
    if (bit && dim != triton::kNoDim && dim != dims[bit - 1] &&
        llvm::is_contained(dims.take_front(bit), dim))
      return true;
  return false;
}

/// Gives `reduce` a blocked layout for as many lanes and warps as `old` has.
static void regroup(Operation *reduce, const triton::ThreadDims &old) {
  triton::Builder b(reduce);
  Attribute plain =
      triton::Blocked::spread(shapeOf(reduce->getOperand(0)),
                              1 << old.warps.size(), 1 << old.lanes.size())
          .attr(b.getContext());
  for (OpOperand &use : reduce->getOpOperands())
    use.set(b.convertLayout(use.get(), plain));
  b.setInsertionPointAfter(reduce);
  for (Value result : reduce->getResults()) {
    auto type = dyn_cast<RankedTensorType>(result.getType());
    if (!type)
      continue;
    int64_t axis = property<IntegerAttr>(reduce, "axis").getInt();
    result.setType(type.cloneWithEncoding(triton::sliceEncoding(axis, plain)));
    Value back = b.convertLayout(result, type.getEncoding());
    result.replaceAllUsesExcept(back, back.getDefiningOp());
  }
}

namespace {
struct RegroupReductions : impl::RegroupReductionsBase<RegroupReductions> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (!is(op, tt::kReduce) || !op->getNumOperands() ||
          !property<IntegerAttr>(op, "axis"))
        return;
      auto dims = triton::ThreadDims::of(triton::encodingOf(op->getOperand(0)));
      if (dims && (isScattered(dims->lanes) || isScattered(dims->warps)))
        regroup(op, *dims);
    });
  }
};
} // namespace
} // namespace mlir::tlx
