//===- InsertSyncs.cpp ----------------------------------------------------===//
//
// Adds the task syncs and proxy fences that the ops' effects call for. Triton
// later adds task syncs between the loads, stores and dots that it can see;
// this pass covers the ops that lower to inline PTX, and the time until a dot's
// wait. Hazards are judged per storage, whatever the order of the accesses.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_INSERTSYNCS
#include "tlx/Passes.h.inc"

namespace {

/// How a storage is used anywhere in the kernel.
struct Uses {
  bool ordinary = false;    // By threads' own loads and stores.
  bool remoteStore = false; // By other CTAs' threads.
  bool asyncLoad = false;
  bool fencedRead = false, fencedWrite = false;
  DenseSet<TaskOp> touching,
      multiplying; // The null task is the code outside regions.
  DenseSet<TaskOp> multiplyingUnseen; // By dots that lower to inline PTX.
};

/// Whether `op` has an access of these `kinds` to shared memory, which this
/// pass must order.
bool guards(Operation *op, unsigned kinds) {
  Effects effects = Effects::of(op);
  return !effects.unguarded && effects.accessed(kShared | kinds);
}

bool isProxyFence(Operation *op) {
  auto fence = dyn_cast<FenceOp>(op);
  return fence && fence.getScope() == "async_shared";
}

/// Whether `op` neither blocks nor makes the task's threads access memory.
bool isQuiet(Operation *op) {
  Effects effects = Effects::of(op);
  return triton::isPure(op) || effects.quiet || effects.bookkeeping;
}

class Inserter {
public:
  explicit Inserter(Operation *function)
      : function(function), memory(ValueClasses::byMemory(function)),
        barriers(ValueClasses::byViews(function)) {}
  void run();

private:
  /// Whether the storage of any buffer operand of `op` has `property`.
  bool anyBuffer(Operation *op, function_ref<bool(Uses &)> property) {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return bufferTypeOf(operand) && property(uses[memory.leader(operand)]);
    });
  }
  void note(Operation *op);
  void addFences(Operation *op);
  void addSyncs(Operation *op);

  Operation *function;
  ValueClasses memory, barriers;
  DenseMap<Value, Uses> uses;
  /// The barriers on which `async_load`s that need a fence complete.
  DenseSet<Value> unfenced;
  bool asyncLoadsNeedFence = false, tritonLoadsTiles = false;
};

void Inserter::note(Operation *op) {
  auto task = op->getParentOfType<TaskOp>();
  Effects effects = Effects::of(op);
  for (auto [buffer, kinds] : effects.accesses) {
    if (!(kinds & kShared) || effects.unguarded)
      continue;
    Uses &use = uses[memory.leader(buffer)];
    bool generic = kinds & kGenericProxy, writes = kinds & kWrite;
    use.ordinary |= generic;
    use.remoteStore |= generic && writes && effects.remote;
    use.asyncLoad |= effects.wait == AsyncWaitOp::getOperationName();
    use.fencedRead |= !generic && !writes;
    use.fencedWrite |= !generic && writes;
    asyncLoadsNeedFence |= use.asyncLoad && use.fencedRead;
    if (generic || !effects.oneThread)
      use.touching.insert(task);
    if (!generic && !effects.oneThread)
      use.multiplying.insert(task);
    if (!generic && !effects.oneThread && !effects.seenByTriton)
      use.multiplyingUnseen.insert(task);
  }
}

/// Whether an op that `matches` comes before `op` with only quiet ops between.
bool follows(Operation *op, function_ref<bool(Operation *)> matches) {
  constexpr int kReach = 64; // Keeps the pass linear.
  op = op->getPrevNode();
  for (int step = 0; op && step < kReach && isQuiet(op);
       ++step, op = op->getPrevNode())
    if (matches(op))
      return true;
  return false;
}

void fenceBefore(Operation *op, Location loc) {
  OpBuilder b(op);
  if (!follows(op, isProxyFence))
    FenceOp::create(b, loc, "async_shared");
}

void syncBefore(Operation *op) {
  OpBuilder b(op);
  // A fence must be followed by a sync to reach the one thread that issues a
  // copy.
  Operation *previous = nullptr;
  follows(op, [&](Operation *earlier) {
    previous = earlier;
    return isa<TaskSyncOp, FenceOp>(earlier);
  });
  if (!isa_and_nonnull<TaskSyncOp>(previous))
    TaskSyncOp::create(b, op->getLoc());
}

/// The next op after `op` that is not pure, if there is one in its block.
Operation *nextEffect(Operation *op) {
  do
    op = op->getNextNode();
  while (op && (triton::isPure(op) || isa<AllocOp>(op)));
  return op;
}

/// Whether only releases stand between `op` and the kernel's end.
bool endsKernel(Operation *op) {
  while (isa_and_nonnull<ReleaseOp>(op))
    op = op->getNextNode();
  return !op || is(op, tt::kReturn);
}

