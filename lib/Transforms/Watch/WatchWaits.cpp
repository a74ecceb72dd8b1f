//===- WatchWaits.cpp -----------------------------------------------------===//

#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_WATCHWAITS
#include "tlx/Passes.h.inc"

namespace {
struct WatchWaits : impl::WatchWaitsBase<WatchWaits> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (nanoseconds < 1) {
      errorAt(module) << "the watchdog's time is " << nanoseconds.getValue()
                      << " ns; it must be positive";
      return signalPassFailure();
    }
    int64_t sites = 0;
    module.walk([&](BarrierWaitOp wait) { wait.setSite(sites++); });
    module.walk([&](FlagWaitOp wait) { wait.setSite(sites++); });
    module.walk([&](PairRelayOp wait) { wait.setSite(sites++); });
    module.walk([&](FaultOp) { ++sites; });
    if (sites)
      module->setAttr("tlx.watchdog_ns",
                      Builder(module).getI64IntegerAttr(nanoseconds));
  }
};
} // namespace
} // namespace mlir::tlx
