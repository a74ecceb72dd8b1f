//===- PlanTmem.cpp -------------------------------------------------------===//
//
// A CTA takes its tensor memory once, at the kernel's start, and gives it back
// at each exit. Every array has its columns for that whole time; only `reuse`
// shares them. The Python side refuses a total that the GPU lacks, with a
// table.
//
//===----------------------------------------------------------------------===//

#include "Placement.h"
#include "tlx/Passes.h"
#include <numeric>

namespace mlir::tlx {
#define GEN_PASS_DEF_PLANTMEM
#include "tlx/Passes.h.inc"

constexpr int64_t kAllocationUnit = 32; // Columns.

namespace {

/// The columns of the arrays that have one root.
struct Range {
  int64_t start = 0, size = 0, alignment = 1;
};

class Planner : Placer<TmemAllocOp, TmemOverlapOp, TmemIndexOp> {
public:
  explicit Planner(Operation *function) : Placer{function} {}
  LogicalResult run();

private:
  int64_t offsetOf(Value array);
  LogicalResult measure(TmemAllocOp alloc);
  void reserve(int64_t columns);

  llvm::MapVector<Value, Range> ranges; // By root.
};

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
          slots = alloc.getType().getSize();
  Placement at = placements.insert({alloc, {0, columns, 1}}).first->second;
  Range &range = ranges[root];
  range.size = std::max(range.size, offsetOf(alloc) + at.span(slots, columns));
  range.alignment =
      std::max(range.alignment, std::gcd(columns, kAllocationUnit));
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
    if (block.empty() || !is(&block.back(), tt::kReturn))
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
  auto fails = [&](TmemAllocOp alloc) { return failed(measure(alloc)); };
  if (failed(applyOverlaps()) ||
      llvm::any_of(opsIn<TmemAllocOp>(function), fails) ||
      failed(annotateStrides()))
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
