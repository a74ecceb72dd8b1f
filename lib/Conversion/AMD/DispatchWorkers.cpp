//===- DispatchWorkers.cpp ------------------------------------------------===//
//
// Runs on the LLVM dialect, where the kernel still calls its workers in turn.
// The launch's own waves keep running the kernel. The others park at the
// hardware barrier; a region's entry releases them to call their workers, and
// its exit is the next barrier. Nothing else may use that barrier, so each one
// of Triton's becomes a sync on the task's own counter.
//
// The counters, the number of the region to run, and the captures that a worker
// cannot recompute are appended to the kernel's LDS.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_DISPATCHWORKERS
#include "tlx/Passes.h.inc"

constexpr int64_t kScratchAlignment = 128;
constexpr int64_t kNoRegion = -1;

namespace {

struct Worker {
  Operation *call, *function;
  int64_t startWarp, numWarps;
};

struct TaskRegion {
  Operation *enter;
  SmallVector<Worker> workers;
};

/// Makes ops of the LLVM dialect.
struct Llvm : triton::Builder {
  using Builder::Builder;

  Value apply(StringRef name, Value lhs, int64_t rhs) {
    return value(name, {lhs, llvmI32(rhs)}, getI32Type());
  }
  /// Whether `low <= number < low + count`.
  Value within(Value number, int64_t low, int64_t count) {
    constexpr int64_t kUnsignedLess = 6;
    return value(llvmir::kIcmp,
                 {apply(llvmir::kSub, number, low), llvmI32(count)},
                 getI1Type(),
                 getNamedAttr("predicate", getI64IntegerAttr(kUnsignedLess)));
  }
  Value lds(int64_t offset) {
    Value base = addressOf("global_smem", triton::kSharedAddressSpace);
    return value(llvmir::kGetelementptr, base, base.getType(),
                 {i32sAttr("rawConstantIndices", offset),
                  getNamedAttr("elem_type", TypeAttr::get(getI8Type()))});
  }
  void hardwareBarrier() {
    amd::fence(*this, /*releases=*/true);
    amd::intrinsic(*this, "s.barrier");
    amd::fence(*this, /*releases=*/false);
  }
  Block *newBlock() { return &getBlock()->getParent()->emplaceBlock(); }
  void jump(Block *target) {
    OperationState state(loc, llvmir::kBr);
    state.addSuccessors(target);
    create(state);
  }
  /// Goes to `taken` if `condition` holds, and continues in a new block.
  void branchIf(Value condition, Block *taken) {
    Block *rest = newBlock();
    OperationState state(loc, llvmir::kCondBr, condition, {},
                         i32sAttr("operandSegmentSizes", {1, 0, 0}));
    state.addSuccessors({taken, rest});
    create(state);
    setInsertionPointToEnd(rest);
  }
};

bool isLdsBase(Operation *op) {
  return is(op, llvmir::kAddressof) &&
         property(op, "global_name") ==
             FlatSymbolRefAttr::get(op->getContext(), "global_smem");
}

/// Where the allocation that `value`, a pointer or a memdesc, stands for
/// starts.
std::optional<int64_t> allocationAt(Value value) {
  Operation *op = value.getDefiningOp();
  if (isLdsBase(op))
    return 0;
  if (is(op, llvmir::kInsertvalue)) {
    std::optional<int64_t> field = allocationAt(op->getOperand(1));
    return field ? field : allocationAt(op->getOperand(0));
  }
  if (!is(op, llvmir::kGetelementptr) ||
      !isLdsBase(op->getOperand(0).getDefiningOp()) ||
      op->getNumOperands() != 1)
    return std::nullopt;
  auto element = cast<TypeAttr>(property(op, "elem_type")).getValue();
  if (!element.isInteger(8))
    return std::nullopt;
  return cast<DenseI32ArrayAttr>(property(op, "rawConstantIndices"))[0];
}

/// Whether any wave gets the same result from `op`, given the same operands.
bool isRecomputable(Operation *op) {
  StringRef name = op ? op->getName().getStringRef() : "";
  return name.starts_with(llvmir::kConstantPrefix) ||
         name.starts_with(rocdl::kWorkgroupIdPrefix) ||
         triton::isLlvmArithmetic(op);
}

class Dispatcher {
public:
  Dispatcher(ModuleOp module, Operation *kernel)
      : module(module), kernel(kernel), entry(&kernel->getRegion(0).front()),
        ldsBytes(integer(ttg::kShared)) {}
  LogicalResult run();

private:
  int64_t integer(StringRef name) {
    auto attr = module->getAttrOfType<IntegerAttr>(name);
    return attr ? attr.getInt() : 0;
  }
  int64_t reserve(int64_t bytes, int64_t alignment) {
    ldsBytes = llvm::alignTo(ldsBytes, alignment) + bytes;
    return ldsBytes - bytes;
  }
  LogicalResult findRegions();
  void separateScratch(TaskRegion &region);
  void adaptToTask(Operation *function, int64_t startWarp, int64_t numWarps);
  Value capture(Llvm &b, Value value, Operation *enter, IRMapping &copies);
  void dispatch(Llvm &b, TaskRegion &region, Value wave, Block *next);

