//===- Lowering.cpp - The driver, and storage, views, loads and stores ----===//

#include "tlx/Conversion/Lowering.h"
#include "mlir/Transforms/RegionUtils.h"
#include "tlx/Analysis/Tiles.h"
#include "tlx/Triton/Memory.h"

namespace mlir::tlx {

constexpr int64_t kStorageGranule = 16;

void moveWorker(TaskOp worker, Region &body, ArrayRef<Value> captures,
                StringRef terminator) {
  triton::Builder b(worker);
  SetVector<Value> outer;
  getUsedValuesDefinedAbove(worker->getRegions(), outer);
  body.takeBody(worker.getRegion());
  IRMapping inner;
  for (Value capture : captures)
    inner.map(capture, body.addArgument(capture.getType(), capture.getLoc()));
  b.setInsertionPointToStart(&body.front());
  for (Value value : outer)
    if (!inner.contains(value))
      b.clone(*value.getDefiningOp(), inner);
  body.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(inner.lookupOrDefault(operand.get()));
  });
  b.setInsertionPointToEnd(&body.front());
  b.op(terminator);
}

Lowering::Lowering(ModuleOp module)
    : module(module), kernel(Kernel::of(module)), b(module),
      memory(ValueClasses::byMemory(module)),
      unaligned(mayBeUnaligned(module)) {}

LogicalResult Lowering::checkPlanned() {
  bool planned = true;
  auto require = [&](bool condition, Value value, StringRef pass) {
    if (planned && !condition)
      emitError(value.getLoc()) << "run " << pass << " before lowering";
    planned &= condition;
  };
  DenseSet<Value> stored;
  module.walk([&](StorageOp storage) {
    require(storage.getSize() && storage.getAlignment(), storage,
            "tlx-plan-storage");
    stored.insert(memory.leader(storage));
  });
  for (Operation *op : opsIn(module))
    if (isa<TmemAllocOp, TmemStorageOp>(op)) // Their lowering checks them.
      stored.insert(memory.leader(op->getResult(0)));
  forEachValue(module, [&](Value value) {
    BufferType buffer = bufferTypeOf(value);
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    require(!buffer || buffer.getLayout(), value, "tlx-infer-layouts");
    require(!isHandle(value.getType()) || stored.contains(memory.leader(value)),
            value, "tlx-plan-storage");
    require(!tensor || tensor.getEncoding(), value,
            "tlx-assign-register-layouts");
  });
  return success(planned);
}

LogicalResult Lowering::run() {
  if (failed(checkPlanned()))
    return failure();
  SmallVector<Operation *> ops;
  module.walk([&](StorageOp storage) { ops.push_back(storage); });
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa_and_nonnull<TLXDialect>(op->getDialect()) &&
        !isa<TasksOp, TaskOp, StorageOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    current = op;
    b = triton::Builder(op);
    if (Effects::of(op).acquiresGrid)
      triton::forbidPipelining(op);
    if (failed(lower(op)) || failedToLower)
      return failure();
  }
  // Later results may be earlier ones passed on, so they go first.
  for (auto [old, value] : llvm::reverse(results))
    old.replaceAllUsesWith(value);
  for (Operation *op : ops)
    op->dropAllReferences();
  for (Operation *op : ops)
    op->erase();
  forEachValue(module, [&](Value value) {
    if (isHandle(value.getType()))
      value.setType(b.getI32Type());
  });
  return success();
}

LogicalResult Lowering::lower(Operation *op) {
  bool known = true;
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](StorageOp storage) { lowerStorage(storage); })
      .Case([&](ReleaseOp release) {
        b.op(ttg::kLocalDealloc, storageOf(release.getStorage()).memDesc);
      })
      .Case([&](AllocOp alloc) {
        yield(b.constant(alloc.getOffset().value_or(0)));
      })
      .Case([&](IndexOp view) { lowerIndex(view); })
      .Case([&](PieceOp piece) {
        yield(
            b.add(piece.getSource(), b.mul(piece.getIndex(), piece.getStep())));
      })
      .Case([&](SliceOp slice) { lowerSlice(slice); })
      .Case<TransOp, ReshapeOp, ReinterpretOp, RemoteViewOp>(
          [&](auto view) { yield(view.getSource()); })
      .Case([&](LocalLoadOp load) { lowerLoad(load); })
      .Case([&](LocalStoreOp write) {
        store(write.getBuffer(), write.getValue());
      })
      .Case([&](TaskSyncOp) { triton::createBarrier(b, kernel.tritonRelease); })
      .Case([&](FlagSignalOp signal) { lowerFlagSignal(signal); })
      .Case([&](FlagWaitOp wait) { lowerFlagWait(wait); })
      .Case([&](CounterNextOp next) { lowerCounterNext(next); })
      .Case([&](StoppedOp) { yield(b.constant(0, 1)); })
      .Case([&](DumpLayoutOp dump) { lowerDump(dump); })
      .Default([&](Operation *) { known = false; });
  if (!known)
    return errorAt(op) << op->getName() << " cannot be lowered for "
                       << kernel.target->name;
  return success();
}

