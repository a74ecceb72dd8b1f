//===- Names.h - The names of Triton's ops and attributes -------*- C++ -*-===//
//
// Code outside lib/Triton/ names them only through these.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_TRITON_NAMES_H
#define TLX_TRITON_NAMES_H

#include "llvm/ADT/StringRef.h"

namespace mlir::tlx {

using Name = llvm::StringLiteral;

namespace arith {
constexpr Name kAddi = "arith.addi", kAndi = "arith.andi", kCmpi = "arith.cmpi";
constexpr Name kConstant = "arith.constant", kExtf = "arith.extf";
constexpr Name kExtsi = "arith.extsi", kExtui = "arith.extui";
constexpr Name kMaxsi = "arith.maxsi", kMinsi = "arith.minsi";
constexpr Name kMuli = "arith.muli", kOri = "arith.ori", kRemsi = "arith.remsi";
constexpr Name kRemui = "arith.remui", kSelect = "arith.select";
constexpr Name kShli = "arith.shli", kSubi = "arith.subi";
constexpr Name kTrunci = "arith.trunci", kXori = "arith.xori";
} // namespace arith

namespace scf {
constexpr Name kCondition = "scf.condition";
constexpr Name kExecuteRegion = "scf.execute_region", kFor = "scf.for";
constexpr Name kIf = "scf.if", kWhile = "scf.while", kYield = "scf.yield";
} // namespace scf

namespace cf {
constexpr Name kBr = "cf.br", kCondBr = "cf.cond_br";
} // namespace cf

namespace ub {
constexpr Name kPoison = "ub.poison";
} // namespace ub

namespace tt {
constexpr Name kAddptr = "tt.addptr", kAssert = "tt.assert";
constexpr Name kAtomicRmw = "tt.atomic_rmw", kBitcast = "tt.bitcast";
constexpr Name kBroadcast = "tt.broadcast", kCall = "tt.call", kCat = "tt.cat";
constexpr Name kConstancy = "tt.constancy", kContiguity = "tt.contiguity";
constexpr Name kDescriptorLoad = "tt.descriptor_load";
constexpr Name kDescriptorReduce = "tt.descriptor_reduce";
constexpr Name kDescriptorStore = "tt.descriptor_store";
constexpr Name kDivisibility = "tt.divisibility", kDot = "tt.dot";
constexpr Name kDotScaled = "tt.dot_scaled", kExpandDims = "tt.expand_dims";
constexpr Name kFpToFp = "tt.fp_to_fp", kGather = "tt.gather";
constexpr Name kHistogram = "tt.histogram", kIntToPtr = "tt.int_to_ptr";
constexpr Name kJoin = "tt.join", kLoad = "tt.load";
constexpr Name kMakeRange = "tt.make_range";
constexpr Name kMapElementwise = "tt.map_elementwise", kPrint = "tt.print";
constexpr Name kReduce = "tt.reduce", kReshape = "tt.reshape";
constexpr Name kReturn = "tt.return", kScan = "tt.scan", kSplat = "tt.splat";
constexpr Name kSplit = "tt.split", kStore = "tt.store", kTrans = "tt.trans";
} // namespace tt

namespace ttg {
constexpr Name kAllocationOffset = "allocation.offset";
constexpr Name kAmdgSyncedViaAsyncWait = "ttg.amdg.syncedViaAsyncWait";
constexpr Name kAsyncCommitGroup = "ttg.async_commit_group";
constexpr Name kAsyncCopyGlobalToLocal = "ttg.async_copy_global_to_local";
constexpr Name kAsyncWait = "ttg.async_wait";
constexpr Name kConvertLayout = "ttg.convert_layout";
constexpr Name kGlobalScratchAlloc = "ttg.global_scratch_alloc";
constexpr Name kLocalAlloc = "ttg.local_alloc";
constexpr Name kLocalDealloc = "ttg.local_dealloc";
constexpr Name kLocalLoad = "ttg.local_load", kLocalStore = "ttg.local_store";
constexpr Name kMaxnreg = "ttg.maxnreg", kMemdescIndex = "ttg.memdesc_index";
constexpr Name kMemdescReinterpret = "ttg.memdesc_reinterpret";
constexpr Name kMemdescSubslice = "ttg.memdesc_subslice";
constexpr Name kNumCtas = "ttg.num-ctas", kNumWarps = "ttg.num-warps";
constexpr Name kShared = "ttg.shared", kTarget = "ttg.target";
constexpr Name kThreadsPerWarp = "ttg.threads-per-warp";
constexpr Name kTotalNumWarps = "ttg.total-num-warps";
constexpr Name kWarpReturn = "ttg.warp_return";
constexpr Name kWarpSpecialize = "ttg.warp_specialize";
constexpr Name kWarpSpecializePartitions = "ttg.warp_specialize.partitions";
constexpr Name kWarpYield = "ttg.warp_yield";
} // namespace ttg

namespace ttng {
constexpr Name kReinterpretTensorDescriptor =
    "ttng.reinterpret_tensor_descriptor";
constexpr Name kTensormapCreate = "ttng.tensormap_create";
constexpr Name kTensormapFenceproxyAcquire =
    "ttng.tensormap_fenceproxy_acquire";
constexpr Name kWarpGroupDot = "ttng.warp_group_dot";
constexpr Name kWarpGroupDotWait = "ttng.warp_group_dot_wait";
} // namespace ttng

namespace amdg {
constexpr Name kBufferAtomicRmw = "amdg.buffer_atomic_rmw";
constexpr Name kBufferLoad = "amdg.buffer_load";
constexpr Name kBufferLoadToLocal = "amdg.buffer_load_to_local";
constexpr Name kBufferStore = "amdg.buffer_store";
constexpr Name kCondBarrier = "amdg.cond_barrier";
constexpr Name kExtractSlice = "amdg.extract_slice";
constexpr Name kIntrinsicPrefix = "llvm.amdgcn.";
constexpr Name kTdmFusedLoad = "amdg.async_tdm_fused_copy_global_to_local";
constexpr Name kTdmLoad = "amdg.async_tdm_copy_global_to_local";
constexpr Name kTdmPrefetch = "amdg.tdm_prefetch";
constexpr Name kTdmStore = "amdg.async_tdm_copy_local_to_global";
constexpr Name kTdmWait = "amdg.async_tdm_wait";
constexpr Name kUpdateTensorDescriptor = "amdg.update_tensor_descriptor";
} // namespace amdg

namespace llvmir {
constexpr Name kAddressof = "llvm.mlir.addressof", kAnd = "llvm.and";
constexpr Name kBitcast = "llvm.bitcast", kBr = "llvm.br", kCall = "llvm.call";
constexpr Name kCallIntrinsic = "llvm.call_intrinsic", kCondBr = "llvm.cond_br";
constexpr Name kConstantPrefix = "llvm.mlir.", kFence = "llvm.fence";
constexpr Name kFunc = "llvm.func", kGetelementptr = "llvm.getelementptr";
constexpr Name kIcmp = "llvm.icmp", kInlineAsm = "llvm.inline_asm";
constexpr Name kInsertvalue = "llvm.insertvalue";
constexpr Name kIntrAssume = "llvm.intr.assume", kInttoptr = "llvm.inttoptr";
constexpr Name kLoad = "llvm.load", kPoison = "llvm.mlir.poison";
constexpr Name kPtrtoint = "llvm.ptrtoint", kReturn = "llvm.return";
constexpr Name kStore = "llvm.store", kSub = "llvm.sub", kUdiv = "llvm.udiv";
constexpr Name kSelect = "llvm.select";
constexpr Name kUndef = "llvm.mlir.undef", kZero = "llvm.mlir.zero";
} // namespace llvmir

namespace nvvm {
constexpr Name kExit = "nvvm.exit";
constexpr Name kSpecialRegisterPrefix = "nvvm.read.ptx.sreg.";
} // namespace nvvm

namespace rocdl {
constexpr Name kBarrier = "rocdl.barrier", kSBarrier = "rocdl.s.barrier";
constexpr Name kWorkgroupIdPrefix = "rocdl.workgroup.id.";
constexpr Name kWaveId = "rocdl.wave.id", kWorkitemIdX = "rocdl.workitem.id.x";
} // namespace rocdl

} // namespace mlir::tlx

#endif