  ModuleOp module;
  Operation *kernel;
  Block *entry;
  int64_t ldsBytes, warpSize = warpSizeAt(kernel);
  SmallVector<TaskRegion> regions;
  SmallVector<int64_t> counters;
};

LogicalResult Dispatcher::findRegions() {
  SmallVector<Worker> called;
  for (Operation *op : opsIn(kernel)) {
    if (triton::calleeOf(op).starts_with("tlx_worker_"))
      for (Operation &function : module)
        if (triton::symbolOf(&function) == triton::calleeOf(op))
          called.push_back({op, &function, 0, 0});
    auto warps = op->getAttrOfType<DenseI64ArrayAttr>(amd::kEnter);
    if (!warps)
      continue;
    if (warps.size() != int64_t(called.size()) * 2)
      return errorAt(op) << "this region must follow the calls of its workers";
    for (auto [index, worker] : llvm::enumerate(called))
      std::tie(worker.startWarp, worker.numWarps) =
          std::pair(warps[2 * index], warps[2 * index + 1]);
    regions.push_back({op, std::exchange(called, {})});
  }
  return success();
}

/// Triton let the tasks' scratch overlap, since it saw them run in turn. One
/// task keeps its place. A worker's scratch ends before the next storage, all
/// of which it is passed.
void Dispatcher::separateScratch(TaskRegion &region) {
  Type pointer =
      triton::llvmPointerType(module.getContext(), triton::kSharedAddressSpace);
  SmallVector<int64_t> ends{integer(ttg::kShared)};
  for (Worker &worker : region.workers)
    for (Value operand : worker.call->getOperands())
      if (std::optional<int64_t> start = allocationAt(operand);
          start && operand.getType() != pointer)
        ends.push_back(*start);
  bool taken = false;
  kernel->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (std::optional<int64_t> start = operand.getType() == pointer
                                             ? allocationAt(operand)
                                             : std::nullopt)
        taken |= !is(user, llvmir::kCall) &&
                 !llvm::is_contained(ends, *start) &&
                 !(is(user, llvmir::kGetelementptr) &&
                   allocationAt(user->getResult(0)));
  });
  llvm::sort(ends);
  for (Worker &worker : region.workers) {
    for (OpOperand &base : worker.call->getOpOperands()) {
      if (base.get().getType() != pointer ||
          worker.function->getRegion(0)
              .getArgument(base.getOperandNumber())
              .use_empty() ||
          !std::exchange(taken, true))
        continue;
      // Without a known start, all of LDS is the only safe bound.
      std::optional<int64_t> start = allocationAt(base.get());
      int64_t bytes = start && *start < ends.back()
                          ? *llvm::upper_bound(ends, *start) - *start
                          : ends.back();
      base.set(Llvm(worker.call).lds(reserve(bytes, kScratchAlignment)));
    }
  }
}

/// Makes the thread ids and barriers that Triton emitted those of one task.
void Dispatcher::adaptToTask(Operation *function, int64_t startWarp,
                             int64_t numWarps) {
  counters.push_back(reserve(4, 4));
  for (Operation *op : opsIn(function)) {
    Llvm b(op);
    if (is(op, rocdl::kBarrier, rocdl::kSBarrier)) {
      amd::syncWaves(
          b, b.value(llvmir::kPtrtoint, b.lds(counters.back()), b.getI32Type()),
          numWarps);
      op->erase();
    } else if (is(op, rocdl::kWorkitemIdX) && startWarp) {
      Value thread = amd::intrinsic(b, "workitem.id.x", {}, b.getI32Type());
      thread = b.apply(llvmir::kSub, thread, startWarp * warpSize);
      op->getResult(0).replaceAllUsesWith(
          b.apply(llvmir::kAnd, thread, numWarps * warpSize - 1));
      op->erase();
    } else if (is(op, rocdl::kWaveId) && startWarp) {
      Value wave = b.apply(llvmir::kSub, b.clone(*op)->getResult(0), startWarp);
      op->getResult(0).replaceAllUsesWith(
          b.apply(llvmir::kAnd, wave, numWarps - 1));
      op->erase();
    }
  }
}

