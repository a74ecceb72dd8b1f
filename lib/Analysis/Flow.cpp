//===- Flow.cpp - Which values control flow and views connect -------------===//

#include "tlx/Analysis/Flow.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx {

using triton::is;

void forEachValue(Operation *root, function_ref<void(Value)> visit) {
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    llvm::for_each(op->getResults(), visit);
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::for_each(block.getArguments(), visit);
  });
}

void ValueClasses::join(Value a, Value b) {
  a = leader(a);
  b = leader(b);
  if (a != b)
    parents[b] = a;
}

Value ValueClasses::leader(Value value) {
  Value root = value;
  while (Value parent = parents.lookup(root))
    root = parent;
  while (value != root)
    value = std::exchange(parents[value], root);
  return root;
}

static ValueRange argumentsOf(Operation *op, unsigned region) {
  if (region >= op->getNumRegions() || op->getRegion(region).empty())
    return {};
  return op->getRegion(region).getArguments();
}

static ValueRange after(size_t count, ValueRange values) {
  return values.drop_front(std::min(count, values.size()));
}

ValueClasses ValueClasses::byFlow(Operation *root) {
  ValueClasses classes;
  auto join = [&](ValueRange from, ValueRange to) {
    for (auto [a, b] : llvm::zip(from, to))
      classes.join(a, b);
  };
  root->walk([&](Operation *op) {
    ValueRange operands = op->getOperands();
    Operation *parent = op->getParentOp();
    if (is(op, "scf.for")) {
      join(after(3, operands), op->getResults());
      join(after(3, operands), after(1, argumentsOf(op, 0)));
    } else if (is(op, "scf.while")) {
      join(operands, argumentsOf(op, 0));
      join(op->getResults(), argumentsOf(op, 1));
    } else if (is(op, "scf.condition")) {
      join(after(1, operands), parent->getResults());
    } else if (is(op, "scf.yield")) {
      join(operands, is(parent, "scf.while") ? argumentsOf(parent, 0)
                                             : parent->getResults());
    } else if (is(op, "arith.select")) {
      join(after(1, operands), op->getResults());
      join(after(2, operands), op->getResults());
    } else if (is(op, "cf.br") || is(op, "cf.cond_br")) {
      operands = after(is(op, "cf.cond_br"), operands);
      for (Block *successor : op->getSuccessors()) {
        join(operands, successor->getArguments());
        operands = after(successor->getNumArguments(), operands);
      }
    }
  });
  return classes;
}

ValueClasses ValueClasses::byMemory(Operation *root) {
  ValueClasses classes = byFlow(root);
  root->walk([&](Operation *op) {
    if (isa<AllocOp, AllocBarriersOp, IndexOp, SliceOp, TransOp, ReshapeOp,
            ReinterpretOp, RemoteViewOp>(op) &&
        op->getNumOperands())
      classes.join(op->getOperand(0), op->getResult(0));
  });
  return classes;
}

} // namespace mlir::tlx
