//===- LowerToHopper.cpp - Dots on warp groups ----------------------------===//
//
// Triton names an accumulator's layout by its instruction's shape, so two dots
// of different widths have different names for one layout. Its layout passes
// then "reconcile" them by duplicating waits and loop-carried accumulators. So
// every accumulator of a task goes by one name, and takes its instruction's
// only between two casts at the dot.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/Carrying.h"
#include "tlx/Conversion/Hopper.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_LOWERTOHOPPER
#include "tlx/Passes.h.inc"

using namespace wgmma;

/// Warps split M first, and N when the rows run out.
static int64_t warpsAlongM(DotOp dot) {
  return std::min(warpsAt(dot), shapeOf(dot)[0] / kWarpRows);
}

int64_t wgmma::widthThatFits(Operation *dot) {
  constexpr int64_t kOtherRegisters = 32;
  Kernel kernel = Kernel::of(dot);
  auto total = dot->getParentOfType<ModuleOp>()->getAttrOfType<IntegerAttr>(
      "tlx.total_warps");
  int64_t warps = total ? total.getValue().getSExtValue() : kernel.numWarps;
  int64_t budget = kernel.maxRegisters.value_or(
      kernel.target->registerFile / kernel.target->warpSize /
      std::clamp<int64_t>(warps, 1, 32));
  return std::max(kMinInstrN,
                  2 * (budget - kOtherRegisters) / kMinInstrN * kMinInstrN);
}

static int64_t maxInstrN(DotOp dot) {
  return std::min<int64_t>(kMaxInstrN >>
                               dot.getType().getElementType().isInteger(),
                           llvm::bit_floor<uint64_t>(widthThatFits(dot)));
}

Attribute wgmma::rowsLayout(Operation *dot) {
  return triton::wgmmaEncoding(dot->getContext(), {warpsAt(dot), 1},
                               {kWarpRows, kMinInstrN, kInstrKBytes / 2});
}

static Attribute instructionLayout(DotOp dot) {
  int64_t alongM = warpsAlongM(dot), alongN = warpsAt(dot) / alongM;
  int64_t maxN = maxInstrN(dot);
  return triton::wgmmaEncoding(
      dot.getContext(), {alongM, alongN},
      {kWarpRows, std::min(maxN, shapeOf(dot)[1] / alongN),
       kInstrKBytes / dot.getB().getType().getElementBytes()});
}

static Attribute accumulatorLayout(DotOp dot) {
  if (warpsAlongM(dot) !=
      warpsAt(dot)) // Then the instruction's width does matter.
    return instructionLayout(dot);
  return rowsLayout(dot);
}

/// The register layout of a dot's first operand.
static Attribute operandLayout(DotOp dot) {
  int64_t perRegister = 4 / dot.getB().getType().getElementBytes();
  return triton::dotOperandEncoding(0, instructionLayout(dot), perRegister);
}

/// How many elements of a dot's first `operand` each thread holds, or 0 if each
/// fills a register.
static int64_t packedElements(Value operand, int64_t threads) {
  auto type = cast<RankedTensorType>(operand.getType());
  return type.getElementTypeBitWidth() == 32 ? 0
                                             : type.getNumElements() / threads;
}

/// Whether a branch, other than a loop's, can go around `dot`.
static bool isConditional(Operation *dot) {
  for (Operation *op = dot; op->getParentRegion(); op = op->getParentOp())
    if (is(op, scf::kIf) || !op->getParentRegion()->hasOneBlock())
      return true;
  return triton::constantOf(Effects::of(dot).pred) != 1;
}

HopperLowering::HopperLowering(ModuleOp module) : NvidiaLowering(module) {
  ValueClasses chains = ValueClasses::byFlow(module);
  auto waits = opsIn<DotWaitOp>(module);
  for (DotWaitOp wait : waits)
    for (auto [value, result] : llvm::zip(wait.getValues(), wait.getResults()))
      chains.join(value, result);
  DenseMap<Value, Attribute> byChain;
  SmallVector<Carried> wanted;
  auto accumulates = [&](Value acc, Value result, Attribute layout) {
    byChain[chains.leader(result)] = layout;
    wanted.append({{result, layout, 0}, {acc, layout, 0}});
  };
  module.walk([&](DotOp dot) {
    accumulates(dot.getAcc(), dot, accumulatorLayout(dot));
    if (Value a = dot.getA(); !bufferTypeOf(a))
      wanted.push_back({a, operandLayout(dot),
                        packedElements(a, warpsAlongM(dot) * warpSize)});
  });
  module.walk([&](PiecedDotOp dot) {
    for (auto [acc, result] : llvm::zip(dot.getAcc(), dot.getResults()))
      accumulates(acc, result, rowsLayout(dot));
    for (Value a : dot.getA()) {
      if (bufferTypeOf(a))
        continue;
      wanted.push_back(
          {a, operandLayout(dot), packedElements(a, warpsAt(dot) * warpSize)});
      if (outlives(a, dot))
        keepsOperand.insert(dot);
    }
  });
  for (DotWaitOp wait : waits)
    for (Value result : wait.getResults())
      if (Attribute layout = byChain.lookup(chains.leader(result)))
        waitLayouts[result] = layout;
  carryInLayouts(module, wanted);
}

