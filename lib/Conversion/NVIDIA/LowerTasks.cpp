//===- LowerTasks.cpp -----------------------------------------------------===//
//
// The warps and registers are final here, so the host skips Triton's pass that
// would assign them.
//
//===----------------------------------------------------------------------===//

#include "mlir/Transforms/RegionUtils.h"
#include "tlx/Conversion/NVIDIA.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_LOWERTASKS
#include "tlx/Passes.h.inc"

/// Whether no region can run after `region`, the last one in its function.
static bool runsLast(TasksOp region, ArrayRef<TasksOp> earlier) {
  Operation *function = region;
  while (!isa<ModuleOp>(function->getParentOp())) {
    function = function->getParentOp();
    if (triton::isLoop(function))
      return false;
  }
  // Blocks need not stand in the order in which they run.
  return llvm::all_of(earlier, [&](Operation *op) {
    for (; op != function && op->getParentOp(); op = op->getParentOp())
      if (!op->getBlock()->isEntryBlock() &&
          op->getBlock() != region->getBlock())
        return false;
    return true;
  });
}

/// Ends a worker for good, with the handshake that Triton would make: one
/// barrier to leave the region, and one at the kernel's end.
///
/// Triton's workers otherwise loop back to wait for another region. LLVM hoists
/// values out of that loop, which then take registers in every worker, and
/// which ptxas 12.8 corrupts if it spills them.
static void exitWorker(TaskOp worker) {
  triton::Builder b(worker);
  b.setInsertionPointToEnd(worker.getBody());
  Ptx code(b);
  code << "barrier.sync 1";
  if (worker.getRegisters()) // The default warps take them back.
    code << "setmaxnreg.dec.sync.aligned.u32 24";
  (code << "barrier.sync 1").emit();
  b.op(nvvm::kExit);
}

/// A `descriptor.store` needs scratch for its tile. Where shared memory is
/// small, one that ends the default `task` goes after the region, and takes the
/// bytes of the buffers that end there. Gives its operands from inside the
/// task.
static SetVector<Value> deferLastStore(TaskOp task) {
  Operation *store =
      task.getBody()->empty() ? nullptr : &task.getBody()->back();
  if (!Kernel::of(task).target->has("mma_sync") ||
      !is(store, tt::kDescriptorStore, tt::kDescriptorReduce))
    return {};
  SetVector<Value> inner;
  for (Value operand : store->getOperands())
    if (operand.getParentBlock() == task.getBody())
      inner.insert(operand);
  Operation *last = task->getParentOp();
  while (is(last->getNextNode(), ttg::kLocalDealloc))
    last = last->getNextNode();
  store->moveAfter(last);
  return inner;
}

static void lowerRegion(TasksOp region) {
  TaskOp defaultTask;
  SmallVector<TaskOp> workers;
  SetVector<Value> captures;
  SmallVector<int64_t> warps, starts, registers;
  for (TaskOp task : region.getOps<TaskOp>()) {
    if (task.getRegisters())
      registers.insert(task.isDefault() ? registers.begin() : registers.end(),
                       *task.getRegisters());
    if (task.isDefault()) {
      defaultTask = task;
      continue;
    }
    workers.push_back(task);
    warps.push_back(task.getNumWarps());
    starts.push_back(task.getStartWarp());
    getUsedValuesDefinedAbove(task.getRegion(), task.getRegion(), captures);
  }
  captures.remove_if(
      [](Value value) { return is(value.getDefiningOp(), arith::kConstant); });

  // Entering writes the captures to scratch, and Triton does not wait for warps
  // that still read those bytes as the scratch of an earlier op.
  triton::Builder b(region);
  if (!triton::isBarrier(region->getPrevNode()))
    triton::createBarrier(b, Kernel::of(region).tritonRelease);
  SmallVector<NamedAttribute> attrs{b.i32sAttr("partitionNumWarps", warps),
                                    b.i32sAttr("warpGroupStartIds", starts)};
  if (!registers.empty())
    attrs.push_back(b.i32sAttr("actualRegisters", registers));
  // Triton 3.7 moved the captures from the outer op to the inner one.
  bool outer = Kernel::of(region).tritonRelease < 7;
  ValueRange passed = captures.getArrayRef();
  SetVector<Value> leaving = deferLastStore(defaultTask);
  ValueRange yielded = leaving.getArrayRef();
  Operation *specialize =
      b.op(ttg::kWarpSpecialize, outer ? passed : ValueRange(),
           yielded.getTypes(), attrs, 2);
  for (auto [value, result] : llvm::zip(yielded, specialize->getResults()))
    value.replaceUsesWithIf(result, [&](OpOperand &use) {
      return !region->isAncestor(use.getOwner());
    });
  specialize->getRegion(0).takeBody(defaultTask.getRegion());
  b.setInsertionPointToEnd(&specialize->getRegion(0).front());
  b.op(ttg::kWarpYield, yielded);
  b.createBlock(&specialize->getRegion(1));
  Operation *partitions =
      b.op(ttg::kWarpSpecializePartitions, outer ? ValueRange() : passed, {},
           {}, workers.size());
  for (auto [partition, worker] : llvm::zip(partitions->getRegions(), workers))
    moveWorker(worker, partition, captures.getArrayRef(), ttg::kWarpReturn);
  region.erase();
}

namespace {
struct LowerTasks : impl::LowerTasksBase<LowerTasks> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation())) {
      auto regions = opsIn<TasksOp>(function);
      if (!regions.empty() &&
          runsLast(regions.back(), ArrayRef(regions).drop_back()))
        for (TaskOp task : regions.back().getOps<TaskOp>())
          if (!task.isDefault())
            exitWorker(task);
      llvm::for_each(regions, lowerRegion);
    }
  }
};
} // namespace
} // namespace mlir::tlx
