//===- LowerToAMD.cpp - The lowering for AMD's GPUs -----------------------===//

#include "tlx/Conversion/AMD.h"
#include "tlx/Conversion/Lowering.h"
#include "tlx/Dialect/Swizzle.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_LOWERTOAMD
#include "tlx/Passes.h.inc"

using amd::hint;
using amd::intrinsic;

constexpr int64_t kMaxArrivalsPerWave = 1024; // Each 64 take an instruction.
// What a lane's direct copy moves. A wave's lanes write end to end.
constexpr int64_t kNarrowCopyBytes = 4, kWideCopyBytes = 16;

namespace {

class AmdLowering : public Lowering {
public:
  using Lowering::Lowering;

private:
  LogicalResult lower(Operation *op) override;
  // Each returns false for an op that is not its concern.
  bool lowerMemory(Operation *op);
  bool lowerSync(Operation *op);
  bool lowerRegisters(Operation *op);
  bool lowerTileCopy(Operation *op);

  bool overrunsPadding(Operation *op, int64_t laneBytes);
  Value narrowingZero(AsyncLoadOp op);
  void lowerAsyncLoad(AsyncLoadOp op);
  void lowerAsyncWait(AsyncWaitOp op);
  void annotate(Operation *memDesc) override;
  void lowerBufferPointers(BufferPointersOp op);
  void lowerArrive(BarrierArriveOp op);
  void lowerUniform(UniformOp op);
  void lowerRegisterClass(RegisterClassOp op);

  template <typename Access> Value pickedAddresses(Access op) {
    auto plain = plainType(shapeOf(op.getIndices()), b.getI32Type());
    Value indices = b.convertLayout(op.getIndices(), plain.getEncoding());
    return indexedAddresses(op.getBuffer(), indices, op.getAxis());
  }
  Value threadId(int64_t axis = 0) {
    return intrinsic(
        b, std::string("workitem.id.") + "xyz" [axis], {}, b.getI32Type());
  }
  void hintZero(Value scalar) { hint(scalar, tt::kDivisibility, 1 << 30); }
};

/// Whether `op` is a direct copy that, at this width, would write a wave's
/// bytes across padding. Triton 3.6 does not check that, and later releases
/// refuse it rather than narrow it. A chip with TDM has an address a lane.
bool AmdLowering::overrunsPadding(Operation *op, int64_t laneBytes) {
  auto copy = dyn_cast<AsyncLoadOp>(op);
  if (!copy || kernel.target->has("tdm"))
    return false;
  BufferType type = copy.getBuffer().getType();
  Shape padding = Layout::of(type).padding;
  for (size_t i = 0; i < padding.size(); i += 2)
    if (padding[i] * type.getElementBytes() < laneBytes * warpSize)
      return true;
  return false;
}

/// An offset that keeps Triton from proving `op` aligned for wide copies.
Value AmdLowering::narrowingZero(AsyncLoadOp op) {
  Value zero =
      b.value(llvmir::kSub, {b.constant(0), b.constant(0)}, b.getI32Type());
  hint(zero, tt::kDivisibility,
       llvm::divideCeil(kNarrowCopyBytes,
                        op.getBuffer().getType().getElementBytes()));
  return zero;
}

void AmdLowering::lowerAsyncLoad(AsyncLoadOp op) {
  if (Value pointers = op.getPointers();
      overrunsPadding(op, kWideCopyBytes) &&
      !pointers.getDefiningOp<BufferPointersOp>())
    op.getPointersMutable().set(b.value(
        tt::kAddptr, {pointers, b.splatLike(narrowingZero(op), pointers)},
        pointers.getType()));
  Value mask = op.getMask(), other = op.getOther();
  // A buffer instruction writes zeros for the lanes that are out of range.
  if (mask && !other && !op.getPointers().getDefiningOp<BufferPointersOp>()) {
    BufferType type = op.getBuffer().getType();
    other =
        b.bitcast(b.splatLike(b.constant(0, type.getElementBytes() * 8), mask),
                  type.getElementType());
  }
  SmallVector<NamedAttribute> attrs;
  if (op.getCache() && kernel.tritonRelease >= 9)
    attrs.push_back(b.getNamedAttr(
        "cachePolicy", triton::cachePolicy(b.getContext(), *op.getCache())));
  else if (op.getCache())
    attrs.push_back(cacheAttr(op));
  startAsyncLoad(op, other, attrs);
}

/// From Triton 3.8 LLVM counts the instructions, back to a mark for each group.
/// In 3.8 it looks at that one group, and waits for nothing if that is empty.
/// So the older groups are named too; LLVM joins the waits into one.
void AmdLowering::lowerAsyncWait(AsyncWaitOp op) {
  constexpr int64_t kMarks = 16; // That LLVM remembers.
  if (kernel.tritonRelease == 8)
    for (int64_t older = kMarks - 1; older > op.getPendings(); --older)
      intrinsic(b, "wait.asyncmark", b.constant(older, 16));
  b.op(ttg::kAsyncWait, {}, triton::asyncTokenType(b.getContext()),
       b.i32Attr("num", op.getPendings()));
}

void AmdLowering::annotate(Operation *memDesc) {
  if (auto store = dyn_cast<LocalStoreOp>(current)) {
    int64_t axis = innermostAxis(Layout::of(store.getBuffer().getType()));
    return memDesc->setAttr(amd::kInnermost, b.getI32IntegerAttr(axis));
  }
  auto load = cast<LocalLoadOp>(current);
  if (load.getThreadBases())
    return;
  if (load.getRelaxed())
    memDesc->setAttr(amd::kRelaxed, b.getUnitAttr());
  int64_t group = load.getAddressGroup().value_or(amd::kNoGroup);
  if (load.getRecompute() || load.getAddressGroup())
    memDesc->setAttr(amd::kRecompute, b.getI64IntegerAttr(group));
}

void AmdLowering::lowerBufferPointers(BufferPointersOp op) {
  Value offsets = op.getOffsets();
  if (op.getContiguity() > 1) {
    offsets =
        b.elementwiseAsm("", "=v,0", offsets, offsets.getType(), /*pure=*/true);
    Shape runs(shapeOf(offsets).size(), 1);
    runs.back() = op.getContiguity();
    hint(offsets, tt::kContiguity, runs);
    hint(offsets, tt::kDivisibility, runs);
  }
  for (Operation *user : op->getUsers())
    if (overrunsPadding(user, kWideCopyBytes))
      offsets = b.add(offsets, narrowingZero(cast<AsyncLoadOp>(user)));
  yield(b.value(tt::kAddptr, {b.splatLike(op.getBase(), offsets), offsets},
                op.getType(), b.unitAttr(amd::kBufferPointers)));
}

bool AmdLowering::lowerMemory(Operation *op) {
  if (auto copy = dyn_cast<AsyncLoadOp>(op); copy && !copy.getBarrier())
    lowerAsyncLoad(copy);
  else if (isa<AsyncCommitOp>(op))
    b.op(ttg::kAsyncCommitGroup, {}, triton::asyncTokenType(b.getContext()));
  else if (auto wait = dyn_cast<AsyncWaitOp>(op))
    lowerAsyncWait(wait);
  else if (auto pointers = dyn_cast<BufferPointersOp>(op))
    lowerBufferPointers(pointers);
  else if (auto gather = dyn_cast<GatherOp>(op))
    yield(loadEach(pickedAddresses(gather), gather.getType()));
  else if (auto scatter = dyn_cast<ScatterOp>(op))
    storeEach(pickedAddresses(scatter), scatter.getValue());
  else
    return false;
  return true;
}

bool AmdLowering::lowerTileCopy(Operation *op) {
  if (auto update = dyn_cast<TdmUpdateOp>(op))
    return yield(amd::updateDescriptor(b, update)), true;
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : operands)
    if (bufferTypeOf(operand) && isa<TdmLoadOp, TdmStoreOp>(op))
      operand = withMemDesc(operand, {}, [](Value memDesc) {
                  return SmallVector<Value>{memDesc};
                }).front();
  return amd::lowerTdm(b, op, operands);
}

