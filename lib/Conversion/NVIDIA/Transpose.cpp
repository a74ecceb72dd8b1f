//===- Transpose.cpp - Transposing bytes with ldmatrix and stmatrix -------===//
//
// Both instructions move matrices of 8 chunks of 16 bytes, a lane giving the
// address of each chunk, and `ldmatrix.trans` transposes pairs of bytes. Let s0
// to s3 and d0 to d3 be the index bits that step through a chunk of the source
// and of the destination. Two matrices make one 16 x 16 block:
//
//                    chunks      matrix   a register's bytes   lanes
//   ldmatrix.trans   d0 d2 d3    d1       s0 d0                d2 d3 s1 s2 s3
//   stmatrix         s1 s2 s3    s0       d0 d1                d2 d3 s1 s2 s3
//
// So the lanes agree, and two `prmt`s sort the 8 bytes that each one holds.
//
// A swizzle spreads 8 neighbouring rows over the banks, but these 8 chunks are
// no neighbours, and would conflict in pairs. So half of them change places
// with those of the other matrix. The lanes that this affects use another
// selector in their `prmt`s, which costs nothing.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Transposes.h"
#include "tlx/Conversion/NVIDIA.h"

namespace mlir::tlx {

constexpr int64_t kChunkBytes = 16, kChunks = 8; // Together, all 32 banks.
constexpr int64_t kRegisters = 4;                // Of one instruction.
// ptxas moves no load over a store, so some are written ahead of them. With
// more, a task of 24 registers could not transpose.
constexpr size_t kLoadsInFlight = 2;

namespace {
/// How a warp addresses one of the buffers.
struct Side {
  /// For each bit of a lane's number: the chunk's three, and the matrix's.
  Shape offsets;
  /// The chunk's bit that also leads to the other matrix, if any does.
  std::optional<size_t> skewed;

  explicit Side(Shape plain) : offsets(plain) {
    for (size_t bit = 0; bit + 1 < plain.size(); ++bit) {
      Side other = *this;
      other.offsets = plain;
      other.offsets[bit] ^= plain.back();
      other.skewed = bit;
      if (other.banks() > banks())
        *this = other;
    }
  }

  /// How many groups of banks one matrix reaches.
  int banks() const {
    unsigned reached = 0;
    for (int64_t chunk = 0; chunk < kChunks; ++chunk)
      reached |= 1 << combined(offsets, chunk) / kChunkBytes % kChunks;
    return llvm::popcount(reached);
  }