LogicalResult HopperLowering::lower(Operation *op) {
  if (auto dot = dyn_cast<DotOp>(op))
    lowerDot(dot);
  else if (auto dot = dyn_cast<PiecedDotOp>(op))
    lowerPiecedDot(dot);
  else if (auto wait = dyn_cast<DotWaitOp>(op))
    lowerWait(wait);
  else
    return NvidiaLowering::lower(op);
  return success();
}

/// A dot has a 64-bit descriptor for every 32 bytes of K. If LLVM sees that
/// they are the same on each trip of a loop, it keeps them all in registers.
Value HopperLowering::offsetAtUse(Value buffer) {
  if (!isa<DotOp, PiecedDotOp>(current))
    return buffer;
  Ptx opaque(b, b.getI32Type());
  // From Triton 3.8, LLVM gives a zero offset the register of an accumulator's
  // first zero. ptxas then waits for the dots in flight before it reads that.
  std::string offset =
      kernel.tritonRelease >= 8 ? opaque.orNumber(buffer) : opaque[buffer];
  if (!isConditional(current))
    return (opaque << "mov.b32 $0, " + offset).emit();
  // Where dots on two sides of a branch have a descriptor in common, ptxas
  // 12.8 and 12.9 compute it on one side only. So each adds another multiple
  // of a zero that ptxas cannot see: shared memory is smaller than 1 MB.
  // The factor is large, or masking the address would remove the product.
  int64_t factor = (2 * conditionalOperands++ + 1) << 8;
  opaque << ".reg .b32 zero" << "mov.u32 zero, %dynamic_smem_size"
         << "shr.u32 zero, zero, 20"
         << "mad.lo.u32 $0, zero, " + Twine(factor) + ", " + offset;
  return opaque.emit();
}

/// The same registers under another name for their layout.
Value HopperLowering::relabelled(Value tensor, Attribute layout) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getEncoding() == layout)
    return tensor;
  Type fields = triton::llvmTensorType(type.getElementType(),
                                       type.getNumElements() / threads());
  return b.lowered(b.lowered(tensor, fields), type.cloneWithEncoding(layout));
}

Value HopperLowering::multiply(DotOp op, Value a, Value right, Value acc) {
  constexpr int64_t kTf32 = 0, kNeverPromote = 1 << 30;
  // Triton reads no accumulator registers if it sees a constant zero.
  acc = is(op.getAcc().getDefiningOp(), arith::kConstant)
            ? b.convertLayout(acc, instructionLayout(op))
            : relabelled(acc, instructionLayout(op));
  SmallVector<Value> operands{a, right, acc};
  if (triton::constantOf(op.getUseAcc()) != 1)
    operands.push_back(op.getUseAcc());
  Value product = b.value(ttng::kWarpGroupDot, operands, acc.getType(),
                          {b.i32Attr("inputPrecision", kTf32),
                           b.i32Attr("maxNumImpreciseAcc", kNeverPromote),
                           b.getNamedAttr("isAsync", b.getBoolAttr(true))});
  Value result = relabelled(product, accumulatorLayout(op));
  return result == product ? result : b.anchor(result);
}

SmallVector<Value> HopperLowering::predicated(Value pred, ArrayRef<Value> acc,
                                              triton::Builder::Body issue) {
  if (triton::constantOf(pred) == 1)
    return issue();
  return b.ifElse(pred, ValueRange(acc).getTypes(), issue, [&] {
    ptx("wgmma.commit_group.sync.aligned"); // Waits count groups.
    return SmallVector<Value>(acc);
  });
}

void HopperLowering::lowerDot(DotOp op) {
  Value acc = b.convertLayout(op.getAcc(), accumulatorLayout(op));
  auto withA = [&](Value a) {
    return withMemDesc(op.getB(), acc.getType(),
                       [&](Value right) -> SmallVector<Value> {
                         return {multiply(op, a, right, acc)};
                       });
  };
  auto issue = [&] {
    return bufferTypeOf(op.getA())
               ? withMemDesc(op.getA(), acc.getType(), withA)
               : withA(b.convertLayout(op.getA(), operandLayout(op)));
  };
  Value result = predicated(op.getPred(), acc, issue).front();
  yield(b.convertLayout(result, op.getType().getEncoding()));
}

/// A value in flight must not move between registers, so the wait takes it in
/// the layout of the dot that it came from.
void HopperLowering::lowerWait(DotWaitOp op) {
  SmallVector<Value> values;
  for (auto [value, result] : llvm::zip(op.getValues(), op.getResults()))
    values.push_back(b.convertLayout(
        value, waitLayouts.lookup_or(result, triton::encodingOf(result))));
  Operation *wait =
      b.op(ttng::kWarpGroupDotWait, values, ValueRange(values).getTypes(),
           b.i32Attr("pendings", op.getPendings()));
  for (auto [old, value] : llvm::zip(op.getResults(), wait->getResults()))
    yield(b.convertLayout(value, triton::encodingOf(old)),
          old.getResultNumber());
}

namespace {
struct LowerToHopper : impl::LowerToHopperBase<LowerToHopper> {
  void runOnOperation() override {
    if (failed(HopperLowering(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
