//===- Types.cpp - Triton's types and encodings, in typed form ------------===//

#include "tlx/Triton/Types.h"
#include "mlir/AsmParser/AsmParser.h"
#include "tlx/Dialect/Kernel.h"
#include "tlx/Dialect/Swizzle.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace mlir::tlx::triton {

template <typename T> static std::string text(T printable) {
  std::string result;
  llvm::raw_string_ostream(result) << printable;
  return result;
}

static std::string list(ArrayRef<int64_t> values) {
  return formatv("[{0}]", llvm::make_range(values.begin(), values.end()));
}

static std::string extents(ArrayRef<int64_t> shape) {
  return formatv("{0:$[x]}", llvm::make_range(shape.begin(), shape.end()));
}

/// Row-major indices into `shape`, as a list of coordinate vectors.
static std::string vectors(ArrayRef<int64_t> bases, ArrayRef<int64_t> shape) {
  SmallVector<std::string> parts;
  for (int64_t basis : bases)
    parts.push_back(list(unflatten(basis, shape)));
  return "[" + llvm::join(parts, ", ") + "]";
}

static Type opaqueType(MLIRContext *context, StringRef dialect,
                       const std::string &body) {
  return OpaqueType::get(StringAttr::get(context, dialect), body);
}

static Attribute opaqueAttr(MLIRContext *context, const std::string &body,
                            StringRef dialect = "ttg") {
  return OpaqueAttr::get(StringAttr::get(context, dialect), body,
                         NoneType::get(context));
}

/// What follows `!tt.<name><` in `type`, up to the closing bracket.
static std::optional<StringRef> parametersOf(Type type, StringRef name) {
  auto opaque = dyn_cast<OpaqueType>(type);
  if (!opaque || opaque.getDialectNamespace() != "tt")
    return std::nullopt;
  StringRef body = opaque.getTypeData();
  if (!body.consume_front(name) || !body.consume_front("<") ||
      !body.consume_back(">"))
    return std::nullopt;
  return body;
}

bool holdsPointers(Type type) {
  return parametersOf(getElementTypeOrSelf(type), "ptr").has_value();
}

int64_t pointeeBytes(Type type) {
  constexpr int64_t kAddressBytes = 8;
  std::optional<StringRef> body =
      parametersOf(getElementTypeOrSelf(type), "ptr");
  Type pointee =
      body ? parseType(body->split(',').first, type.getContext()) : Type();
  return pointee && pointee.isIntOrFloat()
             ? llvm::divideCeil(pointee.getIntOrFloatBitWidth(), 8)
             : kAddressBytes;
}

static std::string mmaEncoding(MmaFormat format, int64_t elementBytes,
                               size_t rank, bool padsFp4 = false) {
  return formatv(
      "#ttg.nvmma_shared<{{swizzlingByteWidth = {0}, transposed = {1}, "
      "elementBitWidth = {2}, {3}rank = {4}}>",
      format.swizzle, format.transposed, elementBytes * 8,
      padsFp4 ? "fp4Padded = true, " : "", rank);
}

std::optional<Descriptor> Descriptor::of(Type type) {
  std::optional<StringRef> body = parametersOf(type, "tensordesc");
  if (!body)
    return std::nullopt;
  if (body->consume_front("tensor<")) // Up to Triton 3.7.
    body->consume_back(">");
  Descriptor result;
  auto [tile, layout] = body->split(',');
  for (int64_t extent, size = 1;
       !tile.consumeInteger(10, extent) && tile.consume_front("x");
       size *= extent) {
    if (extent < 1 || extent > kMaxBytes / size || !llvm::isPowerOf2_64(extent))
      return std::nullopt;
    result.block.push_back(extent);
  }
  result.element = parseType(tile, type.getContext());
  if (result.block.empty() || !result.element ||
      !result.element.isIntOrFloat() ||
      !llvm::is_contained({8u, 16u, 32u, 64u},
                          result.element.getIntOrFloatBitWidth()))
    return std::nullopt;
  result.padsFp4 = layout.contains("fp4Padded = true");
  result.block.back() <<= result.padsFp4;
  (void)layout.split("swizzlingByteWidth = ")
      .second.consumeInteger(10, result.swizzle);
  if (!llvm::is_contained({0, 32, 64, 128}, result.swizzle) ||
      result.swizzle > result.block.back() * result.elementBytes())
    return std::nullopt;
  return result;
}

