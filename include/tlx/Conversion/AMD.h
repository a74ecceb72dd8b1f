//===- AMD.h - What the passes for AMD's GPUs share -------------*- C++ -*-===//
//
// tlx-opt sees an AMD kernel several times, between Triton's passes. One visit
// leaves notes for the next in the attributes named here.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_CONVERSION_AMD_H
#define TLX_CONVERSION_AMD_H

#include "tlx/Dialect/Kernel.h"
#include "tlx/Triton/Ops.h"

namespace mlir::tlx::amd {

// Triton remakes loads and stores as it changes layouts, and drops attributes
// when it does. So these stand on the op that gives the address or memdesc.
/// Pointers to access by buffer instructions.
constexpr StringLiteral kBufferPointers = "tlx.buffer_pointers";
/// A memdesc whose loads follow a wait.
constexpr StringLiteral kRelaxed = "tlx.relaxed";
/// A memdesc that is stored to: the dimension that is contiguous in LDS.
constexpr StringLiteral kInnermost = "tlx.innermost";
/// A memdesc whose loads compute their addresses anew, or the cast of a value
/// whose conversion does: the group that shares the work. Later on the no-op
/// before such an op.
constexpr StringLiteral kRecompute = "tlx.recompute";
constexpr int64_t kNoGroup = -1;
/// On the no-op after it.
constexpr StringLiteral kRecomputed = "tlx.recomputed";

/// On the barriers that open and close a warp pipeline: whether it closes.
constexpr StringLiteral kRejoin = "tlx.rejoin";
/// On the no-op after the calls of a region's workers: the first warp and the
/// warp count of each.
constexpr StringLiteral kEnter = "tlx.enter";
/// Beside it, if no region can follow.
constexpr StringLiteral kLastRegion = "tlx.last_region";
/// On the no-op after a region's default task.
constexpr StringLiteral kLeave = "tlx.leave";
/// The text of inline assembly whose operands are to be one run of registers.
constexpr StringLiteral kRegisterGroup = "; tlx.register_group";

constexpr int64_t kLeadingWaves = 4; // Of a warp pipeline: one on each SIMD.

/// Calls `llvm.amdgcn.<name>`.
Value intrinsic(triton::Builder &b, StringRef name, ValueRange operands = {},
                Type result = {});
/// Inline assembly that may access memory.
Operation *assembly(triton::Builder &b, const Twine &text,
                    ValueRange operands = {}, const Twine &constraints = "",
                    Type result = {});

/// Releases or acquires memory, at the scope of the workgroup.
void fence(triton::Builder &b, bool releases);

/// Tells Triton's alignment analysis a value for each dimension of `value`.
void hint(Value value, StringRef name, ArrayRef<int64_t> values);
/// The access `op` as one called `name`. Null `operands` are optional ones.
Operation *remake(Operation *op, StringRef name, SmallVector<Value> operands);
/// The op that makes `value`, whatever layouts it has had since.
Operation *definitionBeforeConversions(Value value);
/// The bits of `value`'s elements, if they are one constant.
std::optional<APInt> constantBits(Value value);

/// The end of a worker function's name. Lowering drops its attributes.
inline std::string workerSuffix(int64_t warps) {
  return "_warps" + std::to_string(warps);
}
/// If `module` holds several lowerings of one kernel, makes them one.
void mergeLowerings(ModuleOp module);

// gfx1250's tile copies. See Tdm.cpp.
Value updateDescriptor(triton::Builder &b, TdmUpdateOp op);
/// `operands` are `op`'s, with memdescs for buffers. False for any other op.
bool lowerTdm(triton::Builder &b, Operation *op, ValueRange operands);

// mbarriers, at an address in LDS. See Barriers.cpp.
void initBarrier(triton::Builder &b, Value address, int64_t count);
/// Each lane for which `arrives` holds arrives once.
void arrive(triton::Builder &b, Value address, Value arrives);
void awaitPhase(triton::Builder &b, Value address, Value parity);
/// Blocks until `waves` waves are here. The counter at `address` starts at 0.
void syncWaves(triton::Builder &b, Value address, int64_t waves);

} // namespace mlir::tlx::amd

#endif
