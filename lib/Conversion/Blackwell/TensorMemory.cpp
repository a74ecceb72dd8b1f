//===- TensorMemory.cpp - Allocation, views, loads and stores -------------===//

#include "tlx/Conversion/Blackwell.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tlx {

constexpr int64_t kWarpLanes = kTmemLanes / kTmemQuarters;
constexpr int64_t kLaneShift = 16; // An address is a lane above a column.
// Wider instructions need more adjacent registers than a small task has.
constexpr int64_t kMaxCellsPerInstruction = 32;
// On an access that follows another. Only a run's ends need fences for syncs.
constexpr StringLiteral kInRun = "tlx.in_run";

namespace {
/// How a task's threads divide a buffer between them. Each takes `cells`
/// adjacent cells of one lane.
struct ThreadLayout {
  ThreadLayout(TmemType type, int64_t warps);

  Attribute encoding(TmemType type) const {
    return triton::linearEncoding(type.getContext(), type.getShape(), registers,
                                  lanes, warps);
  }
  /// The instructions of `access`, with cells from `$first` on. They add the
  /// slice's offset to `address`.
  std::string instructions(Operation *access, int64_t first,
                           const std::string &address) const;

  SmallVector<int64_t> registers, lanes, warps; // Row-major element indices.
  int64_t cells;
  /// The columns between successive groups of four warps, which wrap around.
  int64_t groupColumns;
  /// With 64 rows a warp has 16, and its upper lanes start this far along.
  std::optional<int64_t> halfColumns;
};
} // namespace

ThreadLayout::ThreadLayout(TmemType type, int64_t warpCount)
    : cells(type.getColumns()) {
  int64_t width = type.getWidth(), perCell = type.getElementsPerCell();
  auto rows = [&](int64_t from, int64_t to, SmallVector<int64_t> &bases) {
    for (; from < to; from *= 2)
      bases.push_back(from * width);
  };
  if (type.holdsScales()) { // Every warp holds them all, for its own quarter.
    registers = {1, 2};
    rows(kWarpLanes, type.getRows(), registers);
    for (int64_t step = perCell; step < width; step *= 2)
      registers.push_back(step);
    rows(1, kWarpLanes, lanes);
    warps.assign(llvm::Log2_64(warpCount), 0);
    groupColumns = cells;
    return;
  }

  bool halves =
      type.getRows() < kTmemLanes && !type.getFolded() && !type.getRepeated();
  rows(1, kWarpLanes >> halves, lanes);
  rows(kWarpLanes >> halves, type.getRows(), warps);
  if (type.getFolded() || type.getRepeated())
    warps.push_back(type.getFolded() ? width / 2 : 0);
  groupColumns = cells =
      std::max<int64_t>(1, cells * kTmemQuarters / warpCount);
  for (int64_t step = cells; warps.size() < llvm::Log2_64(warpCount); step *= 2)
    warps.push_back(step < type.getColumns() ? step * perCell : 0);
  if (halves) {
    halfColumns = cells / 2;
    lanes.push_back(*halfColumns * perCell);
    cells -= *halfColumns;
  }
  for (int64_t step = 1; step < cells * perCell; step *= 2)
    registers.push_back(step);
}

/// What `buffer` is a slice of, and from which column.
static std::pair<Value, int64_t> unsliced(Value buffer) {
  int64_t column = 0;
  while (auto slice = buffer.getDefiningOp<TmemSliceOp>()) {
    column += slice.getType().columnsOf(slice.getOffset());
    buffer = slice.getSource();
  }
  return {buffer, column};
}

/// The load or store that follows `access` with no sync in between, or null.
static Operation *nextAccess(Operation *access) {
  do
    access = access->getNextNode();
  while (access && (triton::isPure(access) || Effects::of(access).isView ||
                    is(access, ttg::kConvertLayout)));
  return isa_and_nonnull<TmemLoadOp, TmemStoreOp>(access) ? access : nullptr;
}