Type Descriptor::type(int64_t release) const {
  Shape stored = block;
  stored.back() >>= padsFp4;
  std::string body = formatv(
      "{0}x{1}, {2}", extents(stored), text(element),
      mmaEncoding({swizzle, false}, elementBytes(), block.size(), padsFp4));
  if (release < 8)
    body = "tensor<" + body + ">";
  return opaqueType(element.getContext(), "tt", "tensordesc<" + body + ">");
}

Blocked Blocked::spread(ArrayRef<int64_t> shape, int64_t warps,
                        int64_t warpSize, ArrayRef<int64_t> sizePerThread) {
  size_t rank = shape.size();
  Blocked layout{sizePerThread.empty() ? Shape(rank, 1) : Shape(sizePerThread),
                 Shape(rank),
                 Shape(rank),
                 {}};
  for (size_t dim = rank; dim-- > 0;) {
    // The first dimension takes all that is left, even if threads then repeat.
    int64_t wanted =
        dim ? std::max<int64_t>(1, shape[dim] / layout.sizePerThread[dim])
            : warps * warpSize;
    warpSize /= layout.threadsPerWarp[dim] = std::min(wanted, warpSize);
    warps /= layout.warpsPerCTA[dim] =
        std::min(wanted / layout.threadsPerWarp[dim], warps);
    layout.order.push_back(dim);
  }
  return layout;
}

/// The text of a `#ttg.<name><...>`.
static std::optional<StringRef> encodingBody(Attribute attr, StringRef name) {
  auto opaque = dyn_cast_or_null<OpaqueAttr>(attr);
  if (!opaque || opaque.getAttrData().split('<').first != name)
    return std::nullopt;
  return opaque.getAttrData();
}

bool isDotOperandEncoding(Attribute encoding) {
  return encodingBody(encoding, "dot_op").has_value();
}

std::optional<Blocked> Blocked::of(Attribute encoding) {
  std::optional<StringRef> body = encodingBody(encoding, "blocked");
  if (!body)
    return std::nullopt;
  auto field = [&](StringRef name) {
    Shape values;
    StringRef rest = body->split((name + " = [").str()).second;
    for (int64_t value; !rest.consumeInteger(10, value);
         rest.consume_front(", "))
      values.push_back(value);
    return values;
  };
  return Blocked{field("sizePerThread"), field("threadsPerWarp"),
                 field("warpsPerCTA"), field("order")};
}

std::optional<ThreadDims> ThreadDims::of(Attribute encoding) {
  auto opaque = dyn_cast_or_null<OpaqueAttr>(encoding);
  StringRef body = opaque ? opaque.getAttrData().split("linear<{").second : "";
  if (body.empty())
    return std::nullopt;
  auto field = [&](StringRef name) {
    Shape dims;
    StringRef rest = body.split((name + " = [").str()).second;
    for (; rest.consume_front("["); rest.consume_front(", ")) {
      dims.push_back(kNoDim);
      for (int64_t dim = 0, step; !rest.consumeInteger(10, step);
           rest.consume_front(", "), ++dim)
        dims.back() = step ? dim : dims.back();
      rest.consume_front("]");
    }
    return dims;
  };
  return ThreadDims{field("lane"), field("warp")};
}

bool mayHaveCopies(RankedTensorType type) {
  Attribute encoding = type.getEncoding();
  if (auto dims = ThreadDims::of(encoding); encodingBody(encoding, "linear"))
    return !dims || llvm::is_contained(dims->lanes, kNoDim) ||
           llvm::is_contained(dims->warps, kNoDim);
  std::optional<Blocked> layout = Blocked::of(encoding);
  if (!layout)
    return true;
  for (auto [extent, own, lanes, warps] :
       llvm::zip(type.getShape(), layout->sizePerThread, layout->threadsPerWarp,
                 layout->warpsPerCTA))
    if (own * lanes * warps > extent)
      return true;
  return false;
}

Blocked Blocked::permuted(ArrayRef<int64_t> permutation) const {
  Blocked result;
  for (auto [position, dim] : llvm::enumerate(permutation)) {
    result.sizePerThread.push_back(sizePerThread[dim]);
    result.threadsPerWarp.push_back(threadsPerWarp[dim]);
    result.warpsPerCTA.push_back(warpsPerCTA[dim]);
    result.order.push_back(llvm::find(permutation, order[position]) -
                           permutation.begin());
  }
  return result;
}

