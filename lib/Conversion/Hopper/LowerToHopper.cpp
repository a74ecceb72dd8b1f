//===- LowerToHopper.cpp - Dots on warp groups ----------------------------===//

#include "tlx/Conversion/NVIDIA.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_LOWERTOHOPPER
#include "tlx/Passes.h.inc"

/// The register layout of a dot's accumulator: warps split M first, then N.
static Attribute accumulatorLayout(DotOp dot) {
  constexpr int64_t kWarpRows = 16, kDepthBytes = 32;
  ArrayRef<int64_t> shape = shapeOf(dot);
  int64_t warps = warpsAt(dot), alongM = std::min(warps, shape[0] / kWarpRows);
  int64_t widest = dot.getType().getElementType().isInteger() ? 128 : 256;
  return triton::wgmmaEncoding(
      dot.getContext(), {alongM, warps / alongM},
      {kWarpRows, std::min(widest, shape[1] * alongM / warps),
       kDepthBytes / dot.getB().getType().getElementBytes()});
}

namespace {

class HopperLowering : public NvidiaLowering {
public:
  explicit HopperLowering(ModuleOp module)
      : NvidiaLowering(module), chains(ValueClasses::byFlow(module)) {
    module.walk([&](DotWaitOp wait) { chains.join(wait.getValue(), wait); });
    module.walk([&](DotOp dot) {
      layouts[chains.leader(dot)] = accumulatorLayout(dot);
    });
  }

private:
  LogicalResult lower(Operation *op) override {
    if (auto dot = dyn_cast<DotOp>(op))
      lowerDot(dot);
    else if (auto wait = dyn_cast<DotWaitOp>(op))
      lowerWait(wait);
    else
      return NvidiaLowering::lower(op);
    return success();
  }

  SmallVector<Value> multiply(DotOp op, Value a, Value acc) {
    constexpr int64_t kTf32 = 0, kNeverPromote = 1 << 30;
    return withMemDesc(
        op.getB(), acc.getType(), [&](Value right) -> SmallVector<Value> {
          SmallVector<Value> operands{a, right, acc};
          if (triton::constantOf(op.getUseAcc()) != 1)
            operands.push_back(op.getUseAcc());
          return {b.value("ttng.warp_group_dot", operands, acc.getType(),
                          {b.i32Attr("inputPrecision", kTf32),
                           b.i32Attr("maxNumImpreciseAcc", kNeverPromote),
                           b.getNamedAttr("isAsync", b.getBoolAttr(true))})};
        });
  }

  void lowerDot(DotOp op) {
    Attribute layout = accumulatorLayout(op);
    Value acc = b.convertLayout(op.getAcc(), layout);
    auto issue = [&] {
      if (bufferTypeOf(op.getA()))
        return withMemDesc(op.getA(), acc.getType(),
                           [&](Value a) { return multiply(op, a, acc); });
      int64_t perRegister = 4 / op.getB().getType().getElementBytes();
      return multiply(op,
                      b.convertLayout(op.getA(), triton::dotOperandEncoding(
                                                     0, layout, perRegister)),
                      acc);
    };
    auto skip = [&]() -> SmallVector<Value> {
      ptx("wgmma.commit_group.sync.aligned"); // Waits count groups, so there
                                              // must be one.
      return {acc};
    };
    Value result =
        triton::constantOf(op.getPred()) == 1
            ? issue().front()
            : b.ifElse(op.getPred(), acc.getType(), issue, skip).front();
    yield(b.convertLayout(result, op.getType().getEncoding()));
  }

  /// A value in flight must not move between registers, so the wait takes it in
  /// the layout of the dot that it came from.
  void lowerWait(DotWaitOp op) {
    Attribute plain = op.getType().getEncoding();
    Value value = b.convertLayout(op.getValue(),
                                  layouts.lookup_or(chains.leader(op), plain));
    value = b.value("ttng.warp_group_dot_wait", value, value.getType(),
                    b.i32Attr("pendings", op.getPendings()));
    yield(b.convertLayout(value, plain));
  }

  ValueClasses chains;
  DenseMap<Value, Attribute> layouts;
};

struct LowerToHopper : impl::LowerToHopperBase<LowerToHopper> {
  void runOnOperation() override {
    if (failed(HopperLowering(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
