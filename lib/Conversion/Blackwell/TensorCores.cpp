//===- TensorCores.cpp - Products, copies and their commits ---------------===//
//
// The bit fields are those of the PTX ISA's "Instruction descriptor" tables.
//
//===----------------------------------------------------------------------===//

#include "tlx/Conversion/Blackwell.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace mlir::tlx {

constexpr int64_t kMmaKColumns = kMmaKBytes / kTmemCellBytes;

static StringRef kindOf(MmaOp op) {
  if (!op.getScales().empty())
    return op.isFp4() ? "mxf4.block_scale.scale_vec::2X"
                      : "mxf8f6f4.block_scale.scale_vec::1X";
  BufferType operand = op.getB().getType();
  return operand.getElementType().isInteger() ? "i8"
         : operand.getElementBytes() == 1     ? "f8f6f4"
         : operand.getElementBytes() == 2     ? "f16"
                                              : "tf32";
}

/// An operand's type, as its kind of instruction numbers it.
static int64_t typeCode(MmaOp op, Value operand,
                        std::optional<StringRef> format) {
  if (format == "e2m1")
    return op.isFp4() ? 1 : 5;
  if (format)
    return format == "e5m2";
  Type type = tmemTypeOf(operand) ? tmemTypeOf(operand).getElementType()
                                  : bufferTypeOf(operand).getElementType();
  return type.isF32() ? 2 : !type.isF16() && !isa<Float8E4M3FNType>(type);
}

/// Leaves out the operands' transposes and the scales' bytes.
static int64_t instructionDescriptor(MmaOp op) {
  TmemType acc = op.getAcc().getType();
  int64_t bits = typeCode(op, op.getA(), op.getAFormat()) << 7 |
                 typeCode(op, op.getB(), op.getBFormat()) << 10 |
                 acc.getWidth() / 8 << 17 |
                 (acc.getRows() << op.getTwoCtas()) / 16 << 24;
  if (!op.getScales().empty())
    return bits | 1 << 23; // The scales are E8M0.
  Type sum = acc.getElementType();
  return bits | (sum.isInteger() ? 2 : sum.isF32()) << 4;
}

void BlackwellLowering::issue(
    Value pred, function_ref<void(Ptx &, const std::string &)> statements) {
  // Under a uniform branch, ptxas keeps the operands in uniform registers.
  pred =
      b.both(pred, warpsAt(current) > 1 ? b.equal(warpInTask(), 0) : Value());
  if (isPaired(current))
    pred = b.both(pred,
                  b.equal(b.bitAnd(specialRegister("cluster.ctarank"), 1), 0));
  // LLVM would copy the code between two branches of its own on one condition.
  Ptx code(b);
  code.onlyIf(pred, /*isUniform=*/true);
  if (!isa<MmaCommitOp>(current)) // That accesses no tensor memory.
    code << "tcgen05.fence::after_thread_sync";
  statements(code, code.elect({}));
  code.emit();
}

void BlackwellLowering::lowerMma(MmaOp op) {
  BufferType left = bufferTypeOf(op.getA()), right = op.getB().getType();
  Pieces piecesA = Pieces::of(shapeOf(op.getA()), op.getAPieces()),
         piecesB = Pieces::of(right.getShape(), op.getBPieces());
  SharedMatrix matrixA = left ? SharedMatrix::of(piecesA, left, 1)
                              : SharedMatrix{0, 0},
               matrixB = SharedMatrix::of(piecesB, right, 0);
  int64_t instrK = kMmaKBytes / right.getElementBytes();
  int64_t instruction = instructionDescriptor(op) | matrixA.transposed << 15 |
                        matrixB.transposed << 16;
  issue(unlessStopped(op.getPred()), [&](Ptx &code, const std::string &guard) {
    Value startA = left ? descriptorStart(op.getA()) : tmemAddress(op.getA()),
          startB = descriptorStart(op.getB()), acc = tmemAddress(op.getAcc());
    auto scales = llvm::map_to_vector(
        op.getScales(), [&](Value buffer) { return tmemAddress(buffer); });
    // Outside the block, so that dots share them and loops hoist them.
    auto descriptor = [&](const SharedMatrix &matrix, Value start,
                          int64_t offset) {
      Ptx own(b, b.getI64Type());
      own << ".reg .b32 low";
      describe(own, "$0", matrix, start, offset);
      return code[own.compute()];
    };
    for (int64_t step = 0; step * instrK < piecesB.shape()[0]; ++step) {
      std::string first =
          left
              ? descriptor(matrixA, startA,
                           piecesA.offsetOf({0, step * instrK}, left))
              : formatv("[{0} + {1}]", code[startA], step * kMmaKColumns).str();
      std::string second = descriptor(
          matrixB, startB, piecesB.offsetOf({step * instrK, 0}, right));
      // A cell holds four scales. The descriptor picks among them.
      int64_t scale = scales.empty() ? 0 : step << op.isFp4(),
              byte = scale % kTmemCellBytes;
      std::string text =
          formatv("{0}{1}.kind::{2} [{3}], {4}, {5}, {6:x}, ", guard,
                  tcgen05("mma"), kindOf(op), code[acc], first, second,
                  instruction | byte << 4 | byte << 29);
      for (auto [buffer, address] : llvm::zip(op.getScales(), scales))
        text += formatv("[{0} + {1}], ", code[address],
                        tmemTypeOf(buffer).columnsOf(scale));
      code << text + code[step ? b.constant(1, 1) : op.getUseAcc()];
    }
  });
}

