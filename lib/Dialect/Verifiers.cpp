//===- Verifiers.cpp - Rules that one op can check ------------------------===//

#include "tlx/Dialect/Kernel.h"
#include "tlx/Dialect/Pieces.h"
#include "tlx/Triton/Types.h"

using namespace mlir;
using namespace mlir::tlx;

constexpr int64_t kMaxWarps = 32;
constexpr int64_t kRegisterGranule = 8;

static Type elementOf(Value value) {
  if (BufferType buffer = bufferTypeOf(value))
    return buffer.getElementType();
  auto tmem = dyn_cast<TmemType>(value.getType());
  return tmem ? tmem.getElementType() : getElementTypeOrSelf(value);
}

LogicalResult mlir::tlx::verifySameTile(Operation *op, Value a, Value b) {
  if (shapeOf(a) == shapeOf(b) && elementOf(a) == elementOf(b))
    return success();
  return op->emitOpError() << "needs one shape and element type, but has "
                           << a.getType() << " and " << b.getType();
}

static LogicalResult verifySameElement(Operation *op, Value a, Value b) {
  if (elementOf(a) == elementOf(b))
    return success();
  return op->emitOpError() << "cannot change the element type from "
                           << elementOf(a) << " to " << elementOf(b);
}

LogicalResult TasksOp::verify() {
  if ((*this)->getParentOfType<TasksOp>())
    return emitOpError("cannot stand inside another region of tasks");
  for (Operation &op : *getBody())
    if (!isa<TaskOp>(op))
      return op.emitOpError(
          "stands directly in tlx.tasks, which holds only tlx.task");
  return success();
}

LogicalResult TasksOp::verifyRegions() {
  uint64_t taken = 0;
  for (TaskOp task : getOps<TaskOp>()) {
    uint64_t warps = ((1ull << task.getNumWarps()) - 1) << task.getStartWarp();
    if (taken & warps)
      return task.emitOpError("shares warps with an earlier task");
    taken |= warps;
  }
  if (!(taken & 1))
    return emitOpError("needs a default task, which starts at warp 0");
  return success();
}

LogicalResult TaskOp::verify() {
  if (!llvm::isPowerOf2_64(getNumWarps()))
    return emitOpError() << "has " << getNumWarps()
                         << " warps; use a power of two";
  if (getNumWarps() > kMaxWarps || getStartWarp() > kMaxWarps - getNumWarps())
    return emitOpError() << "reaches past the " << kMaxWarps
                         << " warps of a CTA";
  if (getRegisters().value_or(0) % kRegisterGranule)
    return emitOpError() << "has " << *getRegisters()
                         << " registers; use a multiple of "
                         << kRegisterGranule;
  if (isDefault() && getIdle())
    return emitOpError("is the default task, so it cannot be idle");
  if (isDefault() && getNumWarps() != Kernel::of(*this).numWarps)
    return emitOpError() << "is the default task, so it needs the launch's "
                         << Kernel::of(*this).numWarps << " warps";
  return success();
}

/// Checks the explicit layout of an allocation or reinterpretation.
template <typename Op> static LogicalResult verifyExplicitLayout(Op op) {
  if (!op.getBases())
    return op.getPadding() ? op.emitOpError("has padding but no bases")
                           : success();
  Builder b(op);
  return LayoutAttr::verify(
      [&] { return op.emitOpError(); }, b.getDenseI64ArrayAttr(shapeOf(op)),
      op.getBasesAttr(),
      b.getDenseI64ArrayAttr(op.getPadding().value_or(ArrayRef<int64_t>())));
}

LogicalResult AllocOp::verify() {
  if (failed(Pieces::verify(*this, shapeOf(*this).size(), getPieces())))
    return failure();
  return verifyExplicitLayout(*this);
}

LogicalResult PieceOp::verify() {
  if (getStep() % getType().getBytes() || getStep() > kMaxBytes / getCount())
    return emitOpError("needs a step of whole slots, within 2^29 bytes");
  return verifySameTile(*this, getSource(), getResult());
}

