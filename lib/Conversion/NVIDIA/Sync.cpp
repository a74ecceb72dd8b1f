//===- Sync.cpp - mbarriers, hardware barriers and fences -----------------===//

#include "tlx/Conversion/NVIDIA.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::tlx {

/// The operand that limits how long a thread sleeps in one try, or none.
static std::string suspendHint(ModuleOp module) {
  auto time = module->getAttrOfType<IntegerAttr>("tlx.suspend_ns");
  return time ? ", " + std::to_string(time.getInt()) : "";
}

void NvidiaLowering::lowerWait(BarrierWaitOp op) {
  Ptx code(b);
  std::string skip = code.guard(op.getPred());
  code << ".reg .pred done";
  if (!skip.empty())
    code << "@!" + code[op.getPred()] + " bra over";
  std::string address = code[addressOf(op.getBarrier())];
  Value parity = b.arith("andi", op.getParity(), 1);
  std::string tryWait = std::string("mbarrier.try_wait.parity") +
                        (clusterScope ? ".acquire.cluster" : "") +
                        ".shared::cta.b64 done, [" + address + "], " +
                        code[parity];
  if (kernel.watchdogNanoseconds && op.getSite())
    addWatchedPoll(code, tryWait, op, parity);
  else
    code << "again:" << tryWait + suspendHint(module) << "@!done bra.uni again";
  if (!skip.empty())
    code << "over:";
  code.emit();
}

void NvidiaLowering::lowerArrive(BarrierArriveOp op) {
  Value address = addressOf(op.getBarrier()), pred = op.getPred();
  if (op.getRank())
    address = inCta(address, op.getRank());
  Ptx code(b);
  if (op.getPerWarp()) {
    code << "bar.warp.sync -1";
    pred = b.both(pred, b.equal(b.arith("remui", specialRegister("tid.x"),
                                        kernel.target->warpSize),
                                0));
  } else if (!op.getPerThread()) {
    pred = b.both(pred, isFirstThread());
  }
  code << code.guard(unlessStopped(pred)) + "mbarrier.arrive" +
              (op.getRank() && clusterScope ? ".release.cluster" : "") +
              (op.getRank() ? ".shared::cluster" : ".shared::cta") +
              ".b64 _, [" + code[address] + "]" +
              (op.getCount() == 1 ? "" : ", " + std::to_string(op.getCount()));
  code.emit();
}

bool NvidiaLowering::lowerSync(Operation *op) {
  Ptx code(b);
  if (auto alloc = dyn_cast<AllocBarriersOp>(op)) {
    yield(b.constant(alloc.getOffset().value_or(0)));
    std::string first = code.guard(isFirstThread()),
                base = code[addressOf(alloc)];
    for (int64_t slot = 0; slot < alloc.getType().getSize(); ++slot)
      code << first + "mbarrier.init.shared::cta.b64 [" + base + " + " +
                  Twine(slot * 8) + "], " + Twine(alloc.getCount());
    code.emit();
  } else if (auto expect = dyn_cast<BarrierExpectOp>(op)) {
    code << code.guard(
                unlessStopped(b.both(expect.getPred(), isFirstThread()))) +
                "mbarrier.arrive.expect_tx.shared::cta.b64 _, [" +
                code[addressOf(expect.getBarrier())] + "], " +
                Twine(expect.getBytes());
    code.emit();
  } else if (auto wait = dyn_cast<BarrierWaitOp>(op)) {
    lowerWait(wait);
  } else if (auto arrive = dyn_cast<BarrierArriveOp>(op)) {
    lowerArrive(arrive);
  } else if (isa<NamedBarrierWaitOp, NamedBarrierArriveOp>(op)) {
    code << (isa<NamedBarrierWaitOp>(op) ? "bar.sync " : "bar.arrive ") +
                code[op->getOperand(0)] + ", " + code[op->getOperand(1)];
    code.emit();
  } else if (auto rally = dyn_cast<RallyOp>(op)) {
    Ptx vote(b, b.getI1Type());
    vote << "barrier.red.or.pred $0, " + Twine(rally.getId()) + ", " +
                Twine(rally.getThreads()) + ", " + vote[rally.getFlag()];
    yield(vote.emit());
  } else if (auto barrier = dyn_cast<ClusterBarrierOp>(op)) {
    code << Twine("barrier.cluster.arrive") +
                (barrier.getRelaxed() ? ".relaxed" : "") + ".aligned"
         << "barrier.cluster.wait.aligned";
    code.emit();
  } else if (auto fence = dyn_cast<FenceOp>(op)) {
    ptx(llvm::StringSwitch<std::string>(fence.getScope())
            .Case("async_shared", "fence.proxy.async.shared::cta")
            .Case("mbarrier_init", "fence.mbarrier_init.release.cluster")
            .Default(("fence.acq_rel." + fence.getScope()).str()));
  } else {
    return false;
  }
  return true;
}

} // namespace mlir::tlx