void BlackwellLowering::lowerTmemCopy(TmemCopyOp op) {
  BufferType from = op.getSource().getType();
  TmemType to = op.getBuffer().getType();
  issue(unlessStopped(op.getPred()), [&](Ptx &code, const std::string &guard) {
    Value start = descriptorStart(op.getSource()),
          address = tmemAddress(op.getBuffer());
    auto copy = [&](StringRef shape, int64_t column) {
      code << guard + tcgen05("cp") + shape + " [" + code[address] + " + " +
                  Twine(column) + "], source";
    };
    code << ".reg .b32 low" << ".reg .b64 source";
    if (!to.holdsScales()) {
      for (int64_t at = 0; at < to.getColumns(); at += kMmaKColumns) {
        describe(code, "source",
                 SharedMatrix::of(Pieces::of(from.getShape(), {}), from, 1),
                 start, byteOffset(from, {0, at * to.getElementsPerCell()}));
        copy(".128x256b", at);
      }
      return;
    }
    // A block is 32 rows of 16 bytes, which go to each quarter of the lanes.
    int64_t alongK = to.getWidth() / kTmemCellBytes,
            alongRows = to.getRows() / kTmemLanes;
    for (int64_t k = 0; k < alongK; ++k) {
      for (int64_t rows = 0; rows < alongRows; ++rows) {
        describe(code, "source",
                 {0, SharedMatrix::kCoreRows * kMatrixUnitBytes}, start,
                 (rows * alongK + k) * kScaleBlockBytes);
        copy(".32x128b.warpx4", (k * alongRows + rows) * kTmemQuarters);
      }
    }
  });
}

void BlackwellLowering::lowerCommit(MmaCommitOp op) {
  issue(unlessStopped(op.getPred()), [&](Ptx &code, const std::string &guard) {
    std::string multicast, pair;
    if (isPaired(op) && !op.getLocal()) {
      Value both = b.shl(b.constant(0b11), specialRegister("cluster.ctarank"));
      multicast = ".multicast::cluster";
      pair = ", " + code[b.asInteger(both, 16)];
    }
    for (Value barrier : op.getBarriers())
      code << guard + tcgen05("commit") +
                  ".mbarrier::arrive::one.shared::cluster" + multicast +
                  ".b64 [" + code[addressOf(barrier)] + "]" + pair;
  });
}

bool BlackwellLowering::lowerTensorCores(Operation *op) {
  if (auto mma = dyn_cast<MmaOp>(op)) {
    lowerMma(mma);
  } else if (auto copy = dyn_cast<TmemCopyOp>(op)) {
    lowerTmemCopy(copy);
  } else if (auto commit = dyn_cast<MmaCommitOp>(op)) {
    lowerCommit(commit);
  } else if (auto role = dyn_cast<CtaRoleOp>(op)) {
    Value rank = specialRegister("cluster.ctarank");
    yield(b.equal(role.getField() == "is_first" ? rank : b.bitAnd(rank, 1), 0));
  } else {
    return false;
  }
  return true;
}

} // namespace mlir::tlx
