//===- LdsNeeds.cpp - The layouts that suit AMD's LDS ---------------------===//
//
// Matrix cores read registers, so any layout is correct for a dot's operand,
// and these are chosen to spread each read over the banks. Only a direct copy
// has a hard need: a wave writes consecutive bytes, so LDS must follow global
// memory's order.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Flow.h"
#include "tlx/Analysis/LayoutNeeds.h"
#include "tlx/Dialect/Kernel.h"
#include "tlx/Dialect/Swizzle.h"
#include "tlx/Triton/Ops.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::tlx {

constexpr int64_t kVectorBytes = 16;     // The widest read of one lane.
constexpr int64_t kWaveCopyBytes = 1024; // What one direct copy writes.

SmallVector<Layout> plainLayouts(ArrayRef<int64_t> tile) {
  SmallVector<Layout> layouts;
  for (int64_t axis = tile.size(); axis-- > 0;)
    layouts.push_back(Swizzle::along(axis, tile.size()).layout(tile));
  return layouts;
}

std::optional<Layout> tdmLayout(const Layout &layout, ArrayRef<int64_t> shape) {
  Layout rows = Layout::rowMajor(shape);
  if (layout.padding.size() == 2)
    rows.padding = layout.padding;
  bool fits =
      layout.padding.empty() ? layout.window(shape) == rows : layout == rows;
  return fits ? std::optional(rows) : std::nullopt;
}

/// TDM cannot swizzle, but can leave a gap after each row of up to 1 KB.
static SmallVector<Layout> paddedRows(ArrayRef<int64_t> tile, int64_t bytes) {
  int64_t rowBytes = tile.back() * bytes;
  if (rowBytes < 2 * kVectorBytes || rowBytes > 1024)
    return {};
  Layout layout = Layout::rowMajor(tile);
  layout.padding = {tile.back(), kVectorBytes / bytes};
  return {layout};
}

namespace {

/// Finds the dimensions along which addresses may step by one element, as a bit
/// each. For loaded values, those of their addresses.
class UnitStrides {
public:
  unsigned of(Value value) {
    if (!isa<RankedTensorType>(value.getType()))
      return 0;
    if (auto [entry, isNew] = known.try_emplace(value, 0); !isNew)
      return entry->second;
    unsigned axes = compute(value);
    return known[value] = axes;
  }

private:
  unsigned compute(Value value) {
    Operation *op = value.getDefiningOp();
    if (is(op, tt::kMakeRange))
      return 1;
    if (auto axis = is(op, tt::kExpandDims) ? property<IntegerAttr>(op, "axis")
                                            : nullptr) {
      unsigned axes = of(op->getOperand(0)), before = (1 << axis.getInt()) - 1;
      return (axes & before) | (axes & ~before) << 1;
    }
    SmallVector<Value, 2> inputs = flowSources(value);
    if (is(op, tt::kAddptr, arith::kAddi, arith::kSelect) ||
        isa_and_nonnull<BufferPointersOp>(op))
      llvm::append_range(inputs, op->getOperands().take_back(2));
    else if (Effects::of(op).changesPin ||
             is(op, tt::kBroadcast, tt::kLoad, arith::kSubi, arith::kRemsi,
                arith::kRemui, arith::kExtsi, arith::kExtui, arith::kTrunci))
      inputs.push_back(op->getOperand(0));
    unsigned axes = 0;
    for (Value input : inputs)
      axes |= of(input);
    return axes;
  }

  DenseMap<Value, unsigned> known;
};

/// How a wave reads a dot's operand.
struct OperandRead {
  int64_t kAxis, elementBytes;
  int64_t mfmaSize;  // 16 or 32.
  int64_t bankBytes; // Of one row of LDS banks.
  bool canTranspose, mayPad;