/// Whether nothing can have used shared memory before `op`. Triton's ops on
/// tensors may take scratch, and so does the allocation of tensor memory.
bool opensKernel(Operation *op, Operation *function) {
  if (op->getBlock() != &function->getRegion(0).front() ||
      Kernel::of(op).target->has("tcgen05"))
    return false;
  auto check = [](Operation *earlier) {
    // True of fences, syncs and tasks.
    bool hasNoValues = isa_and_nonnull<TLXDialect>(earlier->getDialect()) &&
                       !earlier->getNumOperands() && !earlier->getNumResults();
    bool isSetup = hasNoValues || Effects::of(earlier).allocates ||
                   isa<PrefetchDescriptorOp>(earlier) ||
                   (triton::isPure(earlier) &&
                    llvm::none_of(earlier->getOperandTypes(),
                                  llvm::IsaPred<RankedTensorType>));
    return isSetup ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !op->getBlock()
              ->walk(op->getBlock()->begin(), op->getIterator(), check)
              .wasInterrupted();
}

void Inserter::addFences(Operation *op) {
  // `desc.load` may put a tile of Triton's own into the bytes.
  if (isa<ReleaseOp>(op) && tritonLoadsTiles && !endsKernel(op))
    fenceBefore(op, op->getLoc());

  // The writer fences, before it signals anyone; a run of stores needs one
  // fence.
  auto feedsAsyncRead = [&](Operation *store) {
    Effects effects = Effects::of(store);
    return guards(store, kGenericProxy | kWrite) && !effects.remote &&
           effects.wait.empty() &&
           anyBuffer(store, [](Uses &use) { return use.fencedRead; });
  };
  // Only whoever awaits an `async_load` can fence it.
  auto wait = dyn_cast<BarrierWaitOp>(op);
  bool after = feedsAsyncRead(op) ||
               (isa<AsyncWaitOp>(op) && asyncLoadsNeedFence) ||
               (wait && unfenced.contains(barriers.leader(wait.getBarrier())));
  Operation *next = after ? nextEffect(op) : nullptr;
  if (after && !(next && (isProxyFence(next) ||
                          (feedsAsyncRead(op) && feedsAsyncRead(next))))) {
    OpBuilder b(op->getBlock(), std::next(op->getIterator()));
    FenceOp::create(b, op->getLoc(), "async_shared");
  }
  bool reads = guards(op, kAsyncProxy | kRead),
       writes = guards(op, kAsyncProxy | kWrite);
  if (anyBuffer(op, [&](Uses &use) {
        return (reads && use.remoteStore) || (writes && use.ordinary);
      }))
    fenceBefore(op, op->getLoc());
}

void Inserter::addSyncs(Operation *op) {
  auto task = op->getParentOfType<TaskOp>();
  Effects effects = Effects::of(op);
  bool unseen = guards(op, kGenericProxy) && !effects.seenByTriton;
  bool before = effects.syncBefore;
  // One warp's dot_wait says nothing of the other warps' dots.
  if (guards(op, kGenericProxy | kWrite))
    before |= anyBuffer(
        op, [&](Uses &use) { return use.multiplying.contains(task); });
  if (guards(op, kAsyncProxy | kWrite))
    before |=
        anyBuffer(op, [&](Uses &use) { return use.touching.contains(task); });
  // Barriers may be initialized again, and released bytes used again.
  before |= isa<AllocBarriersOp>(op) && op->getParentOp() != function;
  if (isa<ReleaseOp>(op))
    before |= !endsKernel(op);
  if (before || unseen)
    syncBefore(op);

  // Earlier scratch or storage may have had the bytes that a copy will write.
  auto storage = dyn_cast<StorageOp>(op);
  bool recycled = storage && uses[memory.leader(storage)].fencedWrite &&
                  !opensKernel(op, function);
  // Each warp's dot reads what the others have stored.
  auto feedsUnseenDot = [&](Operation *store) {
    return store && guards(store, kGenericProxy | kWrite) &&
           Effects::of(store).wait.empty() && anyBuffer(store, [&](Uses &use) {
             return use.multiplyingUnseen.contains(task);
           });
  };
  if (!unseen && !recycled && !effects.syncAfter &&
      (!feedsUnseenDot(op) || feedsUnseenDot(nextEffect(op))))
    return;
  Operation *next = nextEffect(op);
  if (isa<AllocBarriersOp>(op) && isa_and_nonnull<AllocBarriersOp>(next))
    return;
  OpBuilder b(
      op->getBlock(),
      std::next((next && isProxyFence(next) ? next : op)->getIterator()));
  if (recycled)
    FenceOp::create(b, op->getLoc(), "async_shared");
  TaskSyncOp::create(b, op->getLoc());
}

void Inserter::run() {
  SmallVector<Operation *> ops;
  function->walk([&](Operation *op) {
    auto access = triton::GlobalAccess::of(op);
    tritonLoadsTiles |= access.byTma && access.reads;
    if (op->isRegistered()) {
      ops.push_back(op);
      note(op);
    }
  });
  for (AsyncLoadOp load : opsIn<AsyncLoadOp>(function))
    if (load.getBarrier() && uses[memory.leader(load.getBuffer())].fencedRead)
      unfenced.insert(barriers.leader(load.getBarrier()));
  for (Operation *op : ops)
    addFences(op);
  for (Operation *op : ops)
    addSyncs(op);
}

struct InsertSyncs : impl::InsertSyncsBase<InsertSyncs> {
  void runOnOperation() override {
    for (Operation *function : triton::functionsIn(getOperation()))
      Inserter(function).run();
  }
};

} // namespace
} // namespace mlir::tlx