Blocked Blocked::paired() const {
  Blocked result = *this;
  result.sizePerThread.push_back(2);
  result.threadsPerWarp.push_back(1);
  result.warpsPerCTA.push_back(1);
  result.order.insert(result.order.begin(), order.size());
  return result;
}

Attribute Blocked::attr(MLIRContext *context) const {
  return opaqueAttr(
      context, formatv("blocked<{{sizePerThread = {0}, threadsPerWarp = {1}, "
                       "warpsPerCTA = {2}, order = {3}}>",
                       list(sizePerThread), list(threadsPerWarp),
                       list(warpsPerCTA), list(order)));
}

Attribute sliceEncoding(int64_t dim, Attribute parent) {
  return opaqueAttr(
      parent.getContext(),
      formatv("slice<{{dim = {0}, parent = {1}}>", dim, text(parent)));
}

Attribute dotOperandEncoding(int64_t operand, Attribute parent,
                             int64_t kWidth) {
  std::string width = kWidth ? formatv(", kWidth = {0}", kWidth).str() : "";
  return opaqueAttr(parent.getContext(),
                    formatv("dot_op<{{opIdx = {0}, parent = {1}{2}}>", operand,
                            text(parent), width));
}

Attribute wgmmaEncoding(MLIRContext *context, ArrayRef<int64_t> warps,
                        ArrayRef<int64_t> instruction) {
  return opaqueAttr(context,
                    formatv("nvidia_mma<{{versionMajor = 3, versionMinor = 0, "
                            "warpsPerCTA = {0}, instrShape = {1}}>",
                            list(warps), list(instruction)));
}

Attribute mfmaEncoding(MLIRContext *context, ArrayRef<int64_t> mfma,
                       ArrayRef<int64_t> warps, ArrayRef<int64_t> tiles) {
  return opaqueAttr(
      context,
      formatv("amd_mfma<{{version = {0}, warpsPerCTA = {1}, instrShape = {2}, "
              "isTransposed = {3}, tilesPerWarp = {4}, elementBitWidth = {5}}>",
              mfma[0], list(warps), list(mfma.slice(1, 3)), mfma[4] != 0,
              list(tiles), mfma[5]));
}

Attribute wmmaEncoding(MLIRContext *context, ArrayRef<int64_t> wmma,
                       ArrayRef<int64_t> warps, ArrayRef<int64_t> tiles) {
  auto pairs = [](ArrayRef<int64_t> numbers) {
    SmallVector<std::string> parts;
    for (; !numbers.empty(); numbers = numbers.drop_front(2))
      parts.push_back(list(numbers.take_front(2)));
    return "[" + llvm::join(parts, ", ") + "]";
  };
  return opaqueAttr(
      context, formatv("amd_wmma<{{version = {0}, isTranspose = {1}, ctaLayout "
                       "= {{register = {2}, warp = {3}}, instrShape = {4}}>",
                       wmma[0], wmma[4] != 0, pairs(tiles), pairs(warps),
                       list(wmma.slice(1, 3))));
}

Attribute linearEncoding(MLIRContext *context, ArrayRef<int64_t> shape,
                         ArrayRef<int64_t> registers, ArrayRef<int64_t> lanes,
                         ArrayRef<int64_t> warps) {
  return opaqueAttr(
      context,
      formatv("linear<{{register = {0}, lane = {1}, warp = {2}, block = []}>",
              vectors(registers, shape), vectors(lanes, shape),
              vectors(warps, shape)));
}

Attribute linearEncoding(Operation *op, ArrayRef<int64_t> registers,
                         ArrayRef<int64_t> threads) {
  ArrayRef<int64_t> lanes = threads.take_front(llvm::Log2_64(warpSizeAt(op)));
  return linearEncoding(op->getContext(), shapeOf(op->getResult(0)), registers,
                        lanes, threads.drop_front(lanes.size()));
}