/// `value`, which the kernel has at `enter`, for a worker's waves at `b`.
Value Dispatcher::capture(Llvm &b, Value value, Operation *enter,
                          IRMapping &copies) {
  Operation *op = value.getDefiningOp();
  if (copies.contains(value) || (!op && value.getParentBlock() == entry))
    return copies.lookupOrDefault(value);
  if (isRecomputable(op)) {
    for (Value operand : op->getOperands())
      capture(b, operand, enter, copies);
    return b.clone(*op, copies)->getResult(0);
  }
  constexpr int64_t kScalarBytes = 8;
  int64_t slot = reserve(kScalarBytes, kScalarBytes);
  Llvm sender(enter);
  sender.op(llvmir::kStore, {value, sender.lds(slot)});
  copies.map(value, b.value(llvmir::kLoad, b.lds(slot), value.getType()));
  return copies.lookup(value);
}

/// Calls the worker of each `wave`, leaves the region, and goes to `next`.
void Dispatcher::dispatch(Llvm &b, TaskRegion &region, Value wave,
                          Block *next) {
  Block *leave = b.newBlock();
  IRMapping copies;
  for (Worker &worker : region.workers)
    for (OpOperand &operand : worker.call->getOpOperands())
      operand.set(capture(b, operand.get(), region.enter, copies));
  for (Worker &worker : region.workers) {
    Block *body = b.newBlock();
    b.branchIf(b.within(wave, worker.startWarp, worker.numWarps), body);
    OpBuilder::InsertionGuard guard(b);
    worker.call->moveBefore(body, body->end());
    b.setInsertionPointToEnd(body);
    b.jump(leave);
    triton::setProperty(worker.function, "passthrough",
                        b.getStrArrayAttr({"alwaysinline", "convergent"}));
  }
  b.jump(leave);
  b.setInsertionPointToEnd(leave);
  b.hardwareBarrier();
  b.jump(next);
}

LogicalResult Dispatcher::run() {
  if (failed(findRegions()))
    return failure();
  if (regions.empty())
    return success();
  for (TaskRegion &region : regions)
    separateScratch(region);
  int64_t ownWarps = integer(ttg::kNumWarps);
  adaptToTask(kernel, 0, ownWarps);
  for (TaskRegion &region : regions)
    for (Worker &worker : region.workers)
      adaptToTask(worker.function, worker.startWarp, worker.numWarps);
  int64_t state = reserve(4, 4);
  auto release = [&](Operation *before, int64_t number) {
    Llvm b(before);
    b.op(llvmir::kStore, {b.llvmI32(number), b.lds(state)});
    b.hardwareBarrier();
  };
  SmallVector<Operation *> exits;
  kernel->walk([&](Operation *op) {
    if (is(op, llvmir::kReturn) || op->hasAttr(amd::kLeave))
      exits.push_back(op);
  });

  Llvm b(regions.front().enter);
  Block *own = entry->splitBlock(entry->begin());
  b.setInsertionPointToEnd(entry);
  for (int64_t counter : counters)
    b.op(llvmir::kStore, {b.llvmI32(0), b.lds(counter)});
  b.hardwareBarrier();
  Value thread = amd::intrinsic(b, "workitem.id.x", {}, b.getI32Type());
  Value wave = b.apply(
      llvmir::kUdiv, amd::intrinsic(b, "readfirstlane", thread, b.getI32Type()),
      warpSize);
  b.branchIf(b.within(wave, 0, ownWarps), own);
  Block *park = b.getBlock(), *done = b.newBlock();
  b.hardwareBarrier();
  Value wanted = b.value(llvmir::kLoad, b.lds(state), b.getI32Type());
  for (auto [number, region] : llvm::enumerate(regions)) {
    Block *start = b.newBlock();
    b.branchIf(b.within(wanted, number, 1), start);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(start);
    dispatch(b, region, wave,
             region.enter->hasAttr(amd::kLastRegion) ? done : park);
    release(region.enter, number);
    region.enter->erase();
  }
  b.jump(done);
  b.setInsertionPointToEnd(done);
  b.op(llvmir::kReturn);

  // The hardware barrier does not wait for waves that have ended.
  for (Operation *op : exits) {
    if (is(op, llvmir::kReturn)) {
      release(op, kNoRegion);
    } else {
      Llvm(op).hardwareBarrier();
      op->erase();
    }
  }
  module->setAttr(ttg::kShared, b.getI32IntegerAttr(ldsBytes));
  return success();
}

struct DispatchWorkers : impl::DispatchWorkersBase<DispatchWorkers> {
  void runOnOperation() override {
    amd::mergeLowerings(getOperation());
    for (Operation &function : getOperation())
      if (is(&function, llvmir::kFunc) && function.getNumRegions() &&
          !function.getRegion(0).empty() &&
          failed(Dispatcher(getOperation(), &function).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