  /// The consecutive bytes that one LDS cycle takes from each row of the tile.
  int64_t runBytes(int64_t axis) const {
    return axis == kAxis ? kVectorBytes : mfmaSize * elementBytes;
  }
  Swizzle swizzle(ArrayRef<int64_t> tile, int64_t axis) const;
  Layout rotating(ArrayRef<int64_t> tile) const;
  std::optional<Layout> padded(ArrayRef<int64_t> tile, int64_t axis) const;
  SmallVector<Layout> suggest(ArrayRef<int64_t> tile, bool inMemoryOrder) const;
};

Swizzle OperandRead::swizzle(ArrayRef<int64_t> tile, int64_t axis) const {
  int64_t rowBytes = tile[axis] * elementBytes, run = runBytes(axis);
  Swizzle result = Swizzle::along(axis, tile.size());
  result.vec = run / elementBytes;
  result.perPhase = std::max<int64_t>(1, bankBytes / rowBytes);
  result.maxPhase = std::max<int64_t>(1, std::min(bankBytes, rowBytes) / run);
  return result;
}

/// Threads that transpose as they store write rows far apart, so the swizzle
/// must depend on all of a row's number.
Layout OperandRead::rotating(ArrayRef<int64_t> tile) const {
  Swizzle base = swizzle(tile, kAxis);
  Layout layout = base.layout(tile);
  int64_t phaseBits = llvm::Log2_64(base.maxPhase),
          first = llvm::Log2_64(tile[kAxis] * base.perPhase);
  for (int64_t bit = phaseBits;
       phaseBits && first + bit < int64_t(layout.bases.size()); ++bit)
    layout.bases[first + bit] ^= layout.indexAt(base.vec << bit % phaseBits);
  return layout;
}

/// Padding may stand only between the blocks that direct copies write. So rows
/// that are read together go to different blocks, or where there are too few,
/// to those places in a block that start on other banks.
std::optional<Layout> OperandRead::padded(ArrayRef<int64_t> tile,
                                          int64_t axis) const {
  int64_t rowBytes = tile[axis] * elementBytes, rows = tile[1 - axis];
  // 16 lanes read two runs along K from each of their rows.
  int64_t pad = runBytes(axis) * (axis == kAxis && mfmaSize == 16 ? 2 : 1);
  int64_t blocks = rows * rowBytes / kWaveCopyBytes;
  if (blocks < 2 || rowBytes > kWaveCopyBytes || rowBytes < pad)
    return std::nullopt;
  int64_t spread = std::min(blocks, bankBytes / pad);
  SetVector<int64_t> left;
  for (int64_t step = spread; step < rows; step *= 2)
    left.insert(step);
  SmallVector<int64_t> steps;
  for (int64_t stride = rowBytes; stride < kWaveCopyBytes; stride *= 2)
    steps.push_back(
        stride < bankBytes && left.remove(stride / pad) ? stride / pad : 0);
  for (int64_t &step : steps)
    if (!step)
      left.remove(step = left.front());
  for (int64_t step = 1; step < spread; step *= 2)
    steps.push_back(step);
  llvm::append_range(steps, left);

  Layout layout = Swizzle::along(axis, 2).layout(tile);
  layout.bases.truncate(llvm::Log2_64(tile[axis]));
  for (int64_t step : steps)
    layout.bases.push_back(axis ? step * tile[1] : step);
  layout.padding = {kWaveCopyBytes / elementBytes, pad / elementBytes};
  return layout;
}

SmallVector<Layout> OperandRead::suggest(ArrayRef<int64_t> tile,
                                         bool inMemoryOrder) const {
  if (!inMemoryOrder)
    return {rotating(tile), swizzle(tile, kAxis).layout(tile)};
  SmallVector<Layout> layouts;
  for (int64_t axis : {kAxis, 1 - kAxis}) {
    if (axis != kAxis && !canTranspose)
      break;
    if (std::optional<Layout> layout = padded(tile, axis); layout && mayPad)
      layouts.push_back(*layout);
    layouts.push_back(swizzle(tile, axis).layout(tile));
  }
  return layouts;
}

/// A use of `loaded`, or of what loops and casts make of it, as a dot's A or B.
OpOperand *operandUse(Value loaded) {
  SetVector<Value> values;
  values.insert(loaded);
  for (size_t i = 0; i < values.size(); ++i) {
    for (OpOperand &use : values[i].getUses()) {
      Operation *user = use.getOwner();
      if ((is(user, tt::kDot, tt::kDotScaled)) && use.getOperandNumber() < 2)
        return &use;
      values.insert_range(flowTargets(use));
      if (Effects::of(user).changesPin || isa<RegisterClassOp>(user) ||
          is(user, tt::kBitcast, tt::kFpToFp))
        values.insert(user->getResult(0));
    }
  }
  return nullptr;
}

} // namespace

