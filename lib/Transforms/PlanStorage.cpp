//===- PlanStorage.cpp ----------------------------------------------------===//
//
// Arrays that alias, or whose views control flow merges, share one storage, so
// that a buffer can lower to a byte offset into a storage known at compile
// time. All barriers share another. Triton places the storages among its own
// scratch buffers by lifetime; it sees neither the end of an asynchronous use
// nor a use by another CTA, so this pass states each lifetime.
//
//===----------------------------------------------------------------------===//

#include "Placement.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_PLANSTORAGE
#include "tlx/Passes.h.inc"

constexpr int64_t kCopyAlignment = 128;     // Of a TMA or bulk copy's address.
constexpr int64_t kSwizzleAlignment = 1024; // Where the widest swizzle repeats.

namespace {

/// The arrays of one future storage, and how they are used.
struct Pool {
  SmallVector<AllocOp> arrays;
  /// The ops that end its asynchronous uses, each with the last such use.
  llvm::MapVector<OperationName, Operation *> waits;
  SmallVector<ReinterpretOp> wholeViews; // Of several slots at once.
  bool remote = false;
  Operation *smallestCopy = nullptr; // By TMA, of less than its alignment.
  int64_t copiedBytes = kCopyAlignment, packedBytes = 0;
  Operation *lastUse = nullptr; // At the function's top level.

  /// Records that views of `bytes` lie end to end, so some are not aligned.
  void notePacked(int64_t bytes) {
    if (bytes < kCopyAlignment)
      packedBytes = std::max(packedBytes, bytes);
  }
};

class Planner : Placer<AllocOp, OverlapOp, IndexOp> {
public:
  explicit Planner(Operation *function)
      : Placer{function}, body(function->getRegion(0)),
        memory(ValueClasses::byMemory(function)) {}
  LogicalResult run();

private:
  Operation *topLevel(Operation *op) {
    return body.findAncestorOpInRegion(*op);
  }
  void noteUses(Operation *op);
  LogicalResult place(Pool &pool);
  void placeBarriers();
  StorageOp reserve(Location loc, int64_t size, int64_t alignment,
                    Operation *first, Operation *last);

