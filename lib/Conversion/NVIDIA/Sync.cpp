//===- Sync.cpp - mbarriers, hardware barriers and fences -----------------===//

#include "tlx/Conversion/NVIDIA.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::tlx {

constexpr int64_t kWatchedPollNanoseconds = 2'000;

/// The operand that limits how long a thread sleeps in one try, or none.
static std::string suspendHint(ModuleOp module) {
  auto time = module->getAttrOfType<IntegerAttr>("tlx.suspend_ns");
  return time ? ", " + std::to_string(time.getInt()) : "";
}

void NvidiaLowering::lowerAllocBarriers(AllocBarriersOp op) {
  int64_t offset = op.getOffset().value_or(0);
  auto initialize = [&](Value thread, bool again) {
    Ptx code(b);
    code.onlyIf(b.equal(thread, 0));
    std::string base = code[b.add(storageAddress(op), offset)];
    for (int64_t slot = 0; slot < op.getType().getSize(); ++slot) {
      std::string barrier = ("[" + base + " + " + Twine(slot * 8) + "]").str();
      if (op.getSemaphores()) {
        // The fence at the kernel's entry publishes only mbarriers.
        code << "st.shared.u32 " + barrier + ", 0" << "fence.acq_rel.cluster";
        continue;
      }
      if (again)
        code << "mbarrier.inval.shared::cta.b64 " + barrier;
      code << "mbarrier.init.shared::cta.b64 " + barrier + ", " +
                  Twine(op.getCount());
    }
    code.emit();
  };
  yield(b.constant(offset));
  // A barrier must be invalidated before it is initialized again, and valid
  // before that, so one in a loop is also initialized with its storage.
  auto storage = op.getBacking() ? op.getBacking().getDefiningOp() : nullptr;
  bool again = storage && triton::loopAround(op);
  initialize(threadInTask(), again);
  if (again) {
    b.setInsertionPointAfter(storage);
    initialize(specialRegister("tid.x"), /*again=*/false);
  }
}

/// A warp sleeps at one in 8 of these, for up to 4 microseconds. The clock
/// makes the choice differ from trip to trip.
void NvidiaLowering::lowerJitter(JitterOp op) {
  Ptx code(b);
  Value warp = b.udiv(specialRegister("tid.x"), warpSize);
  code << ".reg .b32 draw, time" << ".reg .pred sleeps"
       << "mov.u32 draw, %clock"
       << "mad.lo.u32 draw, " + code[warp] + ", 0x85ebca6b, draw"
       << "xor.b32 draw, draw, " + Twine(op.getSalt())
       << "mul.lo.u32 draw, draw, 0x9e3779b1"
       << "setp.lt.u32 sleeps, draw, 0x20000000" << "bfe.u32 time, draw, 17, 12"
       << "@sleeps nanosleep.u32 time";
  code.emit();
}

void NvidiaLowering::lowerWait(BarrierWaitOp op) {
  Ptx code(b);
  std::string skip = code.guard(op.getPred());
  code << ".reg .pred done";
  if (!skip.empty())
    code << "@!" + code[op.getPred()] + " bra over";
  std::string address = code[addressOf(op.getBarrier())];
  Value parity = b.bitAnd(op.getParity(), 1);
  std::string tryWait = std::string("mbarrier.try_wait.parity") +
                        (clusterScope ? ".acquire.cluster" : "") +
                        ".shared::cta.b64 done, [" + address + "], " +
                        code[parity];
  if (kernel.watchdogNanoseconds && op.getSite())
    addWatchedPoll(code, tryWait + ", " + Twine(kWatchedPollNanoseconds),
                   *op.getSite(), {code[op.getBarrier()], code[parity]});
  else
    code << "again:" << tryWait + suspendHint(module) << "@!done bra.uni again";
  if (!skip.empty())
    code << "over:";
  code.emit();
}

void NvidiaLowering::addPollByOneThread(Ptx &code, const Twine &poll,
                                        std::optional<int64_t> site,
                                        std::array<std::string, 2> state) {
  if (kernel.watchdogNanoseconds && site)
    addWatchedPoll(code, poll, *site, std::move(state));
  else
    code << "again:" << poll << "@!done bra again" << "leave:"
         << "bar.warp.sync -1";
}