void collectLdsNeeds(ModuleOp module, SmallVectorImpl<LayoutNeed> &needs) {
  bool wideReads = Kernel::of(module).target->has("wide_lds_reads");
  auto asked = module->getAttrOfType<IntegerAttr>("tlx.mfma_size");
  ValueClasses memory = ValueClasses::byMemory(module);
  DenseSet<Value> copied, tiled; // By direct copies, and by TDM.
  DenseMap<Value, int> aliases;  // A padded array cannot share its bytes.
  UnitStrides strides;

  auto inOrderOf = [&](Operation *op, Value buffer, Value source, bool soft) {
    unsigned axes = strides.of(source);
    soft |= !axes;
    axes = axes ? axes : 1 << (shapeOf(buffer).size() - 1);
    needs.push_back({op,
                     buffer,
                     "direct copy needs the buffer's innermost dimension to be "
                     "the one that is contiguous in global memory",
                     [=](const Layout &layout) {
                       return axes >> innermostAxis(layout) & 1;
                     },
                     {},
                     soft});
  };
  module.walk([&](Operation *op) {
    if (Effects::of(op).allocates || isa<ReinterpretOp>(op))
      ++aliases[memory.leader(op->getResult(0))];
    if (auto store = dyn_cast<LocalStoreOp>(op))
      inOrderOf(op, store.getBuffer(), store.getValue(), /*soft=*/true);
    if (auto copy = dyn_cast<AsyncLoadOp>(op)) {
      inOrderOf(op, copy.getBuffer(), copy.getPointers(), /*soft=*/false);
      copied.insert(memory.leader(copy.getBuffer()));
    }
    for (Value buffer : op->getOperands()) {
      if (!isa<TdmLoadOp, TdmStoreOp>(op) || !bufferTypeOf(buffer))
        continue;
      tiled.insert(memory.leader(buffer));
      needs.push_back({op, buffer,
                       "tile copy needs a row-major buffer that is whole, or "
                       "has no padding",
                       [=](const Layout &layout) {
                         return tdmLayout(layout, shapeOf(buffer)).has_value();
                       }});
    }
  });
  module.walk([&](LocalLoadOp load) {
    OpOperand *use = load.getType().getRank() == 2 ? operandUse(load) : nullptr;
    if (!use)
      return;
    Value storage = memory.leader(load.getBuffer());
    int64_t bytes = load.getBuffer().getType().getElementBytes();
    int64_t narrowest =
        *llvm::min_element(shapeOf(use->getOwner()->getResult(0)));
    OperandRead read{
        /*kAxis=*/1 - use->getOperandNumber(),
        bytes,
        narrowest < 32 || (asked && asked.getInt() == 16) ? 16 : 32,
        /*bankBytes=*/wideReads ? 256 : 128,
        /*canTranspose=*/wideReads && bytes <= 2,
        /*mayPad=*/copied.contains(storage) && aliases[storage] == 1};
    bool isTiled = tiled.contains(storage), isAlone = aliases[storage] == 1;
    needs.push_back(
        {load, load.getBuffer(), "", [](const Layout &) { return true; },
         [=](ArrayRef<int64_t> tile, bool meetingSoft) {
           if (!isTiled)
             return read.suggest(tile, meetingSoft);
           if (!isAlone)
             return SmallVector<Layout>();
           SmallVector<Layout> layouts = paddedRows(tile, bytes);
           // The dot may read the buffer's transpose.
           for (const Layout &layout : paddedRows({tile[1], tile[0]}, bytes))
             layouts.push_back(layout.permuted({1, 0}));
           return layouts;
         },
         /*soft=*/true});
  });
}

} // namespace mlir::tlx