void AmdLowering::lowerArrive(BarrierArriveOp op) {
  Value pred = op.getPred(), thread = threadId();
  if (op.isForTask()) {
    auto task = op->getParentOfType<TaskOp>();
    pred = b.both(pred, b.equal(b.udiv(thread, warpSize),
                                task ? task.getStartWarp() : 0));
  }
  Value lane = b.urem(thread, warpSize), address = addressOf(op.getBarrier());
  for (int64_t left = op.getCount() * (op.getPerThread() ? warpSize : 1);
       left > 0; left -= warpSize)
    amd::arrive(b, address, b.both(pred, b.unsignedLess(lane, left)));
}

bool AmdLowering::lowerSync(Operation *op) {
  if (isa<TaskSyncOp>(op)) {
    // On CDNA a wait for LDS orders global memory too, and other fences would
    // wait for direct copies.
    triton::createBarrier(b, kernel.tritonRelease,
                          /*onlyShared=*/kernel.target->has("mfma"));
  } else if (auto alloc = dyn_cast<AllocBarriersOp>(op)) {
    yield(b.constant(alloc.getOffset().value_or(0)));
    for (int64_t slot = 0; slot < alloc.getType().getSize(); ++slot)
      amd::initBarrier(b, b.add(addressOf(alloc), slot * kBarrierBytes),
                       alloc.getCount());
  } else if (auto arrive = dyn_cast<BarrierArriveOp>(op);
             arrive && !arrive.getRank()) {
    lowerArrive(arrive);
  } else if (auto wait = dyn_cast<BarrierWaitOp>(op)) {
    auto nothing = [] { return SmallVector<Value>(); };
    auto poll = [&] {
      amd::awaitPhase(b, addressOf(wait.getBarrier()),
                      b.bitAnd(wait.getParity(), 1));
      return nothing();
    };
    if (triton::constantOf(wait.getPred()) == 1)
      poll();
    else
      b.ifElse(wait.getPred(), {}, poll, nothing);
  } else if (auto stagger = dyn_cast<StaggerOp>(op)) {
    Value leads = b.unsignedLess(
        intrinsic(b, "readfirstlane", threadId(), b.getI32Type()),
        amd::kLeadingWaves * warpSize);
    b.op(amdg::kCondBarrier,
         stagger.getRejoin() ? leads : b.bitXor(leads, b.constant(1, 1)), {},
         b.getNamedAttr(amd::kRejoin, b.getBoolAttr(stagger.getRejoin())));
  } else if (auto priority = dyn_cast<PriorityOp>(op)) {
    intrinsic(b, "s.setprio", b.constant(priority.getLevel(), 16));
  } else if (auto barrier = dyn_cast<SchedBarrierOp>(op)) {
    intrinsic(b, "sched.barrier", b.constant(barrier.getMask()));
  } else {
    return false;
  }
  return true;
}

