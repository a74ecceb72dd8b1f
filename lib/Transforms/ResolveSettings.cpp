//===- ResolveSettings.cpp ------------------------------------------------===//
//
// Some of what single calls ask for holds for a whole Blackwell kernel. Above
// all, every tensor-core instruction must name the same CTA group, so one
// paired product pairs the allocation, the copies and the commits too.
//
//===----------------------------------------------------------------------===//

#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_RESOLVESETTINGS
#include "tlx/Passes.h.inc"

static LogicalResult resolvePairing(ModuleOp module) {
  Operation *paired = nullptr, *single = nullptr;
  module.walk([&](MmaOp mma) { (mma.getTwoCtas() ? paired : single) = mma; });
  module.walk([&](MmaCommitOp commit) {
    if (commit.getTwoCtas() && !paired)
      paired = commit;
  });
  if (paired && single)
    return errorAt(single,
                   "this dot lacks two_ctas=True; a kernel runs its tensor "
                   "cores in pairs throughout or not at all",
                   paired->getLoc(), "this call has two_ctas=True");
  if (paired)
    module->setAttr("tlx.paired", UnitAttr::get(module.getContext()));
  return success();
}

static void applySettings(ModuleOp module) {
  Builder b(module);
  std::optional<int64_t> suspend;
  module.walk([&](SettingsOp settings) {
    if (settings.getNoExitSync())
      module->setAttr("tlx.no_exit_sync", b.getUnitAttr());
    if (std::optional<int64_t> own = settings.getSuspendNs())
      suspend = std::min(*own, suspend.value_or(*own));
    settings.erase();
  });
  if (suspend.value_or(0))
    module->setAttr("tlx.suspend_ns", b.getI64IntegerAttr(*suspend));
}

static void hoistPrivateBarriers(Operation *function) {
  function->walk([&](PrivateBarriersOp op) {
    auto b = OpBuilder::atBlockBegin(&function->getRegion(0).front());
    op.replaceAllUsesWith(AllocBarriersOp::create(b, op.getLoc(), op.getType(),
                                                  Value(), IntegerAttr(),
                                                  b.getI64IntegerAttr(1),
                                                  op.getSemaphoresAttr())
                              .getResult());
    op.erase();
  });
}

namespace {
struct ResolveSettings : impl::ResolveSettingsBase<ResolveSettings> {
  void runOnOperation() override {
    if (failed(resolvePairing(getOperation())))
      return signalPassFailure();
    applySettings(getOperation());
    llvm::for_each(triton::functionsIn(getOperation()), hoistPrivateBarriers);
  }
};
} // namespace
} // namespace mlir::tlx
