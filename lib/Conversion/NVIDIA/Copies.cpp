//===- Copies.cpp - cp.async and bulk copies ------------------------------===//

#include "tlx/Conversion/NVIDIA.h"

namespace mlir::tlx {

std::string loadSpace(const Kernel &kernel, bool multicast) {
  return multicast || kernel.target->has("tma_multicast") ? ".shared::cluster"
                                                          : ".shared::cta";
}

/// The first of `pointers`, as the task's first thread sees it.
Value NvidiaLowering::firstAddress(Value pointers) {
  Value addresses = b.asInteger(pointers, 64);
  auto type = dyn_cast<RankedTensorType>(addresses.getType());
  return type ? elementsOf(addresses,
                           llvm::divideCeil(type.getNumElements(), threads()))
                    .front()
              : addresses;
}

void NvidiaLowering::lowerAsyncLoad(AsyncLoadOp op) {
  // Triton's lowering of this op reads neither attribute, and 3.9 drops them.
  SmallVector<NamedAttribute> attrs;
  int64_t evict = !op.getEviction()                   ? 1
                  : op.getEviction() == "evict_first" ? 2
                                                      : 3;
  if (kernel.tritonRelease < 9)
    attrs = {cacheAttr(op), b.i32Attr("evict", evict)};
  startAsyncLoad(op, /*other=*/{}, attrs);
  if (!op.getBarrier())
    return;
  // Without `.noinc`, each thread holds the phase open until its copies have
  // landed, and the barrier's count does not depend on the task's size.
  Ptx code(b);
  code << code.guard(unlessStopped({})) +
              "cp.async.mbarrier.arrive.shared::cta.b64 [" +
              code[addressOf(op.getBarrier())] + "]";
  code.emit();
}

bool NvidiaLowering::lowerCopy(Operation *op) {
  Ptx code(b);
  if (auto load = dyn_cast<AsyncLoadOp>(op)) {
    lowerAsyncLoad(load);
    return true;
  }
  if (auto transpose = dyn_cast<LocalTransposeOp>(op))
    return lowerTranspose(transpose);
  if (isa<AsyncCommitOp>(op)) {
    code << "cp.async.commit_group";
  } else if (auto wait = dyn_cast<AsyncWaitOp>(op)) {
    code << "cp.async.wait_group " + Twine(wait.getPendings());
  } else if (auto load = dyn_cast<BulkLoadOp>(op)) {
    auto [hint, policy] = code.cacheHint(load.getEviction());
    code << code.guard(unlessStopped(isFirstThread())) + "cp.async.bulk" +
                loadSpace(kernel, /*multicast=*/false) +
                ".global.mbarrier::complete_tx::bytes" + hint + " [" +
                code[addressOf(load.getBuffer())] + "], [" +
                code[firstAddress(load.getPointer())] + "], " +
                code[load.getBytes()] + ", [" +
                code[addressOf(load.getBarrier())] + "]" + policy;
  } else if (auto store = dyn_cast<BulkStoreOp>(op)) {
    code << code.guard(unlessStopped(isFirstThread())) +
                "cp.async.bulk.global.shared::cta.bulk_group [" +
                code[firstAddress(store.getPointer())] + "], [" +
                code[addressOf(store.getBuffer())] + "], " +
                code[store.getBytes()]
         << "cp.async.bulk.commit_group";
  } else if (auto copy = dyn_cast<RemoteCopyOp>(op)) {
    code << code.guard(unlessStopped(isFirstThread())) +
                "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_"
                "tx::bytes [" +
                code[inCta(addressOf(copy.getBuffer()), copy.getRank())] +
                "], [" + code[addressOf(copy.getSource())] + "], " +
                Twine(copy.getSource().getType().getBytes()) + ", [" +
                code[inCta(addressOf(copy.getBarrier()), copy.getRank())] + "]";
  } else {
    return false;
  }
  code.emit();
  return true;
}

} // namespace mlir::tlx
