//===- Relayout.cpp - Changing the layouts of tensors ---------------------===//

#include "tlx/Triton/Relayout.h"
#include "tlx/Analysis/Flow.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx::triton {

void relayout(Operation *root, const DenseMap<Value, Attribute> &layouts,
              function_ref<Attribute(OpOperand &)> wanted) {
  SmallVector<std::pair<OpOperand *, Attribute>> uses;
  root->walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (Attribute old = encodingOf(use.get()))
        uses.push_back({&use, old});
  });
  for (auto [key, encoding] : layouts) {
    Value value = key;
    value.setType(
        cast<RankedTensorType>(value.getType()).cloneWithEncoding(encoding));
  }
  for (auto [use, old] : uses) {
    SmallVector<Value, 2> targets = flowTargets(*use);
    Attribute needed =
        targets.empty() ? wanted(*use) : encodingOf(targets.front());
    use->set(Builder(use->getOwner())
                 .convertLayout(use->get(), needed ? needed : old));
  }
}

} // namespace mlir::tlx::triton
