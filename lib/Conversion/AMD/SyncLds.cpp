//===- SyncLds.cpp --------------------------------------------------------===//
//
// Adds the task syncs that Triton's hazard analysis misses on AMD. A worker
// becomes a function that is passed its storages, which that analysis does not
// follow. And it takes a relaxed load to be independent of every copy, even one
// that refills its buffer. Hazards are judged per storage. A copy's own wait
// orders it before later accesses.
//
// A copy whose lanes are all masked need not be awaited, yet it writes to LDS.
// So one that may be in flight is awaited before its bytes find another use.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Flow.h"
#include "tlx/Dialect/Kernel.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_SYNCLDS
#include "tlx/Passes.h.inc"

namespace {

/// The loads and stores that some warp may not have finished.
using Unsynced = SetVector<Operation *>;

Value bufferOf(Operation *op) { return op->getOperand(isa<AsyncLoadOp>(op)); }

/// Whether each address that `store` can write is written by one thread only,
/// whichever slot it picks.
bool hasFixedWriters(LocalStoreOp store) {
  constexpr int64_t kVectorBytes = 16;
  BufferType type = store.getBuffer().getType();
  auto slot = store.getBuffer().getDefiningOp<IndexOp>();
  return slot && slot.getSource().getDefiningOp<AllocOp>() &&
         type.getBytes() >=
             kVectorBytes * warpsAt(store) * Kernel::of(store).target->warpSize;
}

struct SyncLds : impl::SyncLdsBase<SyncLds> {
  bool conflict(Operation *earlier, Operation *later) {
    if (auto task = later->getParentOfType<TaskOp>();
        !task || task.isDefault()) {
      auto load = dyn_cast<LocalLoadOp>(earlier);
      if (!load || !load.getRelaxed() || !isa<AsyncLoadOp>(later))
        return false;
    }
    if (isa<LocalLoadOp>(earlier) && isa<LocalLoadOp>(later))
      return false;
    if (earlier == later)
      return !hasFixedWriters(cast<LocalStoreOp>(later));
    return memory.leader(bufferOf(earlier)) == memory.leader(bufferOf(later));
  }

  void visit(Operation *op, Unsynced &unsynced) {
    if (isa<TaskSyncOp, TasksOp>(op) || triton::is(op, "gpu.barrier") ||
        triton::is(op, "ttg.barrier"))
      unsynced.clear();
    if (auto region = dyn_cast<TasksOp>(op)) {
      for (TaskOp task : region.getOps<TaskOp>()) {
        Unsynced own;
        visit(task, own);
      }
      return;
    }
    if (isa<LocalLoadOp, LocalStoreOp, AsyncLoadOp>(op)) {
      if (llvm::any_of(unsynced, [&](Operation *earlier) {
            return conflict(earlier, op);
          })) {
        OpBuilder b(op);
        TaskSyncOp::create(b, op->getLoc());
        unsynced.clear();
      }
      if (!isa<AsyncLoadOp>(op))
        unsynced.insert(op);
    }
    // A loop's accesses also precede those of its next trip.
    for (size_t known = -1; known != unsynced.size();) {
      known = unsynced.size();
      Unsynced before = unsynced;
      for (Region &region : op->getRegions()) {
        for (Block &block : region) {
          // Blocks come from early returns, so they follow one another.
          Unsynced inside = block.isEntryBlock() ? before : unsynced;
          for (Operation &inner : block)
            visit(&inner, inside);
          unsynced.insert_range(inside);
        }
      }
      if (!triton::is(op, "scf.for") && !triton::is(op, "scf.while"))
        break;
    }
  }

  void awaitLeftoverCopies() {
    SmallVector<AsyncLoadOp> copies; // That may be in flight.
    auto drain = [](OpBuilder b, Location loc) {
      AsyncCommitOp::create(b, loc);
      AsyncWaitOp::create(b, loc, 0);
      TaskSyncOp::create(b, loc);
    };
    auto forget = [&](Block *block) {
      llvm::erase_if(copies, [&](AsyncLoadOp copy) {
        return block->findAncestorOpInBlock(*copy);
      });
    };
    getOperation().walk([&](Operation *op) {
      if (auto copy = dyn_cast<AsyncLoadOp>(op)) {
        copies.push_back(copy);
      } else if (auto wait = dyn_cast<AsyncWaitOp>(op)) {
        if (!wait.getPendings())
          forget(op->getBlock());
      } else if (auto task = dyn_cast<TaskOp>(op); task && !task.isDefault()) {
        size_t before = copies.size();
        forget(task.getBody());
        if (copies.size() < before)
          drain(OpBuilder::atBlockEnd(task.getBody()), op->getLoc());
      } else if (isa<ReleaseOp>(op) &&
                 llvm::any_of(copies, [&](AsyncLoadOp copy) {
                   return memory.leader(copy.getBuffer()) ==
                          memory.leader(op->getOperand(0));
                 })) {
        drain(OpBuilder(op), op->getLoc());
        forget(op->getBlock());
      }
    });
  }

  void runOnOperation() override {
    memory = ValueClasses::byMemory(getOperation());
    awaitLeftoverCopies();
    Unsynced unsynced;
    visit(getOperation(), unsynced);
  }

  ValueClasses memory;
};

} // namespace
} // namespace mlir::tlx
