//===- ApplyPins.cpp ------------------------------------------------------===//
//
// A pin follows elementwise ops, loops, branches and dots. Where two meet, the
// first to arrive stays and the other value is converted.
//
// Triton's layouts have no base of several bits. A tensor that is pinned to
// such a layout is held in the nearest one, and its elements move to their
// exact places only around inline assembly, which alone can tell the
// difference.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Relayout.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_APPLYPINS
#include "tlx/Passes.h.inc"

constexpr int64_t kAnyDivisor = 1 << 20;

namespace {

struct Pin {
  Attribute encoding;
  // For the layouts of an MFMA: that of its result, and its operands' kWidth.
  Attribute mfma = {};
  int64_t kWidth = 0;
  DenseI64ArrayAttr swizzle = {};
};

template <typename Op> Pin linearPin(Op op) {
  return {
      triton::linearEncoding(op, *op.getRegisterBases(), *op.getThreadBases())};
}

Pin pinOf(RequireLayoutOp op) {
  if (op.getWmma())
    return {triton::wmmaEncoding(op.getContext(), *op.getWmma(), *op.getWarps(),
                                 *op.getTiles())};
  if (!op.getMfma())
    return {linearPin(op).encoding, {}, 0, op.getSwizzleAttr()};
  ArrayRef<int64_t> mfma = *op.getMfma();
  Attribute result = triton::mfmaEncoding(op.getContext(), mfma, *op.getWarps(),
                                          *op.getTiles());
  if (std::optional<ArrayRef<int64_t>> operand = op.getDotOperand())
    return {triton::dotOperandEncoding((*operand)[0], result, (*operand)[1]),
            result, (*operand)[1]};
  // One instruction's M by K elements, shared among the lanes.
  return {result, result, mfma[1] * mfma[3] / warpSizeAt(op)};
}

/// Whether `op` is a conversion that was put before or after a dot.
bool adaptsDot(Operation *op) {
  return is(op, ttg::kConvertLayout) &&
         (is(op->getOperand(0).getDefiningOp(), tt::kDot) ||
          (op->hasOneUse() && is(*op->user_begin(), tt::kDot)));
}

class Pins {
public:
  void add(Value value, Pin pin) {
    if (triton::encodingOf(value))
      pins.insert({value, pin});
  }
  bool has(Value value) const { return pins.contains(value); }
  DenseI64ArrayAttr swizzleOf(Value value) const {
    return pins.lookup(value).swizzle;
  }
  void propagate();
  void apply(ModuleOp module);

private:
  Attribute wanted(OpOperand &use);

  llvm::MapVector<Value, Pin> pins;
};

void Pins::propagate() {
  for (size_t i = 0; i < pins.size(); ++i) {
    auto [value, pin] = pins.begin()[i];
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      for (Value target : flowTargets(use))
        add(target, pin);
      if (Effects::of(user).keepsLayout || triton::isElementwise(user) ||
          adaptsDot(user))
        for (Value result : user->getResults())
          add(result, pin);
      if (is(user, tt::kDot) && pin.mfma)
        add(user->getResult(0), {pin.mfma, pin.mfma, pin.kWidth});
    }
  }
}

Attribute Pins::wanted(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<DumpLayoutOp>(user))
    return triton::encodingOf(use.get());
  if (!user->getNumResults() || !has(user->getResult(0)))
    return {};
  Pin pin = pins.lookup(user->getResult(0));
  if (!is(user, tt::kDot) || use.getOperandNumber() == 2)
    return user->getNumRegions() ? Attribute() : pin.encoding;
  for (Value operand : user->getOperands().take_front(2))
    if (Pin own = pins.lookup(operand);
        own.mfma == pin.mfma && own.encoding != own.mfma)
      return triton::dotOperandEncoding(use.getOperandNumber(), pin.mfma,
                                        own.kWidth);
  return triton::dotOperandEncoding(use.getOperandNumber(), pin.mfma,
                                    pin.kWidth);
}

void Pins::apply(ModuleOp module) {
  DenseMap<Value, Attribute> layouts;
  for (auto [value, pin] : pins)
    layouts[value] = pin.encoding;
  triton::relayout(module, layouts,
                   [&](OpOperand &use) { return wanted(use); });
}

/// `value`, through a cast whose layout Triton's passes cannot change. The
/// second operand keeps it from folding.
Value fixed(triton::Builder &b, Value value, NamedAttribute purpose) {
  return b.value(UnrealizedConversionCastOp::getOperationName(),
                 {value, b.constant(0)}, value.getType(), purpose);
}

/// The cast stops Triton's passes from feeding the anchor another layout, and
/// so reordering the elements.
Value anchored(triton::Builder &b, Value value) {
  return b.anchor(fixed(b, value, b.unitAttr(triton::kPin)));
}

/// Whether no dot or other pin offers its layout to what is made from `value`.
bool isPlain(Value value) {
  SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size(); ++i) {
    Operation *op = seen[i].getDefiningOp();
    if (!op || is(op, tt::kLoad) || !triton::encodingOf(seen[i]))
      continue;
    if (!(triton::isPure(op) || is(op, ttg::kConvertLayout)) ||
        op->hasAttr("efficient_layout"))
      return false;
    seen.insert_range(op->getOperands());
  }
  return true;
}