/// Triton would know nothing of the first lane's copy. So it sees the value
/// plus a difference that is zero, and LLVM folds that sum.
void AmdLowering::lowerUniform(UniformOp op) {
  Value value = op.getValue();
  bool isPointer = triton::holdsPointers(value.getType());
  if (isPointer)
    value = b.asInteger(value, 64);
  Value first = intrinsic(b, "readfirstlane", value, value.getType());
  if (value.getType().isInteger()) {
    Value difference = b.value(llvmir::kSub, {first, value}, value.getType());
    hintZero(difference);
    first = b.add(value, difference);
  }
  yield(isPointer ? b.value(tt::kIntToPtr, first, op.getType()) : first);
}

void AmdLowering::lowerRegisterClass(RegisterClassOp op) {
  SmallVector<std::string> constraints(op.getGroup(),
                                       op.getFile() == "agpr" ? "=a" : "=v");
  for (int64_t output = 0; output < op.getGroup(); ++output)
    constraints.push_back(std::to_string(output));
  int64_t perRegister = 32 / op.getType().getElementTypeBitWidth();
  yield(b.elementwiseAsm(op.getGroup() > 1 ? amd::kRegisterGroup : "",
                         llvm::join(constraints, ","), op.getValue(),
                         op.getType(), /*pure=*/false,
                         op.getGroup() * perRegister));
}

bool AmdLowering::lowerRegisters(Operation *op) {
  if (auto id = dyn_cast<ThreadIdOp>(op)) {
    yield(threadId(id.getAxis()));
  } else if (isa<ClockOp>(op)) {
    yield(kernel.target->has("mfma")
              ? intrinsic(b, "s.memtime", {}, b.getI64Type())
              : amd::assembly(b, "s_get_shader_cycles_u64 $0", {}, "=s",
                              b.getI64Type())
                    ->getResult(0));
  } else if (auto uniform = dyn_cast<UniformOp>(op)) {
    lowerUniform(uniform);
  } else if (auto hold = dyn_cast<RegisterClassOp>(op)) {
    lowerRegisterClass(hold);
  } else if (auto slice = dyn_cast<ExtractSliceOp>(op)) {
    yield(b.value(amdg::kExtractSlice, slice.getValue(), slice.getType(),
                  b.getNamedAttr("static_offsets", slice.getOffsetsAttr())));
  } else if (auto zero = dyn_cast<OpaqueZeroOp>(op)) {
    Value value =
        b.inlineAsm("s_mov_b32 $0, 0 ; range " + Twine(zero.getIdentity()),
                    zero.getAfter() ? "=s,v" : "=s", op->getOperands(),
                    b.getI32Type(), /*pure=*/true)
            ->getResult(0);
    hintZero(value);
    yield(value);
  } else {
    return false;
  }
  return true;
}

LogicalResult AmdLowering::lower(Operation *op) {
  if (kernel.tritonRelease == 6 && overrunsPadding(op, kNarrowCopyBytes))
    return errorAt(op)
           << "a direct copy writes at least " << kNarrowCopyBytes * warpSize
           << " bytes in a row, and this buffer is padded more often; use a "
              "longer interval, or tl.load and tlx.local_store";
  if (auto load = dyn_cast<TdmLoadOp>(op);
      load && load.getWarpMasks() && kernel.tritonRelease < 9)
    return errorAt(op)
           << "a fused load needs Triton 3.9; load each tile by itself";
  if (kernel.target->has("tdm") && lowerTileCopy(op))
    return success();
  if (auto arrive = dyn_cast<BarrierArriveOp>(op);
      arrive && arrive.getCount() * (arrive.getPerThread() ? warpSize : 1) >
                    kMaxArrivalsPerWave)
    return errorAt(op) << "on " << kernel.target->name
                       << " a wave can arrive at most " << kMaxArrivalsPerWave
                       << " times at once; use smaller arrival counts";
  if (lowerMemory(op) || lowerSync(op) || lowerRegisters(op))
    return success();
  return Lowering::lower(op);
}

struct LowerToAMD : impl::LowerToAMDBase<LowerToAMD> {
  void runOnOperation() override {
    if (failed(AmdLowering(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tlx