LogicalResult OverlapOp::verify() {
  if (getOffsets().size() != getArrays().size() ||
      getGroups().size() != getArrays().size())
    return emitOpError("needs one offset and one group for each array");
  for (auto [array, offset, group] :
       llvm::zip(getArrays(), getOffsets(), getGroups())) {
    int64_t bytes = bufferTypeOf(array).getBytes();
    if (offset > kMaxBytes || group > kMaxBytes / bytes)
      return emitOpError("places slots beyond 2^29 bytes");
    if (offset < 0 || group < 1 || offset % bytes || getStride() % bytes)
      return emitOpError() << "must place slots of " << bytes
                           << " bytes at multiples of that";
  }
  return success();
}

LogicalResult IndexOp::verify() {
  BufferType source = bufferTypeOf(getSource()),
             result = bufferTypeOf(getResult());
  if (!source != !result)
    return emitOpError("cannot turn buffers into barriers or the reverse");
  if (!source)
    return success();
  if (isa<ArrayType>(getSource().getType()))
    return verifySameTile(*this, getSource(), getResult());
  Shape row(source.getShape().drop_front());
  if (row.empty())
    row.push_back(1);
  if (result.getShape() != ArrayRef(row))
    return emitOpError(
        "must drop the leading dimension, or give one element at rank 1");
  return verifySameElement(*this, getSource(), getResult());
}

LogicalResult SliceOp::verify() {
  if (getOffsets().size() != shapeOf(getSource()).size() ||
      !llvm::equal(shapeOf(getResult()), shapeOf(getSource()),
                   std::less_equal<>()))
    return emitOpError(
        "needs an offset for each dimension, and a window inside its source");
  return verifySameElement(*this, getSource(), getResult());
}

LogicalResult FaultOp::verify() {
  if (failed(
          verifyCompatibleShape(getFailed().getType(), getValue().getType())))
    return emitOpError("needs a value for each flag");
  return success();
}

LogicalResult TransOp::verify() {
  ArrayRef<int64_t> source = shapeOf(getSource());
  auto axes = llvm::to_vector(llvm::seq<int64_t>(source.size()));
  if (!std::is_permutation(axes.begin(), axes.end(), getOrder().begin(),
                           getOrder().end()))
    return emitOpError("needs a permutation of its source's dimensions");
  auto permuted =
      llvm::map_range(getOrder(), [&](int64_t axis) { return source[axis]; });
  if (!llvm::equal(permuted, shapeOf(getResult())))
    return emitOpError("must give the permuted shape");
  return verifySameElement(*this, getSource(), getResult());
}

LogicalResult ReshapeOp::verify() {
  if (getSource().getType().getNumElements() != getType().getNumElements())
    return emitOpError("cannot change the number of elements");
  return verifySameElement(*this, getSource(), getResult());
}

int64_t ReinterpretOp::getSourceSlots() {
  auto array = dyn_cast<ArrayType>(getSource().getType());
  return array ? array.getSize() : 1;
}

int64_t ReinterpretOp::getSourceBytes() {
  return getSourceSlots() * bufferTypeOf(getSource()).getBytes();
}

LogicalResult ReinterpretOp::verify() {
  if (getType().getBytes() > getSourceBytes())
    return emitOpError() << "takes " << getType().getBytes()
                         << " bytes of a buffer that has " << getSourceBytes();
  return verifyExplicitLayout(*this);
}

LogicalResult LocalLoadOp::verify() {
  if (getThreadBases().has_value() != getRegisterBases().has_value())
    return emitOpError(
        "needs both thread_bases and register_bases, or neither");
  if (getThreadBases() && getThreadBases()->size() !=
                              llvm::Log2_64(warpsAt(*this) * warpSizeAt(*this)))
    return emitOpError(
        "needs one thread base for each bit of a thread's number");
  return verifySameTile(*this, getBuffer(), getResult());
}