static std::string sharedEncoding(const Layout &layout, int64_t elementBytes,
                                  bool lds) {
  size_t rank = layout.tile.size();
  if (!layout.padding.empty()) {
    SmallVector<std::string> pairs;
    for (size_t i = 0; i < layout.padding.size(); i += 2)
      pairs.push_back(
          formatv("{0}:+{1}", layout.padding[i], layout.padding[i + 1]));
    return formatv("#ttg.padded_shared<[{0}] {{offset = {1}, block = []}>",
                   llvm::join(pairs, ", "), vectors(layout.bases, layout.tile));
  }
  if (std::optional<MmaFormat> format = layout.asMma(elementBytes);
      format && format->swizzle && !lds)
    return mmaEncoding(*format, elementBytes, rank);
  // Direct copies to LDS take a swizzle only as a `swizzled_shared`.
  std::optional<Swizzle> swizzle = lds ? Swizzle::of(layout) : std::nullopt;
  if (!lds && layout == Layout::rowMajor(layout.tile))
    swizzle = Swizzle::along(rank - 1, rank);
  if (swizzle)
    return formatv("#ttg.swizzled_shared<{{vec = {0}, perPhase = {1}, maxPhase "
                   "= {2}, order = {3}}>",
                   swizzle->vec, swizzle->perPhase, swizzle->maxPhase,
                   list(swizzle->order));
  return formatv("#ttg.shared_linear<{{offset = {0}}, alignment = 16>",
                 vectors(layout.bases, layout.tile));
}

Type Descriptor::typeIn(const Layout &layout) const {
  return opaqueType(
      element.getContext(), "tt",
      formatv("tensordesc<{0}x{1}, {2}>", extents(block), text(element),
              sharedEncoding(layout, elementBytes(), /*lds=*/true)));
}

Type memDescType(ArrayRef<int64_t> shape, Type element, const Layout &layout,
                 bool lds) {
  bool isWindow =
      shape.size() == layout.tile.size() && shape != ArrayRef(layout.tile);
  return opaqueType(
      element.getContext(), "ttg",
      formatv("memdesc<{0}x{1}, {2}, #ttg.shared_memory, mutable{3}>",
              extents(shape), text(element),
              sharedEncoding(layout, element.getIntOrFloatBitWidth() / 8, lds),
              isWindow ? ", " + extents(layout.tile) : ""));
}

RankedTensorType memDescTile(Type type) {
  auto opaque = dyn_cast<OpaqueType>(type);
  StringRef tile = opaque ? opaque.getTypeData().split(',').first : "";
  if (!tile.consume_front("memdesc<") || tile.contains('!'))
    return {};
  auto tensor = dyn_cast_or_null<RankedTensorType>(
      parseType(("tensor<" + tile + ">").str(), type.getContext()));
  return tensor && tensor.hasStaticShape() &&
                 tensor.getElementType().isIntOrFloat()
             ? tensor
             : nullptr;
}

Shape swizzleOrder(Type type) {
  auto opaque = dyn_cast<OpaqueType>(type);
  StringRef body = opaque ? opaque.getTypeData() : "";
  StringRef rest =
      body.split("swizzled_shared<").second.split("order = [").second;
  Shape order;
  for (int64_t dim; !rest.consumeInteger(10, dim); rest.consume_front(", "))
    order.push_back(dim);
  return order;
}

int64_t cacheModifier(StringRef modifier) {
  return modifier == ".ca"   ? 2
         : modifier == ".cg" ? 3
         : modifier == ".cv" ? 7
                             : 1;
}

Attribute cachePolicy(MLIRContext *context, StringRef modifier) {
  return opaqueAttr(
      context,
      "cache_policy<cache_modifier = " + modifier.drop_front().str() +
          ", eviction_policy = evict_normal>",
      "tt");
}

Type asyncTokenType(MLIRContext *context) {
  return opaqueType(context, "ttg", "async.token");
}

Type llvmPointerType(MLIRContext *context, int64_t addressSpace) {
  return opaqueType(context, "llvm",
                    addressSpace ? formatv("ptr<{0}>", addressSpace).str()
                                 : "ptr");
}

static Type llvmStructType(MLIRContext *context, ArrayRef<std::string> fields) {
  return opaqueType(context, "llvm",
                    "struct<(" + llvm::join(fields, ", ") + ")>");
}

Type llvmMemDescType(MLIRContext *context, int64_t rank) {
  SmallVector<std::string> fields(
      rank + 1, "i32"); // A base, then an offset per dimension.
  fields.front() = "ptr<3>";
  return llvmStructType(context, fields);
}

Type llvmArrayType(Type element, int64_t size) {
  return opaqueType(element.getContext(), "llvm",
                    formatv("array<{0} x {1}>", size, text(element)));
}

Attribute llvmLinkage(MLIRContext *context, StringRef kind) {
  return opaqueAttr(context, "linkage<" + kind.str() + ">", "llvm");
}

Type llvmTensorType(Type element, int64_t perThread) {
  return llvmStructType(element.getContext(),
                        SmallVector<std::string>(perThread, text(element)));
}

} // namespace mlir::tlx::triton
