//===- ParserGuard.h - Surviving MLIR's parser ------------------*- C++ -*-===//

#ifndef TLX_PARSERGUARD_H
#define TLX_PARSERGUARD_H

#include <csignal>

namespace mlir::tlx {

/// MLIR's parser faults on some malformed text, such as `array<index: 1>` or
/// very deep nesting. While a guard lives, a fault ends the program with a
/// diagnostic instead. Keep passes outside of one, or it would hide their bugs.
class ParserGuard {
public:
  ParserGuard();
  ~ParserGuard();

private:
  struct sigaction previous;
};

} // namespace mlir::tlx

#endif
