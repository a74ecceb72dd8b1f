#ifndef TLX_PASSES_TD
#define TLX_PASSES_TD

include "mlir/Pass/PassBase.td"

class TLX_Pass<string name, string text> : Pass<name, "::mlir::ModuleOp"> {
  let summary = text;
  let dependentDialects = ["::mlir::tlx::TLXDialect"];
}

// Raising and checks.
def CheckInput : TLX_Pass<"tlx-check-input",
    "Check what the other passes assume of Triton's unregistered ops">;
def InlineCalls : TLX_Pass<"tlx-inline-calls",
    "Inline the calls that Triton left, so that each task's code is its own">;
def RaiseMarkers : TLX_Pass<"tlx-raise-markers", "Turn the front end's marker calls into tlx ops">;
def CheckKernel : TLX_Pass<"tlx-check-kernel", "Check the rules that span several ops">;
def CheckLifetimes : TLX_Pass<"tlx-check-lifetimes",
    "Refuse the use of an allocation once its line has run again">;

// Planning.
def ResolveSettings : TLX_Pass<"tlx-resolve-settings",
    "Decide what holds for a whole Blackwell kernel, such as paired CTAs">;
def InferTmemLayouts : TLX_Pass<"tlx-infer-tmem-layouts",
    "Arrange each array in tensor memory as its dots need it">;
def PadFp4 : TLX_Pass<"tlx-pad-fp4",
    "Give each E2M1 element that is multiplied by FP8 a byte of shared memory">;
def PlanTmem : TLX_Pass<"tlx-plan-tmem",
    "Give each array its columns of tensor memory, and reserve them">;
def InferLayouts : TLX_Pass<"tlx-infer-layouts",
    "Give each buffer a layout that suits all its uses">;
def ExpandTransposes : TLX_Pass<"tlx-expand-transposes",
    "Turn each transpose that ldmatrix cannot serve into a load and a store">;
def AssignDescriptorLayouts : TLX_Pass<"tlx-assign-descriptor-layouts",
    "Give each descriptor the swizzle of the buffers that it copies">;
def StackPieces : TLX_Pass<"tlx-stack-pieces",
    "Let one TMA instruction move several pieces of a tile">;
def ArrivePerWarp : TLX_Pass<"tlx-arrive-per-warp",
    "Replace a task sync and one arrival by an arrival from each warp">;
def SyncCluster : TLX_Pass<"tlx-sync-cluster",
    "Initialize barriers before any other CTA can signal them">;
def PlanStorage : TLX_Pass<"tlx-plan-storage",
    "Place every array in a storage of known size and lifetime">;
def FenceDescriptors : TLX_Pass<"tlx-fence-descriptors",
    "Order the writing of descriptors with the copies that use them">;
def OrderGlobalMemory : TLX_Pass<"tlx-order-global-memory",
    "Add the task syncs and proxy fences that global memory needs">;
def InsertSyncs : TLX_Pass<"tlx-insert-syncs", "Add the implicit task syncs and proxy fences">;
def AwaitLeftoverCopies : TLX_Pass<"tlx-await-leftover-copies",
    "Await the copies still in flight where their storage is given up">;
def InsertMmaSyncs : TLX_Pass<"tlx-insert-mma-syncs",
    "Add the task syncs that tensor memory and its dots need">;
def AssignWarps : TLX_Pass<"tlx-assign-warps",
    "Fill regions with idle tasks, and split the registers">;
def JoinIdleWarps : TLX_Pass<"tlx-join-idle-warps",
    "Make idle warps take part in cluster barriers">;

// Debugging and reports.
def InsertJitter : TLX_Pass<"tlx-insert-jitter",
    "Delay warps at random before each access and signal"> {
  let options = [Option<"seed", "seed", "uint64_t", "0", "Varies the delays">];
}
def WatchValues : TLX_Pass<"tlx-watch-values",
    "Check run-time indices, offsets and sizes, and write each check as JSON"> {
  let options = [Option<"file", "file", "std::string", "\"-\"", "Where to write">];
}
def WatchWaits : TLX_Pass<"tlx-watch-waits",
    "Number the waits on barriers and flags, and make them give up after a time"> {
  let options = [Option<"nanoseconds", "nanoseconds", "int64_t", "0", "The longest wait">];
}
def InsertProbes : TLX_Pass<"tlx-insert-probes",
    "Time waits, dots, copies and scopes, count bytes and FLOPs, and describe each as JSON"> {
  let options = [Option<"ctas", "ctas", "int64_t", "0", "How many CTAs keep their events">,
                 Option<"events", "events", "int64_t", "0", "How many each of their tasks keeps">,
                 Option<"file", "file", "std::string", "\"-\"", "Where to write">];
}
def ReportResources : TLX_Pass<"tlx-report-resources",
    "Write the kernel's buffers and tasks as JSON"> {
  let options = [Option<"file", "file", "std::string", "\"-\"", "Where to write">];
}

