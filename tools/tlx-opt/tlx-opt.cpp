//===- tlx-opt.cpp - The driver of TLX's passes ---------------------------===//

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "tlx/AttributeClashes.h"
#include "tlx/ParserGuard.h"
#include "tlx/Passes.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  tlx::registerPassesAndPipelines();
  DialectRegistry registry;
  registry.insert<tlx::TLXDialect>();
  auto [from, to] = registerAndParseCLIOptions(
      argc, argv, "TLX's optimizer driver\n", registry);

  const MlirOptMainConfig asked = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = asked;
  config.allowUnregisteredDialects(true); // Triton's ops always are.
  std::optional<tlx::ParserGuard> parsing(std::in_place);
  config.setPassPipelineSetupFn([&](PassManager &pm) {
    parsing.reset();
    pm.addPass(tlx::createCheckInput());
    return asked.setupPassPipeline(pm);
  });

  std::string problem;
  auto input = openInputFile(from, &problem);
  auto output = input ? openOutputFile(to, &problem) : nullptr;
  if (!output) {
    llvm::errs() << "error: " << problem << "\n";
    return EXIT_FAILURE;
  }
  if (LLVM_VERSION_MAJOR == 21 && !isBytecode(*input))
    input = llvm::MemoryBuffer::getMemBufferCopy(
        tlx::separateClashingAttributes(input->getBuffer()),
        input->getBufferIdentifier());
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
