//===- ParserGuard.cpp - Surviving MLIR's parser --------------------------===//

#include "tlx/ParserGuard.h"
#include <cstdlib>
#include <unistd.h>

namespace mlir::tlx {

static void refuseInput(int) {
  static const char message[] = "error: MLIR's parser cannot read this text\n";
  (void)!write(STDERR_FILENO, message, sizeof message - 1);
  _exit(EXIT_FAILURE);
}

ParserGuard::ParserGuard() {
  struct sigaction action = {};
  action.sa_handler = refuseInput;
  action.sa_flags = SA_ONSTACK; // InitLLVM has set one aside, for overflows.
  sigaction(SIGSEGV, &action, &previous);
}

ParserGuard::~ParserGuard() { sigaction(SIGSEGV, &previous, nullptr); }

} // namespace mlir::tlx
