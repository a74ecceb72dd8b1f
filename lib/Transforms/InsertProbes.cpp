//===- InsertProbes.cpp ---------------------------------------------------===//
//
// Fast kernels leave no shared memory free, and global memory takes too long.
// So each task keeps its tally in registers, which this pass carries through
// its loops and branches.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Sites.h"
#include "tlx/Passes.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_INSERTPROBES
#include "tlx/Passes.h.inc"

using triton::is;

constexpr int64_t kSharedRows = 128;    // About one for each multiprocessor.
constexpr int64_t kMaxEvents = 1 << 26; // Keeps a place within 32 bits.

static bool isLoop(Operation *op) {
  return is(op, "scf.for") || is(op, "scf.while");
}

static bool isControlFlow(Operation *op) {
  return isLoop(op) || is(op, "scf.if") || is(op, "scf.execute_region");
}

static void append(Operation *op, Value operand) {
  op->insertOperands(op->getNumOperands(), operand);
}

/// Replaces `op` by one with another result, of `type`, and gives that.
static Value addResult(Operation *op, Type type) {
  SmallVector<Type> types(op->getResultTypes());
  types.push_back(type);
  Operation *wider =
      triton::Builder(op).op(op->getName().getStringRef(), op->getOperands(),
                             types, op->getAttrs(), op->getNumRegions());
  if (Attribute properties = op->getPropertiesAsAttribute())
    (void)wider->setPropertiesFromAttribute(properties, nullptr);
  for (auto [to, from] : llvm::zip(wider->getRegions(), op->getRegions()))
    to.takeBody(from);
  op->replaceAllUsesWith(wider->getResults().drop_back());
  op->erase();
  return wider->getResults().back();
}

/// Makes a `cf.cond_br` pass `value` last to both of its successors.
static void passToBoth(Operation *branch, Value value) {
  int64_t first = branch->getSuccessor(0)->getNumArguments();
  int64_t second = branch->getSuccessor(1)->getNumArguments();
  branch->insertOperands(first, value);
  append(branch, value);
  triton::setProperty(
      branch, "operandSegmentSizes",
      triton::Builder(branch).i32sAttr("sizes", {1, first, second}).getValue());
}

namespace {
/// Adds the probes of one task.
class Prober {
public:
  Prober(const TimedTask &task, int64_t number) : task(task), number(number) {}
  void run();

private:
  // Each takes the tally at its start, and gives that at its end.
  Value probe(Block &block, Value tally);
  void probe(Region &region, Value tally);
  Value probeInside(Operation *op, Value tally);

  void close(triton::Builder &b, Value tally) {
    ProfileCloseOp::create(b, b.loc, task.sites ? tally : Value(), number);
  }

  const TimedTask &task;
  int64_t number;
  DenseSet<Operation *> holders; // The ops in the task that have events inside.
};
} // namespace

void Prober::run() {
  for (Operation *op : llvm::make_first_range(task.events))
    while ((op = op->getParentOp()) != task.root)
      holders.insert(op);
  bool resumes = false;
  for (Operation *op = task.root; op; op = op->getParentOp())
    resumes |= isLoop(op);

  Region &body = task.root->getRegion(0);
  triton::Builder b(task.root);
  b.setInsertionPointToStart(&body.front());
  auto type = VectorType::get(tallySize(task.sites), b.getI32Type());
  Value tally = ProfileOpenOp::create(b, b.loc, type, number, resumes);
  if (!isa<TaskOp>(task.root))
    return probe(body, tally);
  tally = probe(body.front(), tally);
  b.setInsertionPointToEnd(&body.front());
  close(b, tally);
}

Value Prober::probe(Block &block, Value tally) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (holders.erase(&op)) {
      tally = probeInside(&op, tally);
      continue;
    }
    auto own = task.events.find(&op);
    if (own == task.events.end())
      continue;
    triton::Builder b(&op);
    auto now = [&]() -> Value {
      return TimestampOp::create(b, b.loc, b.getI32Type());
    };
    Value start = isa<ScopeEndOp>(op) ? op.getOperand(0) : now();
    b.setInsertionPointAfter(&op);
    for (const Event &event : own->second)
      tally = ProbeOp::create(b, b.loc, tally.getType(), tally,
                              start ? std::exchange(start, {}) : now(),
                              event.barrier, event.pred, event.site);
  }
  return tally;
}

void Prober::probe(Region &region, Value tally) {
  for (Block &block : llvm::drop_begin(region))
    block.addArgument(tally.getType(), tally.getLoc());
  for (Block &block : region) {
    Value last = probe(
        block, block.isEntryBlock() ? tally : block.getArguments().back());
    if (block.empty())
      continue;
    Operation *end = &block.back();
    if (triton::Builder b(end); is(end, "tt.return"))
      close(b, last);
    else if (is(end, "cf.cond_br") && end->getNumSuccessors() == 2)
      passToBoth(end, last);
    else
      append(end, last);
  }
}

Value Prober::probeInside(Operation *op, Value tally) {
  if (!isControlFlow(op)) {
    warningAt(op) << "tlx profile cannot time a scope in the function that "
                     "this applies to each element; put it around the call";
    return tally;
  }
  if (isLoop(op))
    append(op, tally);
  for (Region &region : op->getRegions()) {
    if (region.empty()) { // An `if` without `else`.
      triton::Builder b(op);
      b.createBlock(&region);
      b.op("scf.yield");
    }
    probe(region, isLoop(op)
                      ? region.addArgument(tally.getType(), tally.getLoc())
                      : tally);
  }
  return addResult(op, tally.getType());
}

namespace {
struct InsertProbes : impl::InsertProbesBase<InsertProbes> {
  using Base::Base;

  LogicalResult insert(ModuleOp module) {
    SmallVector<Operation *> functions = triton::functionsIn(module);
    if (functions.size() != 1)
      return errorAt(module) << "probes go into one kernel, but there are "
                             << functions.size() << " functions";
    Sites all(functions.front());
    int64_t tasks = all.tasks.size();
    if (ctas < 1 || events < 1 || ctas > kMaxEvents / events / tasks)
      return errorAt(functions.front())
             << "cannot keep " << events.getValue() << " events of " << tasks
             << " tasks in " << ctas.getValue()
             << " CTAs; their product must be from 1 to " << kMaxEvents;
    SmallVector<int64_t> sites;
    for (auto [number, task] : llvm::enumerate(all.tasks)) {
      Prober(task, number).run();
      sites.push_back(task.sites);
    }
    module.walk([](ScopeEndOp end) { end.erase(); });
    auto b = OpBuilder::atBlockBegin(module.getBody());
    ProfileLogOp::create(b, functions.front()->getLoc(), ctas, events,
                         kSharedRows, sites);
    all.facts["ctas"] = ctas.getValue();
    all.facts["events"] = events.getValue();
    all.facts["shared_rows"] = kSharedRows;
    return writeFacts(module, file, std::move(all.facts));
  }

  void runOnOperation() override {
    if (failed(insert(getOperation())))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::tlx
