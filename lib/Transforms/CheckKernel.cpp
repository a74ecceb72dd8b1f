//===- CheckKernel.cpp ----------------------------------------------------===//

#include "tlx/Analysis/HardwareBarriers.h"
#include "tlx/Analysis/Tiles.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_CHECKKERNEL
#include "tlx/Passes.h.inc"

static LogicalResult checkExclusive(ArrayRef<TasksOp> regions) {
  for (TasksOp region : regions) {
    if (!region.getExclusive() || regions.size() == 1)
      continue;
    return errorAt(
        region,
        "this region is exclusive, but the kernel has " +
            Twine(regions.size()) + "; drop exclusive=True or merge them",
        regions[region == regions[0]]->getLoc(), "another region is here");
  }
  return success();
}

static LogicalResult checkNamedBarrier(Operation *op,
                                       ArrayRef<TasksOp> regions) {
  std::optional<int64_t> id = triton::constantOf(op->getOperand(0));
  auto use = id ? compilerUse(*id, op, regions) : std::nullopt;
  if (!use)
    return success();
  auto region = op->getParentOfType<TasksOp>();
  size_t firstFree = region ? region.getBody()->getOperations().size() + 1
                            : 1 + !regions.empty();
  InFlightDiagnostic error = errorAt(op);
  error << "the compiler uses named barrier " << *id << " " << use->first
        << "; ids " << firstFree << " to 15 are free";
  if (use->second != op->getLoc())
    error.attachNote(use->second) << "it is used here";
  return error;
}

/// A cluster barrier counts every warp, so one task cannot pass it alone.
static LogicalResult checkClusterBarriers(TasksOp region) {
  Operation *barrier = nullptr, *absent = nullptr;
  for (TaskOp task : region.getOps<TaskOp>()) {
    Operation *own = nullptr;
    task.walk([&](ClusterBarrierOp op) { barrier = own = op; });
    if (!own)
      absent = task;
  }
  if (!barrier || !absent)
    return success();
  return errorAt(barrier,
                 "inside a region every task must call cluster_barrier, or the "
                 "kernel hangs",
                 absent->getLoc(), "this task never calls it");
}

static LogicalResult checkStoredRows(Operation *make, Operation *store) {
  auto parts = triton::DescriptorParts::of(make);
  std::optional<int64_t> extent = triton::constantOf(parts->shape.back().get());
  int64_t unit = elementsPerUnit(make->getResult(0));
  if (!store || !extent || *extent % unit == 0)
    return success();
  return errorAt(
      store,
      "TMA stores whole units of 16 bytes, so it would write past rows of " +
          Twine(*extent) + " elements; pad them to a multiple of " +
          Twine(unit) + ", or use tl.store with a mask",
      make->getLoc(), "the descriptor is made here");
}

/// An integer's value in the CTA of this `rank`, where that is plain to see.
static std::optional<int64_t> valueInCta(Value value, int64_t rank,
                                         int depth = 0) {
  constexpr int kMaxDepth = 4;
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<ClusterRankOp>(op))
    return rank;
  if (!op || op->getNumOperands() != 2 || depth == kMaxDepth)
    return triton::constantOf(value);
  auto left = valueInCta(op->getOperand(0), rank, depth + 1),
       right = valueInCta(op->getOperand(1), rank, depth + 1);
  if (!left || !right)
    return std::nullopt;
  if (is(op, arith::kAndi))
    return *left & *right;
  if (is(op, arith::kRemsi, arith::kRemui) && *right > 0)
    return *left % *right;
  auto predicate = property<IntegerAttr>(op, "predicate"); // eq is 0, and ne 1.
  if (is(op, arith::kCmpi) && predicate && predicate.getValue().ule(1))
    return (*left == *right) == predicate.getValue().isZero();
  return std::nullopt;
}

/// The odd CTA's blocking dot only waits for the even one's.
static LogicalResult checkBlockingDot(PairRelayOp relay) {
  for (Region *region = relay->getParentRegion(); region;
       region = region->getParentRegion()) {
    Operation *branch = region->getParentOp();
    if (!is(branch, scf::kIf) || !branch->getNumOperands())
      continue;
    int64_t taken = region->getRegionNumber() == 0;
    if (valueInCta(branch->getOperand(0), 0) == 1 - taken &&
        valueInCta(branch->getOperand(0), 1) == taken)
      return errorAt(relay,
                     "the even CTA of a pair starts its dots, so this one "
                     "never starts and the kernel hangs; call it in the even "
                     "CTA, or in both",
                     branch->getLoc(), "only the odd CTA takes this branch");
  }
  return success();
}

namespace {
struct CheckKernel : impl::CheckKernelBase<CheckKernel> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation())) {
      auto regions = opsIn<TasksOp>(function);
      DescriptorStores stores(function);
      WalkResult walk = function->walk([&](Operation *op) -> WalkResult {
        if (triton::DescriptorParts::of(op))
          return checkStoredRows(op, stores.through(op->getResult(0)));
        if (auto region = dyn_cast<TasksOp>(op))
          return checkClusterBarriers(region);
        if (auto relay = dyn_cast<PairRelayOp>(op))
          return checkBlockingDot(relay);
        if (Effects::of(op).namedBarrier)
          return checkNamedBarrier(op, regions);
        return success();
      });
      if (walk.wasInterrupted() || failed(checkExclusive(regions)))
        return signalPassFailure();
    }
  }
};
} // namespace
} // namespace mlir::tlx