// Register layouts.
def IsolateTasks : TLX_Pass<"tlx-isolate-tasks",
    "Recompute in each worker the tensors that it shares with outer code">;
def AlignWhileLoops : TLX_Pass<"tlx-align-while-loops",
    "Give each tensor that a while loop carries the result at its own position">;
def AssignRegisterLayouts : TLX_Pass<"tlx-assign-register-layouts",
    "Give each tensor a default layout for its task's warps">;
def ApplyPins : TLX_Pass<"tlx-apply-pins",
    "Spread pinned register layouts to the values computed from them">;
def EraseScaffolding : TLX_Pass<"tlx-erase-scaffolding",
    "Remove the no-ops that pin and show layouts, once those are final">;
def RegroupReductions : TLX_Pass<"tlx-regroup-reductions",
    "Convert a reduction's operands out of a layout that older Tritons reduce wrongly">;
def KeepDotOperands : TLX_Pass<"tlx-keep-dot-operands",
    "Show ptxas that a dot's register operand outlives the dot">;

// AMD, before Triton's layout passes.
def PipelineWarps : TLX_Pass<"tlx-pipeline-warps",
    "Put barriers between stages, and half of the waves one stage behind">;
def SyncLds : TLX_Pass<"tlx-sync-lds",
    "Add the task syncs that Triton's hazard analysis misses on AMD">;
def LoadTransposed : TLX_Pass<"tlx-load-transposed",
    "Transpose the buffer instead of the tensor that is loaded from it">;
def GroupInstructions : TLX_Pass<"tlx-group-instructions",
    "Ask LLVM to spread each loop's global loads among its MFMAs">;
def LowerToAMD : TLX_Pass<"tlx-lower-to-amd",
    "Lower all tlx ops but tasks to Triton's GPU dialects and AMDGPU's intrinsics">;
def OutlineWorkers : TLX_Pass<"tlx-outline-workers",
    "Turn each worker into a function with its own number of warps">;

// AMD, between and after them.
def FitBufferAccesses : TLX_Pass<"tlx-fit-buffer-accesses",
    "Carry tensors in the layouts in which LDS is read and written best">;
def SelectAMDOps : TLX_Pass<"tlx-select-amd-ops",
    "Choose buffer instructions, and mark the loads that need no wait"> {
  let options = [ListOption<"stagedLines", "staged-lines", "unsigned",
                            "The source lines whose copies go through registers">];
}
def UnmaskCopies : TLX_Pass<"tlx-unmask-copies",
    "Fill the masked part of a direct copy without a branch"> {
  let options = [Option<"countsSkipped", "counts-skipped", "bool", "false",
                        "Triton's waits count the copies that a wave can skip">];
}
def CheckStages : TLX_Pass<"tlx-check-stages",
    "Refuse ops that exchange data between staggered waves">;

// AMD, on the LLVM dialect.
def RecomputeAddresses : TLX_Pass<"tlx-recompute-addresses",
    "Compute the marked LDS addresses where they are used">;
def DispatchWorkers : TLX_Pass<"tlx-dispatch-workers",
    "Branch waves by role, and sync each task on a counter in LDS">;
def PinBarrierWaits : TLX_Pass<"tlx-pin-barrier-waits",
    "Wait explicitly for LDS before each barrier that orders memory">;
def GroupRegisters : TLX_Pass<"tlx-group-registers",
    "Join the operands of a register constraint into one run of registers">;

// Lowering.
def LowerToHopper : TLX_Pass<"tlx-lower-to-hopper",
    "Lower all tlx ops but tasks to Triton's GPU dialects and PTX">;
def LowerToBlackwell : TLX_Pass<"tlx-lower-to-blackwell",
    "The same for Blackwell, with tensor memory and tcgen05">;
def PackFp8Conversions : TLX_Pass<"tlx-pack-fp8-conversions",
    "Round to FP8 four elements at a time, in a form that ptxas assembles correctly">;
def LowerTasks : TLX_Pass<"tlx-lower-tasks", "Lower regions of tasks to ttg.warp_specialize">;
def ReportLowered : TLX_Pass<"tlx-report-lowered",
    "Write as JSON what Triton's GPU IR holds, and where Triton has placed it">;
def ReportScratch : TLX_Pass<"tlx-report-scratch",
    "Write as JSON a module for each op that has shared memory, with that op alone">;
def FinishModule : TLX_Pass<"tlx-finish-module", "Replace the module's tlx attributes by Triton's">;

#endif
