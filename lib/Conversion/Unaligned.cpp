//===- Unaligned.cpp - Accesses that Triton's own would get wrong ---------===//
//
// An element's offset is the XOR of its window's and its own only if the window
// is aligned, and Triton's loads and stores know no other kind. Otherwise the
// coordinates are added, and each element is accessed by itself. So is each
// element of a buffer whose padding misaligns Triton's vectors, and of a window
// that cuts through a swizzle.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/LayoutNeeds.h"
#include "tlx/Conversion/Lowering.h"
#include "tlx/Triton/Memory.h"

namespace mlir::tlx {

Value Lowering::startIndex(Value buffer) {
  BufferType type = bufferTypeOf(buffer);
  return b.mapBits(b.udiv(buffer, type.getElementBytes()),
                   Layout::of(type).bases);
}

Value Lowering::offsetInTile(Value buffer, Value index) {
  BufferType type = bufferTypeOf(buffer);
  Layout layout = Layout::of(type);
  SmallVector<int64_t> images;
  for (int64_t bit = 1; bit < layout.size(); bit *= 2)
    images.push_back(layout.offsetOf(bit) * type.getElementBytes());
  Value tile = b.bitAnd(buffer, -layout.size() * type.getElementBytes());
  return b.bitOr(tile, b.mapBits(index, images));
}

Value Lowering::isAligned(Value buffer) {
  Shape last(shapeOf(buffer));
  for (int64_t &extent : last)
    --extent;
  int64_t within = flatten(last, Layout::of(bufferTypeOf(buffer)).tile);
  return b.equal(b.bitAnd(startIndex(buffer), within), 0);
}

/// Triton moves up to 16 bytes at once whatever the padding. AMD allows that.
static bool misalignsVectors(Value buffer, const Target &target) {
  constexpr int64_t kVectorBytes = 16;
  BufferType type = bufferTypeOf(buffer);
  Shape padding = Layout::of(type).padding;
  for (size_t i = 1; i < padding.size(); i += 2)
    if (padding[i] * type.getElementBytes() % kVectorBytes)
      return !target.has("amdgcn");
  return false;
}

/// Whether no position of `buffer` suits Triton's own accesses.
static bool goesByElement(Operation *access, Value buffer) {
  if (!cutsSwizzle(Layout::of(bufferTypeOf(buffer)), shapeOf(buffer)))
    return misalignsVectors(buffer, *Kernel::of(access).target);
  warningAt(access)
      << "[warning.slow] this slice cuts through the rows of "
         "its buffer's swizzle, so it is accessed element by "
         "element; take whole repeats of the swizzle to avoid that";
  return true;
}

SmallVector<Value> Lowering::ownPointers(Value addresses) {
  int64_t size = ShapedType::getNumElements(shapeOf(addresses));
  Type pointer =
      triton::llvmPointerType(b.getContext(), triton::kSharedAddressSpace);
  return llvm::map_to_vector(
      elementsOf(addresses, llvm::divideCeil(size, threads())),
      [&](Value address) {
        return b.value(llvmir::kInttoptr, address, pointer);
      });
}

Value Lowering::everyAddress(Value buffer) {
  int64_t size = bufferTypeOf(buffer).getNumElements();
  return addressesOf(buffer, b.range(plainType(size, b.getI32Type())));
}

Value Lowering::loadEach(Value addresses, RankedTensorType type, bool synced) {
  Type bits = b.getIntegerType(type.getElementTypeBitWidth());
  SmallVector<Value> elements = ownPointers(addresses);
  for (Value &element : elements)
    element = b.value(llvmir::kLoad, element, bits);
  if (synced)
    triton::createBarrier(b, kernel.tritonRelease);
  Value flat = tensorOf(elements, plainType(type.getNumElements(), bits));
  Value shaped = b.value(tt::kReshape, flat, plainType(type.getShape(), bits));
  return b.convertLayout(b.bitcast(shaped, type.getElementType()),
                         type.getEncoding());
}

Value Lowering::plainlyFlattened(Value tensor) {
  return flattened(b.convertLayout(
      tensor, plainType(shapeOf(tensor), b.getI32Type()).getEncoding()));
}

void Lowering::storeEach(Value addresses, Value value, bool synced) {
  unsigned bits = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  SmallVector<Value> pointers = ownPointers(addresses),
                     elements =
                         elementsOf(b.asInteger(plainlyFlattened(value), bits),
                                    pointers.size());
  if (synced)
    triton::createBarrier(b, kernel.tritonRelease);
  for (auto [element, pointer] : llvm::zip(elements, pointers))
    b.op(llvmir::kStore, {element, pointer});
  if (synced)
    triton::createBarrier(b, kernel.tritonRelease);
}

Value Lowering::load(LocalLoadOp op, RankedTensorType type) {
  Value buffer = op.getBuffer();
  auto use = [&](Value memDesc) -> SmallVector<Value> {
    annotate(memDesc.getDefiningOp());
    Value value = b.value(ttg::kLocalLoad, memDesc, type);
    return {op.getThreadBases() ? pinned(value) : value};
  };
  auto whole = [&] { return withMemDesc(buffer, type, use); };
  // Triton does not see these accesses, so they have a sync on each side.
  auto each = [&]() -> SmallVector<Value> {
    triton::createBarrier(b, kernel.tritonRelease);
    return {loadEach(everyAddress(buffer), type, /*synced=*/true)};
  };
  if (goesByElement(current, buffer))
    return each().front();
  return unaligned.contains(buffer)
             ? b.ifElse(isAligned(buffer), type, whole, each).front()
             : whole().front();
}

void Lowering::store(Value buffer, Value value) {
  auto use = [&](Value memDesc) -> SmallVector<Value> {
    annotate(memDesc.getDefiningOp());
    return b.op(ttg::kLocalStore, {value, memDesc})->getResults();
  };
  auto whole = [&] { return withMemDesc(buffer, {}, use); };
  auto each = [&] {
    storeEach(everyAddress(buffer), value, /*synced=*/true);
    return SmallVector<Value>();
  };
  if (goesByElement(current, buffer))
    each();
  else if (unaligned.contains(buffer))
    b.ifElse(isAligned(buffer), {}, whole, each);
  else
    whole();
}

} // namespace mlir::tlx