std::string ThreadLayout::instructions(Operation *access, int64_t first,
                                       const std::string &address) const {
  bool load = isa<TmemLoadOp>(access);
  int64_t column = unsliced(access->getOperand(0)).second;
  std::string text =
      access->hasAttr(kInRun) ? "" : "tcgen05.fence::after_thread_sync; ";
  int64_t count = std::min(cells, kMaxCellsPerInstruction);
  for (int64_t start = 0; start < cells; start += count) {
    SmallVector<std::string> names;
    for (int64_t cell = start; cell < start + count; ++cell)
      names.push_back("$" + std::to_string(first + cell));
    std::string values = "{" + llvm::join(names, ", ") + "}",
                place = llvm::formatv("[{0} + {1}]", address, column + start);
    if (halfColumns)
      place += ", " + std::to_string(*halfColumns);
    text +=
        llvm::formatv("tcgen05.{0}.sync.aligned.{1}.x{2}.b32 {3}, {4}; ",
                      load ? "ld" : "st", halfColumns ? "16x32bx2" : "32x32b",
                      count, load ? values : place, load ? place : values);
  }
  text += llvm::formatv("tcgen05.wait::{0}.sync.aligned;", load ? "ld" : "st");
  Operation *next = nextAccess(access);
  if (!next)
    return text + " tcgen05.fence::before_thread_sync;";
  next->setAttr(kInRun, UnitAttr::get(access->getContext()));
  return text;
}

/// The type in which Triton's lowering holds an element.
static Type heldAs(TmemType type) {
  Type element = type.getElementType();
  return element.getIntOrFloatBitWidth() == 8
             ? IntegerType::get(type.getContext(), 8)
             : element;
}

static VectorType cellOf(Type element) {
  return VectorType::get(32 / element.getIntOrFloatBitWidth(), element);
}

/// One block of PTX with `outputs` results, then `inputs`, all of 32 bits.
static Operation *wideAsm(triton::Builder &b, const std::string &text,
                          int64_t outputs, ValueRange inputs) {
  SmallVector<StringRef> constraints(outputs, "=r");
  constraints.append(inputs.size(), "r");
  constraints.push_back("~{memory}");
  Type result = outputs > 1 ? triton::llvmTensorType(b.getI32Type(), outputs)
                            : b.getI32Type();
  return b.inlineAsm(text, llvm::join(constraints, ","), inputs,
                     outputs ? result : Type());
}

/// The address of this warp's first cell of `buffer`, less its slice's offset.
Value BlackwellLowering::warpAddress(Value buffer) {
  TmemType type = tmemTypeOf(buffer);
  Value warp = warpInTask();
  Value lane = b.mul(b.urem(warp, kTmemQuarters), kWarpLanes << kLaneShift);
  Value address = b.add(tmemAddress(unsliced(buffer).first), lane);
  if (warpsAt(current) == kTmemQuarters)
    return address;
  Value column = b.mul(b.udiv(warp, kTmemQuarters),
                       ThreadLayout(type, warpsAt(current)).groupColumns);
  return b.add(address, b.urem(column, type.getColumns()));
}

void BlackwellLowering::lowerTmemLoad(TmemLoadOp op) {
  TmemType type = op.getBuffer().getType();
  ThreadLayout layout(type, warpsAt(op));
  int64_t cells = layout.cells, perCell = type.getElementsPerCell();
  Value words =
      wideAsm(b, layout.instructions(op, 0, "$" + std::to_string(cells)), cells,
              warpAddress(op.getBuffer()))
          ->getResult(0);

  Type element = heldAs(type);
  SmallVector<Value> elements;
  for (int64_t cell = 0; cell < cells; ++cell) {
    Value word =
        cells == 1 ? words : b.extractField(words, cell, b.getI32Type());
    Value parts = b.value(llvmir::kBitcast, word, cellOf(element));
    for (int64_t part = 0; part < perCell; ++part)
      elements.push_back(b.extractElement(parts, b.constant(part)));
  }
  Value tensor =
      tensorOf(elements, RankedTensorType::get(type.getShape(), element,
                                               layout.encoding(type)));
  if (std::optional<ArrayRef<int64_t>> threads = op.getThreadBases()) {
    auto registers = llvm::filter_to_vector(
        *op.getRegisterBases(), [](int64_t basis) { return basis != 0; });
    tensor = b.convertLayout(tensor,
                             triton::linearEncoding(op, registers, *threads));
    tensor = tensorOf(elementsOf(tensor, 1 << registers.size()),
                      cast<RankedTensorType>(tensor.getType()));
  }
  tensor = b.bitcast(tensor, type.getElementType());
  yield(b.convertLayout(tensor, op.getType().getEncoding()));
}