  Region &body;
  ValueClasses memory;
  llvm::MapVector<Value, Pool> pools;
  DenseMap<OperationName, Operation *> lastOfKind;
};

void Planner::noteUses(Operation *op) {
  if (op == function)
    return;
  // A wait that leaves some stores pending may not have seen any buffer's end.
  if (!isa<StoreWaitOp, TdmWaitOp>(op) ||
      !op->getAttrOfType<IntegerAttr>("pendings").getInt())
    lastOfKind[op->getName()] = topLevel(op);
  if (auto alloc = dyn_cast<AllocOp>(op)) {
    pools[memory.leader(alloc)].arrays.push_back(alloc);
    pools[memory.leader(alloc)].lastUse = topLevel(op);
  }
  if (auto view = dyn_cast<ReinterpretOp>(op);
      view && view.getSourceSlots() > 1)
    pools[memory.leader(view)].wholeViews.push_back(view);
  Effects effects = Effects::of(op);
  for (Value operand : op->getOperands()) {
    if (!bufferTypeOf(operand))
      continue;
    Pool &pool = pools[memory.leader(operand)];
    pool.lastUse = topLevel(op);
    pool.remote |= effects.remote;
    if (effects.descriptor &&
        bufferTypeOf(operand).getBytes() < pool.copiedBytes)
      std::tie(pool.smallestCopy, pool.copiedBytes) =
          std::pair(op, bufferTypeOf(operand).getBytes());
    if (isa<IndexOp>(op) && isa<BufferType>(operand.getType()) &&
        shapeOf(operand).front() > 1)
      pool.notePacked(bufferTypeOf(op->getResult(0)).getBytes());
    if (auto piece = dyn_cast<PieceOp>(op);
        piece && piece.getType().getLayout())
      pool.notePacked(Layout::of(piece.getType()).size() *
                      piece.getType().getElementBytes());
    if (!effects.wait.empty())
      pool.waits[OperationName(effects.wait, op->getContext())] = pool.lastUse;
  }
}

/// A storage that lives from before `first` until after `last`. Null stands for
/// the kernel's start and end.
StorageOp Planner::reserve(Location loc, int64_t size, int64_t alignment,
                           Operation *first, Operation *last) {
  if (!body.hasOneBlock())
    first = last = nullptr;
  OpBuilder b(first ? first : &body.front().front());
  auto storage = StorageOp::create(b, loc, StorageType::get(b.getContext()),
                                   b.getI64IntegerAttr(size),
                                   b.getI64IntegerAttr(alignment));
  for (Block &block : body) {
    if (block.empty() || (!last && !is(&block.back(), tt::kReturn)))
      continue;
    last ? b.setInsertionPointAfter(last) : b.setInsertionPoint(&block.back());
    ReleaseOp::create(b, loc, storage);
  }
  return storage;
}

LogicalResult Planner::place(Pool &pool) {
  llvm::MapVector<Value, int64_t> extents; // By root.
  int64_t largest = 0;
  for (AllocOp alloc : pool.arrays) {
    BufferType slot = alloc.getSlotType();
    if (!slot.getLayout())
      return errorAt(alloc) << "storage is planned after layouts are inferred";
    if (!slot.getLayout().getPadding().empty() &&
        (pool.arrays.size() > 1 || alloc.getBacking()))
      return errorAt(alloc) << "a padded array cannot share its bytes or a "
                               "variable with another; "
                               "use a swizzled layout";
    int64_t bytes = slot.getBytes(), slots = alloc.getType().getSize();
    // Aliased arrays promise packed slots; others can be spread out for TMA.
    bool spread =
        pool.smallestCopy && pool.arrays.size() == 1 && pool.wholeViews.empty();
    if (!spread && slots > 1)
      pool.notePacked(bytes);
    int64_t stride = spread ? std::max(bytes, kCopyAlignment) : bytes;
    Placement at = placements.insert({alloc, {0, stride, 1}}).first->second;
    for (ReinterpretOp view : pool.wholeViews) {
      if (at.offset || at.span(slots, bytes) != slots * bytes)
        return errorAt(view) << "set_buffer_overlap interleaves the buffers of "
                                "this storage; reinterpret one at a time";
      largest = std::max(largest, view.getType().getBytes());
    }
    int64_t &extent = extents[rootOf(alloc)];
    extent = std::max(extent, at.offset + at.span(slots, bytes));
    largest = std::max(largest, bytes);
  }

  if (pool.packedBytes >= pool.copiedBytes)
    return errorAt(pool.smallestCopy)
           << "a TMA copy starts on a " << kCopyAlignment
           << "-byte boundary, but this buffer is one of several of "
           << pool.packedBytes
           << " bytes that lie end to end; make it a slot of its own "
              "local_alloc";

  DenseMap<Value, int64_t> starts;
  int64_t size = 0;
  for (auto [root, extent] : extents) {
    auto spec = root.getDefiningOp<StorageOp>();
    int64_t given = spec ? spec.getSize().value_or(extent) : extent;
    if (given < extent)
      return errorAt(spec) << "buffer_size_bytes is " << given
                           << ", but the arrays in this spec need " << extent;
    starts[root] = llvm::alignTo(size, std::max(largest, kCopyAlignment));
    size = starts[root] + given;
  }
  // Triton 3.8 can view a storage only as a whole number of tiles.
  size = llvm::alignTo(size, Kernel::of(function).tritonRelease == 8
                                 ? std::max<int64_t>(largest, 16)
                                 : 16);

  Operation *last = body.hasOneBlock() ? pool.lastUse : nullptr;
  for (auto [wait, start] : pool.waits) {
    Operation *end = lastOfKind.lookup(wait);
    if (!last || !end || end->isBeforeInBlock(start)) // Never awaited.
      last = nullptr;
    else if (last->isBeforeInBlock(end))
      last = end;
  }
  AllocOp first = pool.arrays.front();
  StorageOp storage = reserve(
      first.getLoc(), size,
      std::clamp(largest, kCopyAlignment, kSwizzleAlignment),
      pool.remote ? nullptr : topLevel(first), pool.remote ? nullptr : last);
  for (AllocOp alloc : pool.arrays)
    alloc.setOffset(starts[rootOf(alloc)] + placements[alloc].offset);
  for (AllocOp alloc : pool.arrays)
    alloc.getBackingMutable().assign(storage);
  return success();
}

void Planner::placeBarriers() {
  SmallVector<AllocBarriersOp> allocs;
  int64_t size = 0;
  function->walk([&](AllocBarriersOp alloc) {
    allocs.push_back(alloc);
    alloc.setOffset(size);
    size += alloc.getType().getSize() * kBarrierBytes;
  });
  if (allocs.empty())
    return;
  StorageOp storage = reserve(allocs.front().getLoc(), llvm::alignTo(size, 16),
                              16, nullptr, nullptr);
  for (AllocBarriersOp alloc : allocs)
    alloc.getBackingMutable().assign(storage);
}

LogicalResult Planner::run() {
  auto specs = opsIn<StorageOp>(function);
  if (failed(applyOverlaps()))
    return failure();
  function->walk<WalkOrder::PreOrder>([&](Operation *op) { noteUses(op); });
  for (Pool &pool : llvm::make_second_range(pools))
    if (!pool.arrays.empty() && failed(place(pool)))
      return failure();
  if (failed(annotateStrides()))
    return failure();
  placeBarriers();
  for (StorageOp spec : specs) {
    if (!spec->use_empty())
      return errorAt(spec) << "a storage_alias_spec cannot be chosen by a loop "
                              "or a runtime `if`";
    spec.erase();
  }
  return success();
}

struct PlanStorage : impl::PlanStorageBase<PlanStorage> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation()))
      if (failed(Planner(function).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
