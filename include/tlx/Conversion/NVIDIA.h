//===- NVIDIA.h - The lowering that NVIDIA's GPUs share ---------*- C++ -*-===//
//
// Barriers and copies lower to inline PTX, not to Triton's ops: those lack
// multicast, remote arrivals and cache hints, change between releases, and make
// Triton add task syncs that the language does not ask for.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_CONVERSION_NVIDIA_H
#define TLX_CONVERSION_NVIDIA_H

#include "tlx/Conversion/Lowering.h"
#include "tlx/Dialect/Pieces.h"

namespace mlir::tlx {

/// The unit of the addresses and offsets in a matrix's descriptor.
constexpr int64_t kMatrixUnitBytes = 16;

/// The state space that a TMA or bulk load writes. Where TMA cannot reach other
/// CTAs, ptxas turns a copy to `.shared::cluster` into a call of a routine.
std::string loadSpace(const Kernel &kernel, bool multicast);

/// Builds one block of inline PTX.
class Ptx {
public:
  explicit Ptx(triton::Builder &b, Type result = {})
      : b(b), result(result), results(bool(result)) {}
  /// With `count` results, which start out as `initial` unless that is empty.
  Ptx(triton::Builder &b, Type result, int64_t count, ArrayRef<Value> initial)
      : b(b), result(result), results(count), initial(initial) {}

  /// The name of `value` in the text. The results are `$0`, `$1`, ...
  std::string operator[](Value value);
  /// Likewise, where a number may stand if LLVM finds `value` to be one.
  std::string orNumber(Value value);
  /// Adds a statement.
  Ptx &operator<<(const Twine &statement);
  /// A prefix that predicates a statement on `pred`; empty for a null one.
  std::string guard(Value pred);
  /// Likewise, and on being the one lane that the warp elects.
  std::string elect(Value pred);
  /// Skips the rest of the block unless `pred`. ptxas would otherwise prepare
  /// each predicated statement by itself, at many times the cost.
  Ptx &onlyIf(Value pred, bool isUniform = false);
  /// The suffix and operand that give a copy an L2 eviction policy, or none.
  std::pair<std::string, std::string>
  cacheHint(std::optional<StringRef> eviction);

  /// The statements so far, in a scope of their own if they declare registers.
  std::string str() const;

  /// Emits the block, as one that accesses memory.
  Value emit() { return build(/*pure=*/false); }
  /// Likewise, for several results.
  SmallVector<Value> emitAll();
  /// Emits the block, as one that only computes its result.
  Value compute() { return build(/*pure=*/true); }

private:
  Value build(bool pure);

  triton::Builder &b;
  Type result;
  int64_t results;
  SmallVector<Value> initial, operands, numbers;
  std::string text;
  bool skips = false;
};

class NvidiaLowering : public Lowering {
public:
  explicit NvidiaLowering(ModuleOp module);

protected:
  LogicalResult lower(Operation *op) override;

  void ptx(const Twine &statement) { (Ptx(b) << statement).emit(); }
  Value specialRegister(const Twine &name);
  Value threadInTask();
  Value isFirstThread() { return b.equal(threadInTask(), 0); }
  Value isFirstWarp();
  /// The warp's number in its task, in a form that ptxas knows to be uniform.
  Value warpInTask();
  /// The address field of a descriptor of the matrix `buffer`.
  Value descriptorStart(Value buffer);
  /// Sets the register `name` to the descriptor of what lies `offset` bytes
  /// after `start`. It needs a register `low`.
  void describe(Ptx &code, StringRef name, const SharedMatrix &matrix,
                Value start, int64_t offset);
  /// The address in the cluster of `address` in the CTA of `rank`.
  Value inCta(Value address, Value rank);
  /// `pred`, and that the watchdog has not stopped the launch. Whatever signals
  /// a barrier or writes to another CTA must be predicated on this.
  Value unlessStopped(Value pred);

private:
  // Each returns false for an op that is not its concern.
  bool lowerSync(Operation *op);
  bool lowerTma(Operation *op);
  bool lowerCopy(Operation *op);
  bool lowerElementwise(Operation *op);
  bool lowerProfile(Operation *op);

  void lowerAllocBarriers(AllocBarriersOp op);
  void lowerJitter(JitterOp op);
  void lowerWait(BarrierWaitOp op);
  void lowerArrive(BarrierArriveOp op);
  void lowerFlagWait(FlagWaitOp op) override;
  void lowerPairRelay(PairRelayOp op);
  /// As `addWatchedPoll`, but watched only if the watchdog is on.
  void addPollByOneThread(Ptx &code, const Twine &poll,
                          std::optional<int64_t> site,
                          std::array<std::string, 2> state);

  /// Adds zeroed global memory that the host can find by `name`.
  void declareGlobal(StringRef name, int64_t bytes);

  void declareWatchdogLog();
  /// Adds a loop around `poll`, which sets `done`, that can time out and then
  /// logs `state`. The warp's lanes meet after it, at the label `leave`.
  void addWatchedPoll(Ptx &code, const Twine &poll, int64_t site,
                      std::array<std::string, 2> state);
  void lowerFault(FaultOp op);

  /// Whether the log has what a profiling op names.
  bool fitsLog(Operation *op);
  void lowerProfileOpen(ProfileOpenOp op);
  void lowerProbe(ProbeOp op);
  void lowerTally(TallyOp op);
  void lowerProfileClose(ProfileCloseOp op);

  Value descriptorAddress(Value descriptor);
  /// Calls `copy` with the coordinates, as PTX, and the byte offset of each
  /// box.
  using BoxCopy =
      function_ref<void(Ptx &, const std::string &, ArrayRef<int64_t>)>;
  void forEachBox(Operation *op, ValueRange coordinates, BoxCopy copy);
  /// What guards a copy, so that one thread of the task issues it if `pred`.
  std::function<std::string(Ptx &)> issuer(Value pred);
  void lowerTmaLoad(DescriptorLoadOp op);
  void startTmaLoad(DescriptorLoadOp op,
                    function_ref<std::string(Ptx &)> addGuard);
  void lowerTmaStore(DescriptorStoreOp op);
  void lowerMakeDescriptor(MakeDescriptorOp op);

  Value firstAddress(Value pointers);
  void lowerAsyncLoad(AsyncLoadOp op);
  /// False for one that `tlx-expand-transposes` would have replaced.
  bool lowerTranspose(LocalTransposeOp op);

  Value perElement(const Twine &statement, ValueRange tensors,
                   unsigned resultBits);
  void lowerAsyncRemoteStore(RemoteStoreOp op);
  Value anyInThread(Value flags);
  Value anyInTask(Value any);
  void lowerBallot(BallotOp op);
  void lowerTaskAny(TaskAnyOp op);

  /// Whether barriers must order ordinary stores between CTAs, which costs
  /// more.
  bool clusterScope = false;
  SmallVector<DescriptorLoadOp> loadRun; // Put off until the last of them.
  ProfileLogOp profileLog;               // Null unless the kernel has probes.
};

} // namespace mlir::tlx

#endif
