//===- SyncCluster.cpp ----------------------------------------------------===//

#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_SYNCCLUSTER
#include "tlx/Passes.h.inc"

static void syncAtEntry(Region &body) {
  // The arguments' descriptors arrive while the CTAs wait for each other.
  auto goesFirst = [](Operation &op) {
    auto prefetch = dyn_cast<PrefetchDescriptorOp>(op);
    return prefetch ? isa<BlockArgument>(prefetch.getDescriptor())
                    : isa<AllocBarriersOp>(op);
  };
  auto found = llvm::find_if_not(body.front(), goesFirst);
  if (found == body.front().end())
    return;
  Operation *first = &*found;
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range(found, body.front().end())))
    if (goesFirst(op))
      op.moveBefore(first);
  OpBuilder b(first);
  Location loc = body.getParentOp()->getLoc();
  FenceOp::create(b, loc, "mbarrier_init");
  ClusterBarrierOp::create(b, loc, /*relaxed=*/true);
}

/// The hardware's barrier counts the warps that are parked between regions too,
/// and only a region wakes them.
static void wrapInRegion(ClusterBarrierOp barrier) {
  OpBuilder b(barrier);
  auto region = TasksOp::create(b, barrier.getLoc(), /*exclusive=*/false);
  b.createBlock(&region.getRegion());
  auto task = TaskOp::create(b, barrier.getLoc(), Kernel::of(barrier).numWarps,
                             0, IntegerAttr(),
                             /*idle=*/false);
  Block *body = b.createBlock(&task.getRegion());
  barrier->moveBefore(body, body->end());
}

namespace {
struct SyncCluster : impl::SyncClusterBase<SyncCluster> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation())) {
      bool signals = false, hasTasks = false;
      function->walk([&](Operation *op) {
        signals |= Effects::of(op).signalsPeers;
        hasTasks |= isa<TasksOp>(op);
      });
      if (signals)
        syncAtEntry(function->getRegion(0));
      function->walk([&](ClusterBarrierOp barrier) {
        if (hasTasks && !barrier->getParentOfType<TasksOp>())
          wrapInRegion(barrier);
      });
    }
  }
};
} // namespace
} // namespace mlir::tlx
