//===- Types.h - Triton's types and encodings, in typed form ----*- C++ -*-===//
//
// To MLIR these are opaque text. Only this file's source reads or spells it.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_TRITON_TYPES_H
#define TLX_TRITON_TYPES_H

#include "tlx/Dialect/Layout.h"

namespace mlir::tlx::triton {

constexpr int64_t kGlobalAddressSpace = 1, kSharedAddressSpace = 3;

/// Whether `type` is a `!tt.ptr` or a tensor of them.
bool holdsPointers(Type type);
/// The size of what such a `type` points to: an address if that is no number.
int64_t pointeeBytes(Type type);

/// A `!tt.tensordesc`.
struct Descriptor {
  Shape block;
  Type element;
  int64_t swizzle = 0; // In bytes; 0 too before layouts are inferred.
  /// TMA gives each 4-bit element a byte. `block` then counts those elements.
  bool padsFp4 = false;

  static std::optional<Descriptor> of(Type type);
  int64_t elementBytes() const { return element.getIntOrFloatBitWidth() / 8; }
  /// The type with its shared-memory encoding, as Triton 3.`release` spells it.
  Type type(int64_t release) const;
  /// The type on gfx1250, whose tiles land in `layout`.
  Type typeIn(const Layout &layout) const;
};

/// A `#ttg.blocked` register layout.
struct Blocked {
  Shape sizePerThread, threadsPerWarp, warpsPerCTA, order;

  /// Row-major over the threads. `sizePerThread` defaults to ones.
  static Blocked spread(ArrayRef<int64_t> shape, int64_t warps,
                        int64_t warpSize, ArrayRef<int64_t> sizePerThread = {});
  static std::optional<Blocked> of(Attribute encoding);
  Blocked permuted(ArrayRef<int64_t> permutation) const;
  /// With a new last dimension of 2 that each thread holds whole.
  Blocked paired() const;
  Attribute attr(MLIRContext *context) const;
};

constexpr int64_t kNoDim = -1;

/// Of a `#ttg.linear`, or a slice of one: the dimension along which each bit of
/// a lane's and a warp's number steps. `kNoDim` where threads hold copies.
struct ThreadDims {
  Shape lanes, warps;

  static std::optional<ThreadDims> of(Attribute encoding);
};

/// False if each element of a tensor of this `type` is in only one thread.
bool mayHaveCopies(RankedTensorType type);

Attribute sliceEncoding(int64_t dim, Attribute parent);
Attribute dotOperandEncoding(int64_t operand, Attribute parent,
                             int64_t kWidth = 0);
Attribute wgmmaEncoding(MLIRContext *context, ArrayRef<int64_t> warps,
                        ArrayRef<int64_t> instruction);
/// `mfma` is as in `tlx.require_layout`.
Attribute mfmaEncoding(MLIRContext *context, ArrayRef<int64_t> mfma,
                       ArrayRef<int64_t> warps, ArrayRef<int64_t> tiles);
/// `wmma`, `warps` and `tiles` are as there too.
Attribute wmmaEncoding(MLIRContext *context, ArrayRef<int64_t> wmma,
                       ArrayRef<int64_t> warps, ArrayRef<int64_t> tiles);
bool isDotOperandEncoding(Attribute encoding);
/// Bases are row-major indices into `shape`.
Attribute linearEncoding(MLIRContext *context, ArrayRef<int64_t> shape,
                         ArrayRef<int64_t> registers, ArrayRef<int64_t> lanes,
                         ArrayRef<int64_t> warps);
/// The same for `op`'s result, given the bases of a thread's number.
Attribute linearEncoding(Operation *op, ArrayRef<int64_t> registers,
                         ArrayRef<int64_t> threads);

/// A `!ttg.memdesc` of `shape` in shared memory: a window of `layout`'s tile,
/// the tile, or with one more dimension an array of tiles. One for `lds`
/// has none of NVIDIA's encodings.
Type memDescType(ArrayRef<int64_t> shape, Type element, const Layout &layout,
                 bool lds = false);
/// The shape and element of a `!ttg.memdesc` of numbers; null for other types.
RankedTensorType memDescTile(Type type);
/// A swizzled memdesc's dimensions, fastest first. Empty for any other layout.
Shape swizzleOrder(Type type);
/// Triton's number for a modifier such as ".cg", or for none.
int64_t cacheModifier(StringRef modifier);
/// The `cachePolicy` of Triton 3.9 for a modifier such as ".cg".
Attribute cachePolicy(MLIRContext *context, StringRef modifier);
Type asyncTokenType(MLIRContext *context);

/// What Triton lowers values to.
Type llvmPointerType(MLIRContext *context, int64_t addressSpace);
Type llvmMemDescType(MLIRContext *context, int64_t rank);
Type llvmTensorType(Type element, int64_t perThread);
Type llvmArrayType(Type element, int64_t size);
Attribute llvmLinkage(MLIRContext *context, StringRef kind);

} // namespace mlir::tlx::triton

#endif
