//===- tlx-opt.cpp - The driver of TLX's passes ---------------------------===//

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "tlx/Passes.h"

int main(int argc, char **argv) {
  mlir::tlx::registerPassesAndPipelines();
  mlir::DialectRegistry registry;
  registry.insert<mlir::tlx::TLXDialect>();
  // Triton's ops are always unregistered, so no input would parse without this.
  llvm::SmallVector<char *> args(argv, argv + argc);
  char flag[] = "--allow-unregistered-dialect";
  args.insert(args.begin() + 1, flag);
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      args.size(), args.data(), "TLX's optimizer driver\n", registry));
}