  static int64_t combined(ArrayRef<int64_t> images, int64_t bits) {
    int64_t result = 0;
    for (auto [bit, image] : llvm::enumerate(images))
      result ^= (bits >> bit & 1) * image;
    return result;
  }
};
} // namespace

/// The bits in which the offset of a window of this type can differ from its
/// tile's.
static int64_t positionBits(BufferType type) {
  Layout layout = Layout::of(type);
  int64_t bits = 0;
  for (auto [dim, extent] : llvm::enumerate(type.getShape())) {
    Shape at(layout.tile.size());
    for (at[dim] = extent; at[dim] < layout.tile[dim]; at[dim] *= 2)
      bits |= layout.offsetOf(flatten(at, layout.tile));
  }
  return bits;
}

static SmallVector<Value> loadMatrices(triton::Builder &b, Value address) {
  Type word = b.getI32Type();
  Value all = b.inlineAsm("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 "
                          "{$0, $1, $2, $3}, [$4];",
                          "=r,=r,=r,=r,r,~{memory}", address,
                          triton::llvmTensorType(word, kRegisters))
                  ->getResult(0);
  return llvm::map_to_vector(llvm::seq(kRegisters), [&](int64_t position) {
    return b.extractField(all, position, word);
  });
}

static void storeMatrices(triton::Builder &b, Value address,
                          ArrayRef<Value> loaded, ArrayRef<Value> selectors) {
  Ptx store(b);
  SmallVector<std::string> names;
  for (int64_t first = 0; first < kRegisters; first += 2) {
    for (Value selector : selectors) {
      Ptx sort(b, b.getI32Type());
      std::string low = sort[loaded[first]], high = sort[loaded[first + 1]];
      sort << "prmt.b32 $0, " + low + ", " + high + ", " + sort[selector];
      names.push_back(store[sort.compute()]);
    }
  }
  store << "stmatrix.sync.aligned.m8n8.x4.shared.b16 [" + store[address] +
               "], {" + llvm::join(names, ", ") + "}";
  store.emit();
}

bool NvidiaLowering::lowerTranspose(LocalTransposeOp op) {
  std::optional<ByteTranspose> bits = ByteTranspose::of(op);
  if (!bits)
    return false;
  OpOperand &source = op.getSourceMutable(), &buffer = op.getBufferMutable();
  auto offsetsIn = [&](OpOperand &side, ArrayRef<int64_t> indices) {
    return Shape(llvm::map_range(indices, [&](int64_t index) {
      Shape at = unflatten(index, shapeOf(source.get()));
      if (&side == &buffer)
        std::swap(at[0], at[1]);
      return byteOffset(bufferTypeOf(side.get()), at);
    }));
  };
  ArrayRef<int64_t> s = bits->source, d = bits->destination;
  Side load(offsetsIn(source, {d[0], d[2], d[3], d[1]})),
      store(offsetsIn(buffer, {s[1], s[2], s[3], s[0]}));

  // Each half of a warp takes a block at a time. In a small tile some take the
  // same, and write the same bytes.
  ArrayRef<int64_t> blocks = bits->blocks;
  size_t atOnce =
      std::min<size_t>(blocks.size(), llvm::Log2_64(warpsAt(op) * 2));
  int64_t steps = int64_t(1) << (blocks.size() - atOnce);
  Value thread = threadInTask();
  auto addresses = [&](OpOperand &side, Shape images) {
    llvm::append_range(images, offsetsIn(side, blocks.take_front(atOnce)));
    int64_t varying = positionBits(bufferTypeOf(side.get()));
    for (int64_t image : images)
      varying |= image;
    Value first = b.bitXor(b.mapBits(thread, images), side.get()),
          base = storageAddress(side.get());
    Shape later = offsetsIn(side, blocks.drop_front(atOnce));
    return llvm::map_to_vector(llvm::seq(steps), [&](int64_t step) {
      // What is added becomes the instruction's immediate offset.
      int64_t offset = Side::combined(later, step);
      return b.add(b.add(base, b.bitXor(first, offset & varying)),
                   offset & ~varying);
    });
  };
  SmallVector<Value> from = addresses(source, load.offsets),
                     to = addresses(buffer, store.offsets);

  // A selector has a digit for each byte of the result, whose bits are s0, d0
  // and the matrix of the loaded byte.
  constexpr int64_t kFirstRow = 0x6420, kOtherRow = 0x1111,
                    kOtherMatrix = 0x4444, kOddBytes = 0xf0f0;
  int64_t common = kFirstRow;
  Shape byLane(5);
  if (load.skewed == 0)
    common ^= kOtherMatrix & kOddBytes;
  else if (load.skewed)
    byLane[*load.skewed - 1] = kOtherMatrix;
  if (store.skewed)
    byLane[*store.skewed + 2] = kOtherRow;
  Value selector = b.bitXor(b.mapBits(thread, byLane), common);
  SmallVector<Value> selectors{selector, b.bitXor(selector, kOtherRow)};

  bool overlaps = mayOverlap(source.get(), buffer.get());
  SmallVector<SmallVector<Value>> loaded;
  for (auto [step, address] : llvm::enumerate(to)) {
    while (loaded.size() < from.size() &&
           (overlaps || loaded.size() < step + kLoadsInFlight))
      loaded.push_back(loadMatrices(b, from[loaded.size()]));
    if (overlaps && !step)
      triton::createBarrier(b, kernel.tritonRelease);
    storeMatrices(b, address, loaded[step], selectors);
  }
  return true;
}

} // namespace mlir::tlx
