//===- Addressing.cpp - From byte offsets to addresses and memdescs -------===//

#include "tlx/Conversion/Lowering.h"

namespace mlir::tlx {

constexpr size_t kMaxWindowPositions = 64;

int64_t Lowering::byteOffset(BufferType type, ArrayRef<int64_t> coordinates) {
  Layout layout = Layout::of(type);
  return layout.offsetOf(flatten(coordinates, layout.tile)) *
         type.getElementBytes();
}

/// The byte `offset` into an array of `type`, plus the padding before it.
static Value padded(triton::Builder &b, Value offset, BufferType type) {
  Shape padding = Layout::of(type).padding;
  int64_t bytes = type.getElementBytes();
  Value result = offset;
  for (size_t i = 0; i < padding.size(); i += 2)
    result = b.add(result, b.mul(b.udiv(offset, padding[i] * bytes),
                                 padding[i + 1] * bytes));
  return result;
}

Value Lowering::addressOf(Value handle) { return addressesOf(handle, {}); }

Value Lowering::storageAddress(Value handle) {
  MLIRContext *context = b.getContext();
  Storage storage = storageOf(handle);
  Value fields = b.lowered(storage.memDesc,
                           triton::llvmMemDescType(context, storage.rank));
  Value base = b.extractField(
      fields, 0, triton::llvmPointerType(context, triton::kSharedAddressSpace));
  return b.value(llvmir::kPtrtoint, base, b.getI32Type());
}

Value Lowering::addressesOf(Value handle, Value indices) {
  BufferType type = bufferTypeOf(handle);
  Value offset = handle;
  if (indices) {
    bool adds = unaligned.contains(handle);
    SmallVector<int64_t> images;
    for (int64_t index = 1; index < type.getNumElements(); index *= 2) {
      Shape at = unflatten(index, type.getShape());
      images.push_back(adds ? flatten(at, Layout::of(type).tile)
                            : byteOffset(type, at));
    }
    Value moved = b.mapBits(indices, images);
    offset = adds ? offsetInTile(handle, b.add(startIndex(handle), moved))
                  : b.bitXor(offset, moved);
  }
  if (!type && kernel.target->has("tcgen05")) {
    // From a pointer, LLVM moves an array's offset into the instruction, so
    // that the arrays of one ring share a register.
    Type pointer =
        triton::llvmPointerType(b.getContext(), triton::kSharedAddressSpace);
    Value start = b.value(llvmir::kInttoptr, storageAddress(handle), pointer);
    Value at =
        b.value(llvmir::kGetelementptr, {start, b.add(offset, 0)}, pointer,
                {b.i32sAttr("rawConstantIndices", INT32_MIN),
                 b.getNamedAttr("elem_type", TypeAttr::get(b.getI8Type()))});
    return b.value(llvmir::kPtrtoint, at, b.getI32Type());
  }
  return b.add(storageAddress(handle), type ? padded(b, offset, type) : offset);
}

Value Lowering::indexedAddresses(Value buffer, Value indices, int64_t axis) {
  Value chosen = b.asInteger(flattened(indices), 32),
        position = b.range(cast<RankedTensorType>(chosen.getType()));
  Value index = b.splatLike(b.constant(0), chosen);
  for (auto [dim, extent] : llvm::enumerate(shapeOf(indices))) {
    int64_t stride =
        ShapedType::getNumElements(shapeOf(indices).drop_front(dim + 1));
    Value coordinate = int64_t(dim) == axis
                           ? chosen
                           : b.urem(b.udiv(position, stride), extent);
    index = b.add(b.mul(index, shapeOf(buffer)[dim]), coordinate);
  }
  return addressesOf(buffer, index);
}

/// The whole tile, of `layout`, in which `buffer` starts.
Value Lowering::tileAt(Value buffer, const Layout &layout) {
  BufferType type = bufferTypeOf(buffer);
  Storage storage = storageOf(buffer);
  int64_t bytes = layout.size() * type.getElementBytes();
  Shape array{storage.bytes / bytes};
  llvm::append_range(array, layout.tile);
  Value tiles = b.value(ttg::kMemdescReinterpret, storage.memDesc,
                        memDescType(array, type.getElementType(), layout));
  return b.value(ttg::kMemdescIndex,
                 {tiles, b.udiv(offsetAtUse(buffer), bytes)},
                 memDescType(layout.tile, type.getElementType(), layout));
}

namespace {
/// A window's offset in elements within its tile: `known`, and any of the bits
/// of `unknown`.
struct Position {
  int64_t known = 0, unknown = 0;
};
} // namespace

static Position positionOf(Value buffer, const DenseSet<Value> &unaligned) {
  ArrayRef<int64_t> window = shapeOf(buffer);
  Layout layout = Layout::of(bufferTypeOf(buffer));
  Operation *op = buffer.getDefiningOp();
  if (window == ArrayRef(layout.tile))
    return {};
  if (isa_and_nonnull<TransOp, ReshapeOp, PieceOp>(op))
    return positionOf(op->getOperand(0), unaligned);
  auto slice = dyn_cast_or_null<SliceOp>(op);
  if (slice && unaligned.contains(slice.getSource()))
    slice = nullptr; // Its offsets are added to unknown ones.
  Position position =
      slice ? positionOf(slice.getSource(), unaligned) : Position();
  ArrayRef<int64_t> whole =
      slice ? shapeOf(slice.getSource()) : ArrayRef(layout.tile);
  for (size_t dim = 0; dim < window.size(); ++dim) {
    std::optional<int64_t> start =
        slice ? triton::constantOf(slice.getOffsets()[dim]) : std::nullopt;
    Shape at(window.size());
    for (at[dim] = window[dim]; at[dim] < whole[dim]; at[dim] *= 2) {
      int64_t bit = layout.offsetOf(flatten(at, layout.tile));
      if (!start)
        position.unknown |= bit;
      else if (*start & at[dim])
        position.known |= bit;
    }
  }
  return position;
}

/// The layout of the smallest contiguous part of a tile that holds `window`.
static Layout enclosing(const Layout &layout, Shape window) {
  for (int64_t basis : layout.bases) {
    if (std::optional<Layout> part = layout.window(window))
      return *part;
    for (auto [extent, coordinate] :
         llvm::zip(window, unflatten(basis, layout.tile)))
      extent = std::max<int64_t>(extent, llvm::NextPowerOf2(coordinate));
  }
  return layout;
}

SmallVector<Value> Lowering::withMemDesc(Value buffer, TypeRange results,
                                         Use use) {
  BufferType type = bufferTypeOf(buffer);
  Layout layout = Layout::of(type);
  Position position = positionOf(buffer, unaligned);
  // Triton has no padded layout of one element, so that is half of a pair.
  if (layout.size() == 1 && !layout.padding.empty()) {
    layout.tile.back() = 2;
    layout.bases = {1};
    position.unknown = 1;
  }
  if (std::optional<Layout> own = layout.window(type.getShape());
      own && (layout.padding.empty() || *own == layout))
    return use(tileAt(buffer, *own));

  // Indexing finds the part at run time, which leaves fewer cases to branch on.
  if (position.unknown && layout.padding.empty())
    layout = enclosing(layout, Shape(type.getShape()));
  Value tile = tileAt(buffer, layout);
  auto useAt = [&](int64_t offset) {
    return use(b.value(
        ttg::kMemdescSubslice, tile,
        memDescType(type.getShape(), type.getElementType(), layout),
        b.i32sAttr("offsets", unflatten(layout.indexAt(offset), layout.tile))));
  };
  SmallVector<int64_t> positions{position.known % layout.size()};
  for (int64_t bit = 1; bit < layout.size(); bit *= 2)
    if (position.unknown & bit)
      for (int64_t earlier : SmallVector<int64_t>(positions))
        positions.push_back(earlier | bit);
  if (positions.size() == 1)
    return useAt(positions.front());

  // With a dot on each side of a branch, ptxas 12.8 leaves descriptors unset.
  if (isa<DotOp>(current)) {
    errorAt(current)
        << "a dot cannot read a slice that has gaps in memory at an offset "
           "known only at run time; use a compile-time offset, or index an "
           "array of buffers of the slice's shape";
    failedToLower = true;
    return useAt(0);
  }
  if (positions.size() > kMaxWindowPositions) {
    errorAt(current)
        << "this slice is not contiguous, and its runtime offset has "
        << positions.size() << " possible values; at most "
        << kMaxWindowPositions
        << " work, so use a larger window or tlx.local_gather";
    failedToLower = true;
    return useAt(0);
  }
  Value actual = b.urem(b.udiv(buffer, type.getElementBytes()), layout.size());
  std::function<SmallVector<Value>(size_t)> from =
      [&](size_t i) -> SmallVector<Value> {
    if (i + 1 == positions.size())
      return useAt(positions[i]);
    return b.ifElse(
        b.equal(actual, positions[i]), results,
        [&] { return useAt(positions[i]); }, [&] { return from(i + 1); });
  };
  return from(0);
}

} // namespace mlir::tlx
