//===- CheckKernel.cpp ----------------------------------------------------===//

#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_CHECKKERNEL
#include "tlx/Passes.h.inc"

static LogicalResult checkExclusive(ArrayRef<TasksOp> regions) {
  for (TasksOp region : regions) {
    if (!region.getExclusive() || regions.size() == 1)
      continue;
    InFlightDiagnostic error = errorAt(region);
    error << "this region is exclusive, but the kernel has " << regions.size()
          << "; drop exclusive=True or merge them";
    error.attachNote(regions[region == regions[0]]->getLoc())
        << "another region is here";
    return error;
  }
  return success();
}

/// What Triton's lowering uses hardware barrier `id` for, if anything. A region
/// takes 0 for its default task, 1 for its entry and exit, and 2 + k for its
/// k-th worker unless that is a single warp.
static std::optional<std::pair<StringRef, Location>>
compilerUse(int64_t id, Operation *user, ArrayRef<TasksOp> regions) {
  if (id == 0)
    return {{"to sync the default warps", user->getLoc()}};
  if (id == 1 && !regions.empty())
    return {{"to enter and leave regions of tasks", regions.front()->getLoc()}};
  auto region = user->getParentOfType<TasksOp>();
  int64_t next = 2;
  if (region)
    for (TaskOp task : region.getOps<TaskOp>())
      if (!task.isDefault() && next++ == id && task.getNumWarps() > 1)
        return {{"to sync the warps of a worker task", task.getLoc()}};
  return std::nullopt;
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
  InFlightDiagnostic error = errorAt(barrier);
  error << "inside a region every task must call cluster_barrier, or the "
           "kernel hangs";
  error.attachNote(absent->getLoc()) << "this task never calls it";
  return error;
}

namespace {
struct CheckKernel : impl::CheckKernelBase<CheckKernel> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation())) {
      SmallVector<TasksOp> regions;
      function->walk([&](TasksOp region) { regions.push_back(region); });
      WalkResult walk = function->walk([&](Operation *op) -> WalkResult {
        if (auto region = dyn_cast<TasksOp>(op))
          return checkClusterBarriers(region);
        if (isa<NamedBarrierWaitOp, NamedBarrierArriveOp>(op))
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
