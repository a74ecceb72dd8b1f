//===- Ptx.cpp - Inline PTX, and the dispatch to the other files here -----===//

#include "tlx/Conversion/NVIDIA.h"

namespace mlir::tlx {

static std::string constraintOf(Type type) {
  if (isHandle(type) || type.isInteger(32))
    return "r";
  if (type.isF32())
    return "f";
  return type.isInteger(1) ? "b" : type.isInteger(16) ? "h" : "l";
}

std::string Ptx::operator[](Value value) {
  size_t position = llvm::find(operands, value) - operands.begin();
  if (position == operands.size())
    operands.push_back(value);
  return "$" + std::to_string(position + results);
}

std::string Ptx::orNumber(Value value) {
  numbers.push_back(value);
  return (*this)[value];
}

Ptx &Ptx::operator<<(const Twine &statement) {
  text += (text.empty() ? "" : " ") + statement.str();
  if (!StringRef(text).ends_with(":"))
    text += ";";
  return *this;
}

std::string Ptx::guard(Value pred) {
  pred = b.both(pred, {});
  return pred ? "@" + (*this)[pred] + " " : "";
}

std::string Ptx::elect(Value pred) {
  *this << ".reg .pred elected" << "elect.sync _|elected, -1";
  if ((pred = b.both(pred, {})))
    *this << "and.pred elected, elected, " + (*this)[pred];
  return "@elected ";
}

Ptx &Ptx::onlyIf(Value pred, bool isUniform) {
  if (!(pred = b.both(pred, {})))
    return *this;
  skips = true;
  return *this << "@!" + (*this)[pred] + (isUniform ? " bra.uni" : " bra") +
                      " skipped";
}

std::pair<std::string, std::string>
Ptx::cacheHint(std::optional<StringRef> eviction) {
  if (!eviction)
    return {};
  Ptx policy(b, b.getI64Type());
  policy << "createpolicy.fractional.L2::" + *eviction + ".b64 $0, 1.0";
  return {".L2::cache_hint", ", " + (*this)[policy.compute()]};
}

std::string Ptx::str() const {
  if (skips)
    return "{ " + text + " skipped: }";
  return StringRef(text).contains(".reg") ? "{ " + text + " }" : text;
}

Value Ptx::build(bool pure) {
  SmallVector<std::string> constraints;
  if (result)
    constraints.append(results, "=" + constraintOf(result));
  for (Value operand : operands)
    constraints.push_back(constraintOf(operand.getType()) +
                          (llvm::is_contained(numbers, operand) ? "n" : ""));
  for (auto [number, value] : llvm::enumerate(initial)) {
    constraints.push_back(std::to_string(number));
    operands.push_back(value);
  }
  if (!pure)
    constraints.push_back("~{memory}");
  Operation *op = b.inlineAsm(
      str(), llvm::join(constraints, ","), operands,
      results > 1 ? triton::llvmTensorType(result, results) : result, pure);
  return result ? op->getResult(0) : Value();
}

SmallVector<Value> Ptx::emitAll() {
  Value fields = emit();
  return llvm::map_to_vector(llvm::seq(results), [&](int64_t position) {
    return b.extractField(fields, position, result);
  });
}

NvidiaLowering::NvidiaLowering(ModuleOp module) : Lowering(module) {
  b.setInsertionPointToStart(module.getBody());
  bool arrivesRemotely = false, fences = false;
  module.walk([&](Operation *op) {
    if (auto store = dyn_cast<RemoteStoreOp>(op))
      clusterScope |= !store.getBarrier();
    else if (auto arrive = dyn_cast<BarrierArriveOp>(op))
      arrivesRemotely |= bool(arrive.getRank());
    else if (auto fence = dyn_cast<FenceOp>(op))
      fences |= fence.ordersThreads();
  });
  // A fence before a remote arrival publishes global memory to its waiter.
  clusterScope |= arrivesRemotely && fences;
  if (kernel.watchdogNanoseconds)
    declareWatchdogLog();
}

void NvidiaLowering::declareGlobal(StringRef name, int64_t bytes) {
  b.global(name, triton::llvmArrayType(b.getI8Type(), bytes), /*alignment=*/32);
}

Value NvidiaLowering::specialRegister(const Twine &name) {
  return b.value((nvvm::kSpecialRegisterPrefix + name).str(), {},
                 b.getI32Type());
}

Value NvidiaLowering::threadInTask() {
  // Triton makes its own thread ids relative to the task, but not this
  // register.
  auto task = current->getParentOfType<TaskOp>();
  return b.sub(specialRegister("tid.x"),
               task ? task.getStartWarp() * warpSize : 0);
}

/// For Blackwell, ptxas votes on this before each copy that it predicates.
Value NvidiaLowering::isFirstWarp() {
  if (warpsAt(current) == 1 && !kernel.target->has("wgmma"))
    return b.constant(1, 1);
  return b.unsignedLess(threadInTask(), warpSize);
}

Value NvidiaLowering::warpInTask() {
  Ptx code(b, b.getI32Type());
  code << "shfl.sync.idx.b32 $0, " + code[b.udiv(threadInTask(), warpSize)] +
              ", 0, 31, -1";
  return code.emit();
}

Value NvidiaLowering::inCta(Value address, Value rank) {
  Ptx code(b, b.getI32Type());
  code << "mapa.shared::cluster.u32 $0, " + code[address] + ", " + code[rank];
  return code.compute();
}

LogicalResult NvidiaLowering::lower(Operation *op) {
  if (auto id = dyn_cast<ThreadIdOp>(op))
    yield(specialRegister(std::string("tid.") + "xyz"[id.getAxis()]));
  else if (isa<ClusterRankOp>(op))
    yield(specialRegister("cluster.ctarank"));
  else if (isa<ClusterSizeOp>(op))
    yield(specialRegister("cluster.nctarank"));
  else if (auto fault = dyn_cast<FaultOp>(op);
           fault && kernel.watchdogNanoseconds)
    lowerFault(fault);
  else if (isa<StoppedOp>(op) && kernel.watchdogNanoseconds)
    yield(anyInTask(b.bitXor(unlessStopped({}), b.constant(1, 1))));
  else if (isa<ClockOp>(op))
    yield((Ptx(b, b.getI64Type()) << "mov.u64 $0, %clock64").emit());
  else if (!lowerSync(op) && !lowerTma(op) && !lowerCopy(op) &&
           !lowerElementwise(op) && !lowerProfile(op))
    return Lowering::lower(op);
  return success();
}

} // namespace mlir::tlx
