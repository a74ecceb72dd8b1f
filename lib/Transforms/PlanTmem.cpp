//===- PlanTmem.cpp -------------------------------------------------------===//
//
// A CTA takes its tensor memory once, at the kernel's start, and gives it back
// at each exit. Every array has its columns for that whole time; only `reuse`
// shares them. The Python side refuses a total that the GPU lacks, with a
// table.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Flow.h"
#include "tlx/Dialect/TensorMemory.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_PLANTMEM
#include "tlx/Passes.h.inc"

constexpr int64_t kAllocationUnit = 32; // Columns.

namespace {

/// Where an array's slots lie, from the start of what it aliases.
struct Placement {
  int64_t offset, stride, group;
};

/// The columns of the arrays that have one root.
struct Range {
  int64_t start = 0, size = 0, alignment = 1;
};

class Planner {
public:
  explicit Planner(Operation *function) : function(function) {}
  LogicalResult run();

private:
  LogicalResult applyOverlap(TmemOverlapOp overlap);
  int64_t offsetOf(Value array);
  LogicalResult measure(TmemAllocOp alloc);
  LogicalResult annotateViews();
  void reserve(int64_t columns);

  Operation *function;
  llvm::MapVector<Operation *, Placement> placements;
  llvm::MapVector<Value, Range> ranges; // By root.
  DenseSet<Value> overlapped;
};

Value rootOf(Value value) {
  for (auto alloc = value.getDefiningOp<TmemAllocOp>();
       alloc && alloc.getBacking(); alloc = value.getDefiningOp<TmemAllocOp>())
    value = alloc.getBacking();
  return value;
}

LogicalResult Planner::applyOverlap(TmemOverlapOp overlap) {
  if (!overlapped.insert(overlap.getStorage()).second)
    return errorAt(overlap)
           << "set_buffer_overlap was already called on this spec; "
              "put all its arrays into one tree";
  for (auto [array, offset, group] : llvm::zip(
           overlap.getArrays(), overlap.getOffsets(), overlap.getGroups())) {
    auto alloc = array.getDefiningOp<TmemAllocOp>();
    if (!alloc || alloc.getBacking() != overlap.getStorage())
      return errorAt(overlap)
             << "each leaf must come from local_alloc(reuse=...) on this spec";
    if (!placements.insert({alloc, {offset, overlap.getStride(), group}})
             .second)
      return errorAt(overlap)
             << "an array is a leaf of this tree twice; name each one once";
  }
  overlap.erase();
  return success();
}

/// The first column of an array, from its root's.
int64_t Planner::offsetOf(Value array) {
  auto alloc = array.getDefiningOp<TmemAllocOp>();
  if (!alloc || !alloc.getBacking())
    return 0;
  return placements[alloc].offset + offsetOf(alloc.getBacking());
}

LogicalResult Planner::measure(TmemAllocOp alloc) {
  Value root = rootOf(alloc);
  if (!isa_and_nonnull<TmemAllocOp, TmemStorageOp>(root.getDefiningOp()))
    return errorAt(alloc) << "a loop or a runtime `if` chooses what this array "
                             "reuses; name one allocation or spec";
  int64_t columns = tmemTypeOf(alloc).getColumns(),
          last = alloc.getType().getSize() - 1;
  Placement at = placements.insert({alloc, {0, columns, 1}}).first->second;
  Range &range = ranges[root];
  range.size =
      std::max(range.size, offsetOf(alloc) + last / at.group * at.stride +
                               (last % at.group + 1) * columns);
  range.alignment =
      std::max(range.alignment, std::min(columns, kAllocationUnit));
  auto spec = root.getDefiningOp<TmemStorageOp>();
  if (!spec || !spec.getSize())
    return success();
  constexpr int64_t kColumnBytes = kTmemLanes * kTmemCellBytes;
  if (*spec.getSize() < range.size * kColumnBytes)
    return errorAt(spec) << "buffer_size_bytes is " << *spec.getSize()
                         << ", but the arrays in this spec need "
                         << range.size * kColumnBytes << ", at " << kColumnBytes
                         << " a column";
  range.size = *spec.getSize() / kColumnBytes;
  return success();
}

LogicalResult Planner::annotateViews() {
  ValueClasses flow = ValueClasses::byFlow(function);
  DenseMap<Value, Placement> byArray;
  for (auto [alloc, at] : placements) {
    Placement first =
        byArray.try_emplace(flow.leader(alloc->getResult(0)), at).first->second;
    if (first.stride != at.stride || first.group != at.group)
      return errorAt(alloc)
             << "a loop or `if` puts this array in one variable "
                "with another whose slots are spaced "
                "differently; choose between their slots instead";
  }
  function->walk([&](TmemIndexOp view) {
    auto at = byArray.find(flow.leader(view.getSource()));
    if (at != byArray.end() &&
        at->second.stride != at->second.group * view.getType().getColumns()) {
      view.setStride(at->second.stride);
      view.setGroup(at->second.group);
    }
  });
  return success();
}

void Planner::reserve(int64_t columns) {
  Region &body = function->getRegion(0);
  triton::Builder b(&body.front().front());
  b.loc = NameLoc::get(b.getStringAttr("tmem_address"), function->getLoc());
  auto word = BufferType::get(b.getContext(), {1}, b.getI32Type(), {});
  Value words = b.value(AllocOp::getOperationName(), {},
                        ArrayType::get(b.getContext(), /*size=*/1, word));
  Value slot =
      b.value(IndexOp::getOperationName(), {words, b.constant(0)}, word);
  TmemReserveOp::create(b, b.loc, slot, columns);
  TaskSyncOp::create(b, b.loc);
  Value base = TmemBaseOp::create(b, b.loc, b.getI32Type(), slot);

  bool syncsCluster =
      isPaired(function) &&
      !function->getParentOfType<ModuleOp>()->hasAttr("tlx.no_exit_sync");
  for (Block &block : body) {
    if (block.empty() || !triton::is(&block.back(), "tt.return"))
      continue;
    b.setInsertionPoint(&block.back());
    if (syncsCluster)
      ClusterBarrierOp::create(b, b.loc, /*relaxed=*/false);
    else
      TaskSyncOp::create(b, b.loc);
    TmemFreeOp::create(b, b.loc, base, columns);
  }
}

LogicalResult Planner::run() {
  auto failsOn = [&](auto visit) {
    return function->walk(visit).wasInterrupted();
  };
  if (failsOn([&](TmemOverlapOp op) { return WalkResult(applyOverlap(op)); }) ||
      failsOn([&](TmemAllocOp op) { return WalkResult(measure(op)); }) ||
      failed(annotateViews()))
    return failure();

  // The most aligned go first, which leaves the fewest gaps.
  int64_t total = 0;
  for (int64_t alignment = kAllocationUnit; alignment; alignment /= 2) {
    for (Range &range : llvm::make_second_range(ranges)) {
      if (range.alignment != alignment)
        continue;
      range.start = llvm::alignTo(total, alignment);
      total = range.start + range.size;
    }
  }
  function->walk([&](TmemAllocOp alloc) {
    alloc.setColumn(ranges[rootOf(alloc)].start + offsetOf(alloc));
  });
  if (total) {
    reserve(llvm::PowerOf2Ceil(std::max(total, kAllocationUnit)));
    function->getParentOp()->setAttr(
        "tlx.tmem_columns", Builder(function).getI64IntegerAttr(total));
  }
  return success();
}

struct PlanTmem : impl::PlanTmemBase<PlanTmem> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation()))
      if (failed(Planner(function).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