LogicalResult RequireLayoutOp::verify() {
  size_t rank = getType().getRank();
  auto has = [](std::optional<ArrayRef<int64_t>> list, size_t size) {
    return list && list->size() == size;
  };
  auto hasPairs = [](std::optional<ArrayRef<int64_t>> list) {
    return list && list->size() % 2 == 0;
  };
  if (std::optional<ArrayRef<int64_t>> swizzle = getSwizzle();
      swizzle &&
      !Layout{{getType().getNumElements()}, llvm::to_vector<16>(*swizzle), {}}
           .isBijective())
    return emitOpError("has a swizzle that does not reach each element once");
  if (getWmma())
    return rank == 2 && has(getWmma(), 5) && hasPairs(getWarps()) &&
                   hasPairs(getTiles())
               ? success()
               : emitOpError("needs a matrix, the 5 entries of wmma, and pairs "
                             "in warps and tiles");
  if (getMfma() ? has(getMfma(), 6) && (*getMfma())[1] > 0 &&
                      has(getWarps(), rank) && has(getTiles(), rank) &&
                      (!getDotOperand() || has(getDotOperand(), 2))
                : getThreadBases() && getRegisterBases())
    return success();
  return emitOpError("needs thread_bases and register_bases, or the 6 entries "
                     "of mfma with warps and tiles for each dimension");
}

LogicalResult LocalStoreOp::verify() {
  return verifySameTile(*this, getBuffer(), getValue());
}
LogicalResult RemoteStoreOp::verify() {
  if (getPred() && !getBarrier())
    return emitOpError("takes a predicate only together with a barrier");
  return verifySameTile(*this, getBuffer(), getValue());
}
LogicalResult RemoteCopyOp::verify() {
  return verifySameTile(*this, getBuffer(), getSource());
}

template <typename Op> static LogicalResult verifyIndexed(Op op, Value values) {
  int64_t rank = shapeOf(op.getBuffer()).size();
  if (op.getIndices().getType().getRank() != rank || op.getAxis() >= rank)
    return op.emitOpError()
           << "needs indices of rank " << rank << " and an axis below that";
  return verifySameElement(op, op.getBuffer(), values);
}

LogicalResult GatherOp::verify() { return verifyIndexed(*this, getResult()); }
LogicalResult ScatterOp::verify() { return verifyIndexed(*this, getValue()); }

LogicalResult BarrierArriveOp::verify() {
  if (getPerWarp() && getPerThread())
    return emitOpError("cannot be both per_warp and per_thread");
  return success();
}

static LogicalResult verifyTile(Operation *op, Value descriptor,
                                ValueRange coordinates, Value buffer = {}) {
  triton::Descriptor tile = *triton::Descriptor::of(descriptor.getType());
  if (coordinates.size() != tile.block.size())
    return op->emitOpError()
           << "has " << coordinates.size()
           << " coordinates for a descriptor of rank " << tile.block.size();
  auto pieces = op->getAttrOfType<DenseI64ArrayAttr>("pieces");
  if (pieces &&
      failed(Pieces::verify(op, tile.block.size(), pieces.asArrayRef())))
    return failure();
  auto box = op->getAttrOfType<DenseI64ArrayAttr>("box");
  if (box && (!pieces || size_t(box.size()) != tile.block.size() ||
              *llvm::min_element(box.asArrayRef()) < 1))
    return op->emitOpError("needs pieces, and a box of their rank");
  // The pieces of a buffer may be narrower or wider than its descriptor's.
  if (buffer && (shapeOf(buffer).drop_back(bool(pieces)) !=
                     ArrayRef(tile.block).drop_back(bool(pieces)) ||
                 bufferTypeOf(buffer).getElementBytes() != tile.elementBytes()))
    return op->emitOpError(
        "needs a buffer of the descriptor's block shape and element size");
  return success();
}

LogicalResult DescriptorLoadOp::verify() {
  return verifyTile(*this, getDescriptor(), getCoordinates(), getBuffer());
}
LogicalResult DescriptorStoreOp::verify() {
  return verifyTile(*this, getDescriptor(), getCoordinates(), getBuffer());
}
LogicalResult DescriptorPrefetchOp::verify() {
  return verifyTile(*this, getDescriptor(), getCoordinates());
}
LogicalResult MakeDescriptorOp::verify() {
  return verifyTile(*this, getResult(), getShape());
}