/// One thread polls, since another could miss the flag once it is cleared.
void NvidiaLowering::lowerFlagWait(FlagWaitOp op) {
  Ptx code(b);
  std::string flag = "[" + code[b.asInteger(op.getFlag(), 64)] + "]",
              count = code[op.getCount()];
  std::string poll = "ld.acquire.gpu.global.s32 seen, " + flag +
                     "; setp.ge.s32 done, seen, " + count;
  code << ".reg .pred done" << ".reg .b32 seen" << "mov.pred done, 0"
       << "@!" + code[b.both(op.getPred(), isFirstThread())] + " bra leave";
  addPollByOneThread(code, poll, op.getSite(), {"seen", count});
  // An increment gives 0 where the old value has reached its operand.
  Value last = b.sub(b.add(op.getCount(), op.getWaiters()), 1);
  code << "and.pred done, done, " + code[clearsFlag(op)]
       << "@done red.relaxed.gpu.global.inc.u32 " + flag + ", " + code[last];
  code.emit();
}

void NvidiaLowering::lowerPairRelay(PairRelayOp op) {
  Value rank = specialRegister("cluster.ctarank"), side = b.bitAnd(rank, 1),
        acts = b.both(op.getPred(), isFirstThread()),
        address = addressOf(op.getSemaphore());
  Ptx give(b);
  give << give.guard(unlessStopped(b.both(acts, b.equal(side, 0)))) +
              "red.release.cluster.shared::cluster.add.s32 [" +
              give[inCta(address, b.bitOr(rank, 1))] + "], 1";
  give.emit();

  Ptx take(b);
  std::string count = "[" + take[address] + "]",
              poll = "ld.acquire.cluster.shared::cta.s32 seen, " + count +
                     "; setp.gt.s32 done, seen, 0";
  take << ".reg .pred done" << ".reg .b32 seen" << "mov.pred done, 0"
       << "@!" + take[b.both(acts, b.equal(side, 1))] + " bra leave";
  addPollByOneThread(take, poll, op.getSite(), {take[op.getSemaphore()], "0"});
  take << "@done red.relaxed.cluster.shared::cta.add.s32 " + count + ", -1";
  take.emit();
}

void NvidiaLowering::lowerArrive(BarrierArriveOp op) {
  Value address = addressOf(op.getBarrier()), pred = op.getPred();
  if (op.getRank())
    address = inCta(address, op.getRank());
  Ptx code(b);
  if (op.getPerWarp()) {
    code << "bar.warp.sync -1";
    pred = b.both(pred, b.equal(b.urem(specialRegister("tid.x"), warpSize), 0));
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
    lowerAllocBarriers(alloc);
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
  } else if (auto relay = dyn_cast<PairRelayOp>(op)) {
    lowerPairRelay(relay);
  } else if (isa<NamedBarrierWaitOp, NamedBarrierArriveOp>(op)) {
    code << (isa<NamedBarrierWaitOp>(op) ? "bar.sync " : "bar.arrive ") +
                code[op->getOperand(0)] + ", " + code[op->getOperand(1)];
    code.emit();
  } else if (auto any = dyn_cast<BarrierAnyOp>(op)) {
    Ptx vote(b, b.getI1Type());
    vote << "barrier.red.or.pred $0, " + Twine(any.getId()) + ", " +
                Twine(any.getThreads()) + ", " + vote[any.getFlag()];
    yield(vote.emit());
  } else if (auto barrier = dyn_cast<ClusterBarrierOp>(op)) {
    code << Twine("barrier.cluster.arrive") +
                (barrier.getRelaxed() ? ".relaxed" : "") + ".aligned"
         << "barrier.cluster.wait.aligned";
    code.emit();
  } else if (isa<GdcWaitOp>(op)) {
    ptx("griddepcontrol.wait");
  } else if (isa<GdcLaunchDependentsOp>(op)) {
    ptx("griddepcontrol.launch_dependents");
  } else if (auto jitter = dyn_cast<JitterOp>(op)) {
    lowerJitter(jitter);
  } else if (auto fence = dyn_cast<FenceOp>(op)) {
    ptx(llvm::StringSwitch<std::string>(fence.getScope())
            .Case("async_shared", "fence.proxy.async.shared::cta")
            .Case("async_global", "fence.proxy.async.global")
            .Case("mbarrier_init", "fence.mbarrier_init.release.cluster")
            .Default(("fence.acq_rel." + fence.getScope()).str()));
  } else {
    return false;
  }
  return true;
}

} // namespace mlir::tlx