void BlackwellLowering::lowerTmemStore(TmemStoreOp op) {
  TmemType type = op.getBuffer().getType();
  ThreadLayout layout(type, warpsAt(op));
  int64_t perCell = type.getElementsPerCell();
  Type element = heldAs(type);
  SmallVector<Value> elements = elementsOf(
      b.convertLayout(b.bitcast(op.getValue(), element), layout.encoding(type)),
      layout.cells * perCell);
  SmallVector<Value> inputs{warpAddress(op.getBuffer())};
  for (int64_t cell = 0; cell < layout.cells; ++cell) {
    Value parts = b.value(llvmir::kZero, {}, cellOf(element));
    for (int64_t part = 0; part < perCell; ++part)
      parts = b.insertElement(parts, elements[cell * perCell + part],
                              b.constant(part));
    inputs.push_back(b.value(llvmir::kBitcast, parts, b.getI32Type()));
  }
  wideAsm(b, layout.instructions(op, 1, "$0"), 0, inputs);
}

bool BlackwellLowering::lowerTensorMemory(Operation *op) {
  Ptx code(b);
  if (auto reserve = dyn_cast<TmemReserveOp>(op)) {
    std::string guard = code.guard(isFirstWarp());
    code << guard + tcgen05("alloc") + ".sync.aligned.shared::cta.b32 [" +
                code[addressOf(reserve.getSlot())] + "], " +
                Twine(reserve.getColumns())
         << guard + tcgen05("relinquish_alloc_permit") + ".sync.aligned"
         << "tcgen05.fence::before_thread_sync";
    code.emit();
  } else if (auto base = dyn_cast<TmemBaseOp>(op)) {
    Ptx load(b, b.getI32Type());
    load << "tcgen05.fence::after_thread_sync"
         << "ld.shared.b32 $0, [" + load[addressOf(base.getSlot())] + "]";
    yield(tmemBase = load.emit());
  } else if (auto free = dyn_cast<TmemFreeOp>(op)) {
    code << "tcgen05.fence::after_thread_sync";
    code << code.guard(isFirstWarp()) + tcgen05("dealloc") +
                ".sync.aligned.b32 " + code[free.getBase()] + ", " +
                Twine(free.getColumns());
    code.emit();
  } else if (isa<TmemStorageOp>(op)) {
    yield(b.constant(0)); // Its users, the allocations, have their column.
  } else if (auto alloc = dyn_cast<TmemAllocOp>(op)) {
    yield(b.constant(alloc.getColumn().value_or(0)));
  } else if (auto view = dyn_cast<TmemIndexOp>(op)) {
    int64_t columns = view.getType().getColumns(),
            group = view.getGroup().value_or(1);
    Value within = b.mul(b.urem(view.getIndex(), group), columns);
    Value strides = b.mul(b.udiv(view.getIndex(), group),
                          view.getStride().value_or(group * columns));
    yield(b.add(view.getSource(), b.add(strides, within)));
  } else if (auto slice = dyn_cast<TmemSliceOp>(op)) {
    yield(
        b.add(slice.getSource(), slice.getType().columnsOf(slice.getOffset())));
  } else if (auto cast = dyn_cast<TmemReinterpretOp>(op)) {
    yield(cast.getSource());
  } else if (auto load = dyn_cast<TmemLoadOp>(op)) {
    lowerTmemLoad(load);
  } else if (auto store = dyn_cast<TmemStoreOp>(op)) {
    lowerTmemStore(store);
  } else {
    return false;
  }
  return true;
}

} // namespace mlir::tlx