LogicalResult AsyncLoadOp::verify() {
  if (shapeOf(getPointers()) != shapeOf(getBuffer()) ||
      (getMask() && shapeOf(getMask()) != shapeOf(getBuffer())))
    return emitOpError("needs pointers and a mask of its buffer's shape");
  return success();
}

LogicalResult LocalTransposeOp::verify() {
  BufferType to = getBuffer().getType(), from = getSource().getType();
  if (to.getShape().size() != 2 ||
      !llvm::equal(to.getShape(), llvm::reverse(from.getShape())) ||
      to.getElementType() != from.getElementType())
    return emitOpError("needs buffers [N, M] and [M, N] of one element type");
  return success();
}

LogicalResult BallotOp::verify() {
  if (failed(verifyCompatibleShape(getVote().getType(), getType())))
    return emitOpError("needs a result of its vote's shape");
  return success();
}

static LogicalResult verifyProduct(Operation *op, ArrayRef<int64_t> a,
                                   ArrayRef<int64_t> b, ArrayRef<int64_t> d) {
  if (a.size() != 2 || b.size() != 2 || d.size() != 2 || a[1] != b[0] ||
      d[0] != a[0] || d[1] != b[1])
    return op->emitOpError("needs shapes [M, K], [K, N] and [M, N]");
  constexpr int64_t kWarpGroup = 4, kRows = 64;
  if (warpsAt(op) % kWarpGroup || d[0] % kRows)
    return op->emitOpError()
           << "needs a multiple of " << kWarpGroup << " warps and of " << kRows
           << " rows, but has " << warpsAt(op) << " and " << d[0];
  return success();
}

LogicalResult DotOp::verify() {
  return verifyProduct(*this, shapeOf(getA()), shapeOf(getB()),
                       shapeOf(getAcc()));
}

LogicalResult PiecedDotOp::verify() {
  constexpr int64_t kWarpRows = 16, kColumns = 8, kDepthBits = 256;
  for (ValueRange pieces :
       {ValueRange(getA()), ValueRange(getAcc()),
        ValueRange((*this)->getOperands().slice(getA().size(), 1))})
    if (pieces.empty() || !llvm::all_equal(pieces.getTypes()) ||
        shapeOf(pieces.front()).size() != 2)
      return emitOpError("needs matrices, each in pieces of one type");
  if (failed(Pieces::verify(*this, 2, getAPieces())) ||
      failed(Pieces::verify(*this, 2, getBPieces())))
    return failure();
  Pieces a = Pieces::of(shapeOf(getA().front()), getAPieces());
  Shape b = Pieces::of(shapeOf(getB()), getBPieces()).shape(),
        d{a.shape()[0], b[1]};
  if (failed(verifyProduct(*this, a.shape(), b, d)))
    return failure();
  auto sum = cast<RankedTensorType>(getAcc().front().getType());
  bool inRegisters = !bufferTypeOf(getA().front());
  int64_t rows = warpsAt(*this) * kWarpRows,
          depth = kDepthBits / 8 / getB().getType().getElementBytes();
  if (d[0] % sum.getDimSize(0) || d[1] % sum.getDimSize(1) ||
      sum.getNumElements() * int64_t(getAcc().size()) != d[0] * d[1] ||
      int64_t(getA().size()) != (inRegisters ? a.size() : 1))
    return emitOpError("needs every piece of its tiles in registers");
  if (sum.getDimSize(0) % rows || sum.getDimSize(1) % kColumns ||
      sum.getElementTypeBitWidth() != 32 || b[0] % depth ||
      (inRegisters && (a.piece[0] % rows || a.piece[1] % depth)))
    return emitOpError() << "needs pieces of whole instructions: " << rows
                         << " rows, " << kColumns << " columns of 32 bits, and "
                         << depth << " along K";
  return success();
}
