//===- Passes.cpp - The order in which passes run -------------------------===//

#include "tlx/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::tlx {

#define GEN_PASS_REGISTRATION
#include "tlx/Passes.h.inc"

static void raise(OpPassManager &pm) {
  pm.addPass(createInlineCalls());
  pm.addPass(createRaiseMarkers());
}

static void plan(OpPassManager &pm) {
  pm.addPass(createCheckKernel());
  pm.addPass(createCheckLifetimes());
  pm.addPass(createResolveSettings());
  pm.addPass(createPadFp4());
  pm.addPass(createInferTmemLayouts());
  pm.addPass(createPlanTmem());
  pm.addPass(createLoadTransposed());
  pm.addPass(createInferLayouts());
  pm.addPass(createExpandTransposes());
  pm.addPass(createAssignDescriptorLayouts());
  pm.addPass(createStackPieces());
  pm.addPass(createArrivePerWarp());
  pm.addPass(createSyncCluster());
  pm.addPass(createPlanStorage());
  pm.addPass(createFenceDescriptors());
  pm.addPass(createOrderGlobalMemory());
  pm.addPass(createInsertSyncs());
  pm.addPass(createInsertMmaSyncs());
  pm.addPass(createAssignWarps());
  pm.addPass(createJoinIdleWarps());
}

static void lower(OpPassManager &pm, const Target &target) {
  bool amd = target.has("amdgcn");
  if (amd)
    pm.addPass(createPipelineWarps());
  pm.addPass(createAwaitLeftoverCopies());
  if (amd) {
    pm.addPass(createSyncLds());
    pm.addPass(createGroupInstructions());
  }
  pm.addPass(createIsolateTasks());
  pm.addPass(createAlignWhileLoops());
  pm.addPass(createAssignRegisterLayouts());
  pm.addPass(createApplyPins());
  if (failed(parsePassPipeline(("tlx-lower-to-" + target.lowering).str(), pm)))
    llvm::report_fatal_error("targets.json names a lowering that has no pass");
  if (!amd)
    pm.addPass(createPackFp8Conversions());
  pm.addPass(amd ? createOutlineWorkers() : createLowerTasks());
  pm.addPass(createFinishModule());
}

void registerPassesAndPipelines() {
  registerTLXPasses();
  PassPipelineRegistration<>("tlx-raise", "From Triton's IR to the tlx dialect",
                             raise);
  PassPipelineRegistration<>("tlx-plan",
                             "Decide layouts, storage, syncs and warps", plan);
  for (const Target &target : Target::all())
    PassPipelineRegistration<>(
        ("tlx-lower-" + target.name).str(),
        "From a planned kernel to Triton's GPU IR",
        [&target](OpPassManager &pm) { lower(pm, target); });
}

} // namespace mlir::tlx