void Lowering::lowerStorage(StorageOp op) {
  int64_t bytes = *op.getSize(), rank = 2;
  Type type =
      triton::memDescType({bytes / kStorageGranule, kStorageGranule},
                          b.getI8Type(), Layout::rowMajor({kStorageGranule}));
  // Only Triton knows the size of a padded array, so that is allocated as
  // itself.
  for (Operation *user : op->getUsers()) {
    auto alloc = dyn_cast<AllocOp>(user);
    if (!alloc || alloc.getSlotType().getLayout().getPadding().empty())
      continue;
    Shape shape{alloc.getType().getSize()};
    llvm::append_range(shape, alloc.getSlotType().getShape());
    type = triton::memDescType(shape, alloc.getSlotType().getElementType(),
                               Layout::of(alloc.getSlotType()));
    bytes = alloc.getType().getSize() * alloc.getSlotType().getBytes();
    rank = shape.size();
  }
  Value memDesc = b.value(ttg::kLocalAlloc, {}, type,
                          b.i32Attr("alignment", *op.getAlignment()));
  storages[memory.leader(op)] = {memDesc, bytes, rank};
}

void Lowering::lowerIndex(IndexOp op) {
  BufferType slot = bufferTypeOf(op);
  int64_t bytes = slot ? slot.getBytes() : kBarrierBytes,
          group = op.getGroup().value_or(1);
  Value index = op.getIndex(), offset = op.getSource();
  if (group > 1) {
    offset = b.add(offset, b.mul(b.urem(index, group), bytes));
    index = b.udiv(index, group);
  }
  yield(b.add(offset, b.mul(index, op.getStride().value_or(group * bytes))));
}

void Lowering::lowerSlice(SliceOp op) {
  if (unaligned.contains(op)) {
    Value index = b.constant(0);
    for (auto [start, extent] :
         llvm::zip(op.getOffsets(), Layout::of(op.getType()).tile))
      index = b.add(b.mul(index, extent), start);
    if (shapeOf(op.getSource()) != ArrayRef(Layout::of(op.getType()).tile))
      index = b.add(index, startIndex(op.getSource()));
    return yield(offsetInTile(op.getSource(), index));
  }
  Value offset = op.getSource();
  for (auto [dim, start] : llvm::enumerate(op.getOffsets())) {
    SmallVector<int64_t> images;
    Shape at(op.getOffsets().size());
    for (at[dim] = 1; at[dim] < shapeOf(op.getSource())[dim]; at[dim] *= 2)
      images.push_back(
          at[dim] < shapeOf(op)[dim] ? 0 : byteOffset(op.getType(), at));
    offset = b.bitXor(offset, b.mapBits(start, images));
  }
  yield(offset);
}

void Lowering::lowerLoad(LocalLoadOp op) {
  RankedTensorType type = op.getType();
  if (op.getThreadBases())
    type = type.cloneWithEncoding(triton::linearEncoding(
        op, *op.getRegisterBases(), *op.getThreadBases()));
  yield(b.convertLayout(load(op, type), op.getType().getEncoding()));
}

/// A tensor's layout is final only after Triton's passes, so this leaves a
/// numbered no-op for python/tlx/host/backend/layouts.py to find.
void Lowering::lowerDump(DumpLayoutOp op) {
  int64_t number = dumps++;
  if (bufferTypeOf(op.getValue()))
    return;
  Value bits = b.asInteger(op.getValue(), 32);
  std::string text = "// tlx.dump_layout " + std::to_string(number);
  for (int64_t image : op.getSwizzle().value_or(ArrayRef<int64_t>()))
    text += " " + std::to_string(image);
  b.elementwiseAsm(text, "=r,r", bits, bits.getType(), /*pure=*/false);
}

NamedAttribute Lowering::cacheAttr(AsyncLoadOp op) {
  return b.i32Attr("cache", triton::cacheModifier(op.getCache().value_or("")));
}

void Lowering::startAsyncLoad(AsyncLoadOp op, Value other,
                              SmallVector<NamedAttribute> attrs) {
  attrs.append({{"isVolatile", b.getBoolAttr(op.getIsVolatile())},
                b.i32sAttr("operandSegmentSizes",
                           {1, 1, bool(op.getMask()), bool(other)})});
  withMemDesc(op.getBuffer(), {}, [&](Value memDesc) {
    SmallVector<Value> operands{op.getPointers(), memDesc, op.getMask(), other};
    llvm::erase(operands, Value());
    b.op(ttg::kAsyncCopyGlobalToLocal, operands,
         triton::asyncTokenType(b.getContext()), attrs);
    return SmallVector<Value>();
  });
}

Value Lowering::pinned(Value tensor) {
  return b.betweenCasts(tensor, [&](Value bits) { return b.anchor(bits); });
}

Value Lowering::flattened(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() == 1)
    return tensor;
  return b.value(tt::kReshape, tensor,
                 plainType(type.getNumElements(), type.getElementType()));
}

RankedTensorType Lowering::plainType(ArrayRef<int64_t> shape, Type element) {
  auto layout = triton::Blocked::spread(shape, warpsAt(current), warpSize);
  return RankedTensorType::get(shape, element, layout.attr(b.getContext()));
}

SmallVector<Value> Lowering::elementsOf(Value tensor, int64_t count) {
  Type element = getElementTypeOrSelf(tensor);
  if (element.isFloat(8)) // As Triton lowers FP8.
    element = b.getI8Type();
  Value packed = b.lowered(tensor, triton::llvmTensorType(element, count));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t position) {
    return b.extractField(packed, position, element);
  });
}

Value Lowering::fromElements(ValueRange elements, RankedTensorType type) {
  Value held =
      b.value(llvmir::kUndef, {},
              triton::llvmTensorType(type.getElementType(), elements.size()));
  for (auto [position, element] : llvm::enumerate(elements))
    held = b.insertField(held, position, element);
  return b.lowered(held, type);
}

} // namespace mlir::tlx
