//===- Types.cpp - The dialect's types and attributes ---------------------===//

#include "mlir/IR/DialectImplementation.h"
#include "tlx/Dialect/Layout.h"

using namespace mlir;
using namespace mlir::tlx;

#define GET_ATTRDEF_CLASSES
#include "tlx/Dialect/Attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "tlx/Dialect/Types.cpp.inc"

void TLXDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "tlx/Dialect/Attrs.cpp.inc"
      >();
}

void TLXDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "tlx/Dialect/Types.cpp.inc"
      >();
}

using ErrorFn = function_ref<InFlightDiagnostic()>;

LogicalResult mlir::tlx::verifyShape(ErrorFn error, ArrayRef<int64_t> shape) {
  constexpr unsigned kMaxBits = 26; // Keeps byte offsets within 32 bits.
  unsigned bits = 0;
  for (int64_t extent : shape) {
    if (extent <= 0 || !llvm::isPowerOf2_64(extent))
      return error() << "extent " << extent << " is not a power of two";
    bits += llvm::Log2_64(extent);
  }
  if (shape.empty() || bits > kMaxBits)
    return error() << "a tile has one or more dimensions and at most 2^"
                   << kMaxBits << " elements";
  return success();
}

static ParseResult parseList(AsmParser &parser, DenseI64ArrayAttr &list) {
  list =
      dyn_cast_or_null<DenseI64ArrayAttr>(DenseI64ArrayAttr::parse(parser, {}));
  return success(list != nullptr);
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  DenseI64ArrayAttr tile, bases,
      padding = parser.getBuilder().getDenseI64ArrayAttr({});
  auto field = [&](StringRef name, DenseI64ArrayAttr &list) {
    return parser.parseKeyword(name) || parser.parseEqual() ||
           parseList(parser, list);
  };
  if (parser.parseLess() || field("tile", tile) || parser.parseComma() ||
      field("bases", bases) ||
      (succeeded(parser.parseOptionalComma()) && field("padding", padding)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<LayoutAttr>(start, parser.getContext(), tile, bases,
                                       padding);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<tile = ";
  getTile().print(printer);
  printer << ", bases = ";
  getBases().print(printer);
  if (!getPadding().empty()) {
    printer << ", padding = ";
    getPadding().print(printer);
  }
  printer << ">";
}

LogicalResult LayoutAttr::verify(ErrorFn error, DenseI64ArrayAttr tile,
                                 DenseI64ArrayAttr bases,
                                 DenseI64ArrayAttr padding) {
  if (failed(verifyShape(error, tile)))
    return failure();
  Layout layout{Shape(tile.asArrayRef()), {}, {}};
  layout.bases.assign(bases.asArrayRef().begin(), bases.asArrayRef().end());
  if (!layout.isBijective())
    return error() << "the bases must give each element of the tile one offset";
  auto isPowerOfTwo = [](int64_t n) {
    return n > 0 && n <= kMaxBytes && llvm::isPowerOf2_64(n);
  };
  if (padding.size() % 2 || !llvm::all_of(padding.asArrayRef(), isPowerOfTwo))
    return error() << "padding must list pairs of powers of two";
  return success();
}

Type BufferType::parse(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  LayoutAttr layout;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) ||
      (succeeded(parser.parseOptionalComma()) &&
       parser.parseAttribute(layout)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<BufferType>(start, parser.getContext(),
                                       ArrayRef(shape), element, layout);
}

void BufferType::print(AsmPrinter &printer) const {
  printer << "<";
  for (int64_t extent : getShape())
    printer << extent << "x";
  printer << getElementType();
  if (getLayout())
    printer << ", " << getLayout();
  printer << ">";
}

LogicalResult BufferType::verify(ErrorFn error, ArrayRef<int64_t> shape,
                                 Type element, LayoutAttr layout) {
  if (failed(verifyShape(error, shape)))
    return failure();
  if (!element.isIntOrFloat() ||
      !llvm::is_contained({8u, 16u, 32u, 64u}, element.getIntOrFloatBitWidth()))
    return error() << "a buffer holds integers or floats of 8 to 64 bits, not "
                   << element;
  if (layout &&
      !llvm::equal(shape, layout.getTile().asArrayRef(), std::less_equal<>()))
    return error() << "the buffer does not fit its layout's tile";
  return success();
}

LogicalResult ArrayType::verify(ErrorFn error, int64_t size, Type slot) {
  constexpr int64_t kMaxSlots = 1 << 20;
  if (size < 1 || size > kMaxSlots ||
      !isa<BufferType, BarrierType, TmemType>(slot))
    return error() << "an array holds 1 to " << kMaxSlots
                   << " buffers or barriers";
  if (auto buffer = dyn_cast<BufferType>(slot);
      buffer && size * buffer.getBytes() > kMaxBytes)
    return error() << "an array takes at most 2^29 bytes";
  return success();
}

BufferType mlir::tlx::bufferTypeOf(Value value) {
  auto array = dyn_cast<ArrayType>(value.getType());
  return dyn_cast<BufferType>(array ? array.getSlotType() : value.getType());
}

ArrayRef<int64_t> mlir::tlx::shapeOf(Value value) {
  if (auto tensor = dyn_cast<RankedTensorType>(value.getType()))
    return tensor.getShape();
  if (auto tmem = dyn_cast<TmemType>(value.getType()))
    return tmem.getShape();
  return bufferTypeOf(value).getShape();
}
