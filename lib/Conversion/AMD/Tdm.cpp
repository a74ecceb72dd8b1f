//===- Tdm.cpp - gfx1250's tile copies ------------------------------------===//
//
// Each becomes Triton's op of that meaning, which counts the instructions for a
// wait and splits the tile among the waves.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Triton/Types.h"

namespace mlir::tlx::amd {

static NamedAttribute cacheAttr(triton::Builder &b,
                                std::optional<StringRef> modifier) {
  return b.i32Attr("cache", triton::cacheModifier(modifier.value_or("")));
}

Value updateDescriptor(triton::Builder &b, TdmUpdateOp op) {
  SmallVector<Value> operands(op->getOperands());
  if (op.getEnabled())
    operands.back() = b.asInteger(op.getEnabled(), 32);
  SmallVector<NamedAttribute> attrs{
      b.i32sAttr("operandSegmentSizes",
                 {1, int64_t(op.getOffsets().size()),
                  int64_t(op.getBounds().size()), bool(op.getEnabled())})};
  if (op.getClamp())
    attrs.push_back(b.unitAttr("clamp_bounds"));
  return b.value(amdg::kUpdateTensorDescriptor, operands, op.getType(), attrs);
}

bool lowerTdm(triton::Builder &b, Operation *op, ValueRange operands) {
  Type token = triton::asyncTokenType(b.getContext());
  if (auto load = dyn_cast<TdmLoadOp>(op)) {
    SmallVector<NamedAttribute> attrs{cacheAttr(b, load.getCache())};
    if (load.getWarpMasks())
      attrs.push_back(b.i32sAttr("warp_used_hints", *load.getWarpMasks()));
    b.op(load.getWarpMasks() ? amdg::kTdmFusedLoad : amdg::kTdmLoad, operands,
         token, attrs);
  } else if (isa<TdmStoreOp>(op)) {
    bool hasToken = Kernel::of(op).tritonRelease >= 9;
    b.op(amdg::kTdmStore, operands, hasToken ? TypeRange(token) : TypeRange(),
         cacheAttr(b, std::nullopt));
  } else if (auto wait = dyn_cast<TdmWaitOp>(op)) {
    b.op(amdg::kTdmWait, {}, token, b.i32Attr("num", wait.getPendings()));
  } else if (auto prefetch = dyn_cast<TdmPrefetchOp>(op)) {
    b.op(amdg::kTdmPrefetch, operands, {},
         b.getNamedAttr("speculative",
                        b.getBoolAttr(prefetch.getSpeculative())));
  } else {
    // These follow `descriptor.load` and `store`, which Triton awaits at once.
    return isa<StoreWaitOp, FenceOp>(op);
  }
  return true;
}

} // namespace mlir::tlx::amd