/// Triton's alignment analysis does not see through a reshape, or from 3.9 a
/// cast. So what may become an address or a mask stays outside, and an anchored
/// zero is added to it.
Value pinned(triton::Builder &b, Value value) {
  Type element = getElementTypeOrSelf(value);
  if (isa<FloatType>(element))
    return b.betweenCasts(value, [&](Value v) { return anchored(b, v); });
  bool pointers = triton::holdsPointers(element);
  Value zero = b.constant(0, pointers ? 32 : element.getIntOrFloatBitWidth());
  zero = anchored(b, b.splatLike(zero, value));
  ArrayRef<int64_t> shape = shapeOf(value);
  amd::hint(zero, tt::kConstancy, shape);
  amd::hint(zero, tt::kDivisibility, Shape(shape.size(), kAnyDivisor));
  if (Kernel::of(zero.getDefiningOp()).tritonRelease < 9 || !isPlain(value))
    value = fixed(b, value, b.unitAttr(triton::kPin));
  return b.value(pointers ? tt::kAddptr : arith::kAddi, {value, zero},
                 value.getType());
}

/// `value` with, at each row-major index, the element that `images` maps it to.
Value permuted(triton::Builder &b, Value value, ArrayRef<int64_t> images) {
  auto type = cast<RankedTensorType>(value.getType());
  Operation *site = &*b.getInsertionPoint();
  auto plain = [&](ArrayRef<int64_t> shape) {
    return triton::Blocked::spread(shape, warpsAt(site), warpSizeAt(site))
        .attr(b.getContext());
  };
  return b.betweenCasts(value, [&](Value bits) {
    bits = b.convertLayout(bits, plain(type.getShape()));
    auto flat =
        RankedTensorType::get(type.getNumElements(), getElementTypeOrSelf(bits),
                              plain(type.getNumElements()));
    Value moved = b.value(
        tt::kGather,
        {b.value(tt::kReshape, bits, flat), b.mapBits(b.range(flat), images)},
        flat, b.i32Attr("axis", 0));
    return b.convertLayout(b.value(tt::kReshape, moved, bits.getType()),
                           type.getEncoding());
  });
}

/// Runs the inline assembly `op` with each element in its place under
/// `swizzle`.
void runSwizzled(Operation *op, ArrayRef<int64_t> swizzle) {
  triton::Builder b(op);
  for (OpOperand &use : op->getOpOperands())
    use.set(pinned(b, permuted(b, use.get(), swizzle)));
  Layout layout{
      {int64_t(1) << swizzle.size()}, llvm::to_vector<16>(swizzle), {}};
  Shape inverse;
  for (int64_t bit = 1; bit < layout.size(); bit *= 2)
    inverse.push_back(layout.offsetOf(bit));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    Value back = pinned(b, permuted(b, pinned(b, result), inverse));
    for (OpOperand *use : uses)
      use->set(back);
  }
}

struct ApplyPins : impl::ApplyPinsBase<ApplyPins> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto ops = llvm::filter_to_vector(opsIn(module), [](Operation *op) {
      return Effects::of(op).changesPin || isa<ExtractSliceOp>(op);
    });
    if (ops.empty())
      return;
    Pins pins;
    module.walk([&](Operation *op) {
      if (auto require = dyn_cast<RequireLayoutOp>(op))
        pins.add(require, pinOf(require));
      else if (auto load = dyn_cast<LocalLoadOp>(op);
               load && load.getThreadBases())
        pins.add(load, linearPin(load));
    });
    pins.propagate();
    for (Operation *op : ops) {
      if (isa<RequireLayoutOp>(op) || pins.has(op->getOperand(0)))
        continue;
      errorAt(op)
          << op->getName() << " needs a tensor with an explicit layout, "
          << "and this one has none; give it one with tlx.require_layout";
      return signalPassFailure();
    }
    pins.apply(module);
    SmallVector<Operation *> assemblies;
    module.walk([&](Operation *op) {
      if (auto dump = dyn_cast<DumpLayoutOp>(op))
        dump.setSwizzleAttr(pins.swizzleOf(dump.getValue()));
      else if (triton::isElementwise(op) && !triton::assemblyOf(op).empty() &&
               pins.swizzleOf(op->getResult(0)))
        assemblies.push_back(op);
    });
    for (Operation *op : assemblies)
      runSwizzled(op, pins.swizzleOf(op->getResult(0)));

    for (Operation *op : ops) {
      if (isa<ExtractSliceOp>(op))
        continue;
      triton::Builder b(op);
      auto require = dyn_cast<RequireLayoutOp>(op);
      Value value = op->getOperand(0);
      if (require && require.getRecompute())
        value = fixed(b, value,
                      b.getNamedAttr(amd::kRecompute,
                                     b.getI64IntegerAttr(amd::kNoGroup)));
      if (require && !require.getHint())
        value = pinned(b, value);
      op->getResult(0).replaceAllUsesWith(value);
      op->erase();
    }
  }
};

} // namespace
} // namespace mlir::tlx
