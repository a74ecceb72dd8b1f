//===- JoinIdleWarps.cpp --------------------------------------------------===//
//
// A cluster barrier waits for every warp, idle ones included. Where the default
// task passes a fixed number of them, idle tasks pass as many. Otherwise they
// follow it: before each barrier, and once at its end, the default task meets
// them and says whether another barrier comes.
//
//===----------------------------------------------------------------------===//

#include "tlx/Dialect/Kernel.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_JOINIDLEWARPS
#include "tlx/Passes.h.inc"

static void joinIdleWarps(TasksOp region) {
  SmallVector<TaskOp> idle;
  TaskOp leader;
  int64_t id = 2,
          warps =
              0; // The id is that of the first idle task, which never syncs.
  for (TaskOp task : region.getOps<TaskOp>()) {
    if (task.isDefault())
      leader = task;
    else if (task.getIdle())
      idle.push_back(task);
    else
      ++id;
    if (task.isDefault() || task.getIdle())
      warps += task.getNumWarps();
  }
  SmallVector<ClusterBarrierOp> barriers;
  leader.walk([&](ClusterBarrierOp barrier) { barriers.push_back(barrier); });
  if (idle.empty())
    return;

  triton::Builder b(region);
  if (llvm::all_of(barriers, [&](Operation *op) {
        return op->getParentOp() == leader;
      })) {
    for (TaskOp task : idle) {
      b.setInsertionPointToEnd(task.getBody());
      for (ClusterBarrierOp barrier : barriers)
        b.clone(*barrier);
    }
    return;
  }

  int64_t threads = warps * Kernel::of(region).target->warpSize;
  auto rally = [&](bool more) -> Value {
    return RallyOp::create(b, b.loc, b.getI1Type(), b.constant(more, 1), id,
                           threads);
  };
  for (ClusterBarrierOp barrier : barriers) {
    b.setInsertionPoint(barrier);
    rally(true);
  }
  b.setInsertionPointToEnd(leader.getBody());
  rally(false);
  for (TaskOp task : idle) {
    b.setInsertionPointToEnd(task.getBody());
    Operation *loop = b.op("scf.while", {}, {}, {}, /*regions=*/2);
    b.createBlock(&loop->getRegion(0));
    b.op("scf.condition", rally(false));
    b.createBlock(&loop->getRegion(1));
    ClusterBarrierOp::create(b, b.loc, /*relaxed=*/true);
    b.op("scf.yield");
  }
}

namespace {
struct JoinIdleWarps : impl::JoinIdleWarpsBase<JoinIdleWarps> {
  void runOnOperation() override { getOperation().walk(joinIdleWarps); }
};
} // namespace
} // namespace mlir::tlx
