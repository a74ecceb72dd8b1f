//===- Lowering.h - What every target's lowering shares ---------*- C++ -*-===//
//
// A buffer, barrier or array lowers to an `i32`: the byte offset of its first
// element in its storage. Views become integer arithmetic, control flow carries
// only integers, and a `!ttg.memdesc` is rebuilt where one of Triton's ops
// needs it. That avoids the limits on Triton's own views, which vary by
// release.
//
//===----------------------------------------------------------------------===//

#ifndef TLX_CONVERSION_LOWERING_H
#define TLX_CONVERSION_LOWERING_H

#include "tlx/Analysis/Flow.h"
#include "tlx/Dialect/Kernel.h"
#include "tlx/Triton/Ops.h"
#include "tlx/Triton/Types.h"

namespace mlir::tlx {

/// Moves `worker`'s code into `body`, whose arguments stand for `captures`. Any
/// other outer value is a constant, which is copied.
void moveWorker(TaskOp worker, Region &body, ArrayRef<Value> captures,
                StringRef terminator);

/// Lowers storage, views, loads and stores. A target adds the other ops.
///
/// Old ops stay, with their types, until all are lowered: new ops may use an
/// old handle as if it were already its `i32`.
class Lowering {
public:
  explicit Lowering(ModuleOp module);
  virtual ~Lowering() = default;
  LogicalResult run();

protected:
  /// Adds the replacement of `op` at `b`.
  virtual LogicalResult lower(Operation *op);
  /// Makes `value` stand for a result of the current op.
  void yield(Value value, unsigned result = 0) {
    results.push_back({current->getResult(result), value});
  }

  /// The shared-memory address of the storage that `handle` lies in.
  Value storageAddress(Value handle);
  /// The shared-memory address of a barrier, or of a buffer's first element.
  Value addressOf(Value handle);
  /// The addresses of a buffer's elements at the row-major `indices`.
  Value addressesOf(Value buffer, Value indices);
  /// The flattened addresses that a gather or scatter accesses.
  Value indexedAddresses(Value buffer, Value indices, int64_t axis);
  // One access for each of the flat `addresses`, which have the default layout.
  // If `synced`, a task sync follows them, and one precedes the stores.
  Value loadEach(Value addresses, RankedTensorType type, bool synced = false);
  void storeEach(Value addresses, Value value, bool synced = false);
  /// The offset in bytes, to XOR with a buffer's, of the element at
  /// `coordinates`.
  int64_t byteOffset(BufferType type, ArrayRef<int64_t> coordinates);

  bool mayOverlap(Value buffer, Value other) {
    return memory.leader(buffer) == memory.leader(other);
  }

  /// Builds `use` on a `!ttg.memdesc` of `buffer`. Where a slice's position is
  /// known only at run time, `use` is built for each, under a branch.
  using Use = function_ref<SmallVector<Value>(Value)>;
  SmallVector<Value> withMemDesc(Value buffer, TypeRange results, Use use);

  /// The offset that the current op's memdesc of `buffer` is built from.
  virtual Value offsetAtUse(Value buffer) { return buffer; }

  /// Starts the copy. `attrs` are the target's own.
  void startAsyncLoad(AsyncLoadOp op, Value other,
                      SmallVector<NamedAttribute> attrs);
  /// The op's cache modifier, as Triton numbers them before 3.9.
  NamedAttribute cacheAttr(AsyncLoadOp op);

  virtual void lowerFlagWait(FlagWaitOp op);
  /// Whether `op` is one of the waits that clear their flag.
  Value clearsFlag(FlagWaitOp op);

  /// Leaves notes on the memdesc of the current load or store.
  virtual void annotate(Operation *memDesc) {}

  /// `tensor`, in a layout that Triton's passes spread and never change.
  Value pinned(Value tensor);
  /// `tensor` as a rank-1 tensor in the default layout.
  Value flattened(Value tensor);
  /// The same, whatever layout `tensor` is pinned to.
  Value plainlyFlattened(Value tensor);
  /// The default layout of a tensor in the current op's task.
  RankedTensorType plainType(ArrayRef<int64_t> shape, Type element);
  /// The elements of a tensor that this thread holds.
  SmallVector<Value> elementsOf(Value tensor, int64_t count);
  /// The reverse of `elementsOf`.
  Value fromElements(ValueRange elements, RankedTensorType type);
  /// The same, and Triton keeps the layout of `type`.
  Value tensorOf(ValueRange elements, RankedTensorType type) {
    return pinned(fromElements(elements, type));
  }
  int64_t threads() { return warpsAt(current) * warpSize; }

  ModuleOp module;
  Kernel kernel;
  int64_t warpSize = kernel.target->warpSize;
  triton::Builder b;
  Operation *current = nullptr;

private:
  struct Storage {
    Value memDesc;
    int64_t bytes = 0, rank = 0;
  };

  LogicalResult checkPlanned();
  void lowerStorage(StorageOp op);
  void lowerIndex(IndexOp op);
  void lowerSlice(SliceOp op);
  // These go element by element where a slice turns out not to be aligned.
  Value load(LocalLoadOp op, RankedTensorType type);
  void store(Value buffer, Value value);
  void lowerLoad(LocalLoadOp op);
  void lowerDump(DumpLayoutOp op);
  void lowerFlagSignal(FlagSignalOp op);
  void lowerCounterNext(CounterNextOp op);
  Storage storageOf(Value handle) {
    return storages.lookup(memory.leader(handle));
  }
  Type memDescType(ArrayRef<int64_t> shape, Type element,
                   const Layout &layout) {
    return triton::memDescType(shape, element, layout,
                               kernel.target->has("amdgcn"));
  }
  Value tileAt(Value buffer, const Layout &layout);

  /// The row-major index, in its tile, of a buffer's first element.
  Value startIndex(Value buffer);
  /// The offset of the element at the row-major `index` in `buffer`'s tile.
  Value offsetInTile(Value buffer, Value index);
  Value isAligned(Value buffer);
  /// The addresses of a buffer's elements, in row-major order.
  Value everyAddress(Value buffer);
  /// Those of the flat `addresses` that this thread has in the default layout.
  SmallVector<Value> ownPointers(Value addresses);

  ValueClasses memory;
  DenseSet<Value> unaligned;         // The buffers that may be.
  DenseMap<Value, Storage> storages; // By class in `memory`.
  SmallVector<std::pair<Value, Value>> results;
  int64_t dumps = 0;
  bool failedToLower = false;
};

} // namespace mlir::tlx

#endif
