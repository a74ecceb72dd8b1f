//===- OutlineWorkers.cpp -------------------------------------------------===//
//
// Triton's AMD back end cannot lower `ttg.warp_specialize` for these chips, but
// it does let a function have its own number of warps. So until it has lowered
// the kernel, a region is a call of each worker and then the default task's
// code. `tlx-dispatch-workers` then hands the calls to their waves.
//
//===----------------------------------------------------------------------===//

#include "mlir/Transforms/RegionUtils.h"
#include "tlx/Conversion/AMD.h"
#include "tlx/Conversion/Lowering.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_OUTLINEWORKERS
#include "tlx/Passes.h.inc"

/// The storages that exist while `region` runs.
static SetVector<Value> storagesAround(TasksOp region, Operation *function) {
  Operation *top = function->getRegion(0).findAncestorOpInRegion(*region);
  auto isBefore = [&](Operation *op) {
    return op->getBlock() == top->getBlock() ? op->isBeforeInBlock(top)
                                             : op->getBlock()->isEntryBlock();
  };
  SetVector<Value> storages;
  for (Operation &op : function->getRegion(0).getOps()) {
    if (is(&op, ttg::kLocalAlloc) && isBefore(&op))
      storages.insert(op.getResult(0));
    else if (is(&op, ttg::kLocalDealloc) && isBefore(&op))
      storages.remove(op.getOperand(0));
  }
  return storages;
}

/// Moves `worker`'s body into a function after `function`, and calls it at `b`.
static void outline(triton::Builder &b, TaskOp worker, Operation *function,
                    SetVector<Value> captures, StringRef name) {
  SetVector<Value> outer;
  getUsedValuesDefinedAbove(worker.getRegion(), worker.getRegion(), outer);
  for (Value value : outer)
    if (!is(value.getDefiningOp(), arith::kConstant))
      captures.insert(value);
  ValueRange passed = captures.getArrayRef();
  // Triton passes a callee the place of its scratch only if both the call and
  // the caller have an offset, and otherwise that of the first storage. Its
  // allocator replaces the call's.
  for (Operation *op : {b.call(name, passed), function})
    op->setAttr(ttg::kAllocationOffset, b.getI32IntegerAttr(0));

  triton::Builder at(worker);
  at.setInsertionPointToEnd(function->getBlock());
  Operation *outlined = at.privateFunction(
      name, at.getFunctionType(passed.getTypes(), {}), /*noinline=*/true);
  outlined->setAttr(ttg::kNumWarps, at.getI32IntegerAttr(worker.getNumWarps()));
  moveWorker(worker, outlined->getRegion(0), captures.getArrayRef(),
             tt::kReturn);
}

namespace {
struct OutlineWorkers : impl::OutlineWorkersBase<OutlineWorkers> {
  void lowerRegion(TasksOp region, Operation *function, bool isLast) {
    triton::Builder b(region);
    SetVector<Value> storages = storagesAround(region, function);
    SmallVector<int64_t> warps;
    TaskOp defaultTask;
    for (TaskOp task : region.getOps<TaskOp>()) {
      if (task.getIdle())
        continue;
      totalWarps = std::max(totalWarps, task.getEndWarp());
      if (task.isDefault()) {
        defaultTask = task;
        function->setAttr(ttg::kNumWarps,
                          b.getI32IntegerAttr(task.getNumWarps()));
        continue;
      }
      warps.append({task.getStartWarp(), task.getNumWarps()});
      outline(b, task, function, storages,
              "tlx_worker_" + std::to_string(workers++) +
                  amd::workerSuffix(task.getNumWarps()));
    }
    Operation *enter = amd::assembly(b, "; tlx.enter");
    enter->setAttr(amd::kEnter, b.getDenseI64ArrayAttr(warps));
    if (isLast)
      enter->setAttr(amd::kLastRegion, b.getUnitAttr());
    region->getBlock()->getOperations().splice(
        region->getIterator(), defaultTask.getBody()->getOperations());
    amd::assembly(b, "; tlx.leave")->setAttr(amd::kLeave, b.getUnitAttr());
    region.erase();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (Operation *function : triton::functionsIn(module)) {
      auto regions = opsIn<TasksOp>(function);
      bool ordered =
          regions.size() == 1 || function->getRegion(0).hasOneBlock();
      for (TasksOp region : regions) {
        Operation *parent = region->getParentOp();
        while (is(parent, scf::kIf))
          parent = parent->getParentOp();
        lowerRegion(region, function,
                    ordered && region == regions.back() && parent == function);
      }
    }
    // Waves need no padding to whole groups here.
    if (totalWarps)
      module->setAttr("tlx.total_warps",
                      Builder(module).getI32IntegerAttr(totalWarps));
  }

  int64_t workers = 0, totalWarps = 0;
};
} // namespace
} // namespace mlir::tlx
