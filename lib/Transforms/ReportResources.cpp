//===- ReportResources.cpp ------------------------------------------------===//
//
// python/tlx/compiler/report.py and memory_plan.py read what this pass writes.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Facts.h"
#include "tlx/Analysis/Tiles.h"
#include "tlx/Dialect/Pieces.h"
#include "tlx/Dialect/TensorMemory.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_REPORTRESOURCES
#include "tlx/Passes.h.inc"

/// Slot `i` of the array `op` lies at `offset + i / group * stride + i % group
/// * size`.
static json::Object placementOf(Operation *op, int64_t offset, int64_t size,
                                int64_t stride) {
  auto integer = [&](StringRef name, int64_t otherwise) {
    auto attr = op->getAttrOfType<IntegerAttr>(name);
    return attr ? attr.getInt() : otherwise;
  };
  return json::Object{{"offset", offset},
                      {"size", size},
                      {"stride", integer("stride", stride)},
                      {"group", integer("group", 1)}};
}

template <typename Alloc>
static json::Object describeArray(Alloc op, int64_t storage) {
  json::Object entry = sourceOf(op);
  BufferType slot = bufferTypeOf(op);
  int64_t bytes = slot ? slot.getBytes() : kBarrierBytes, size = bytes,
          stride = bytes;
  Shape padding = slot && slot.getLayout() ? Layout::of(slot).padding : Shape();
  for (size_t i = 0; i < padding.size(); i += 2) {
    int64_t pad = padding[i + 1] * slot.getElementBytes();
    stride += slot.getNumElements() / padding[i] * pad;
    size += (slot.getNumElements() - 1) / padding[i] * pad;
  }
  Pieces pieces;
  if constexpr (std::is_same_v<Alloc, AllocOp>)
    pieces = Pieces::of(slot.getShape(), op.getPieces());
  size += (pieces.size() - 1) * stride;
  stride *= pieces.size();
  describeTile(entry, pieces.shape(), slot ? slot.getElementType() : Type());
  entry["name"] = variableOf(op);
  entry["num"] = op.getType().getSize() / pieces.size();
  entry["nbytes"] = op.getType().getSize() * bytes;
  entry["storage"] = storage;
  entry["placement"] =
      placementOf(op, op.getOffset().value_or(0), size, stride);
  return entry;
}

/// What the watchdog's log refers to: waits by site, and barriers by offset.
static json::Value describeWatchdog(ModuleOp module) {
  std::optional<int64_t> nanoseconds = Kernel::of(module).watchdogNanoseconds;
  if (!nanoseconds)
    return nullptr;
  json::Array waits, barriers;
  module.walk([&](AllocBarriersOp alloc) {
    barriers.push_back(describeBarriers(alloc));
  });
  auto describe = [&](auto wait) {
    json::Object entry = sourceOf(wait);
    entry["site"] = wait.getSite();
    if (auto task = wait->template getParentOfType<TaskOp>())
      identifyTask(task, entry);
    return entry;
  };
  module.walk([&](BarrierWaitOp wait) { waits.push_back(describe(wait)); });
  module.walk([&](PairRelayOp wait) { waits.push_back(describe(wait)); });
  module.walk([&](FlagWaitOp wait) {
    json::Object entry = describe(wait);
    entry["flag"] = argumentOf(wait.getFlag());
    waits.push_back(std::move(entry));
  });
  return json::Object{{"nanoseconds", *nanoseconds},
                      {"waits", std::move(waits)},
                      {"barriers", std::move(barriers)}};
}

/// The descriptors among the kernel's arguments that it stores through, each by
/// its position among those, with the store's source.
static json::Array describeStored(Operation *function) {
  json::Array stored;
  DescriptorStores stores(function);
  int64_t position = 0;
  for (Value argument : function->getRegion(0).getArguments()) {
    if (Operation *store = stores.through(argument)) {
      json::Object entry = sourceOf(store);
      entry["position"] = position;
      stored.push_back(std::move(entry));
    }
    position += triton::Descriptor::of(argument.getType()).has_value();
  }
  return stored;
}

/// For each descriptor among the kernel's arguments, the box that the host must
/// give it, or null for the one that Triton derives from its block.
static json::Array describeBoxes(Operation *function) {
  json::Array boxes;
  for (Value argument : function->getRegion(0).getArguments()) {
    if (!triton::Descriptor::of(argument.getType()))
      continue;
    boxes.push_back(nullptr);
    for (Operation *user : argument.getUsers())
      if (auto box = user->getAttrOfType<DenseI64ArrayAttr>("box"))
        boxes.back() = json::Array(box.asArrayRef());
  }
  return boxes;
}

static json::Object describeTmem(TmemAllocOp alloc) {
  json::Object entry = sourceOf(alloc);
  auto name = alloc.getLoc()->findInstanceOf<NameLoc>();
  TmemType slot = tmemTypeOf(alloc);
  entry["name"] = name ? json::fixUTF8(name.getName()) : "";
  entry["num"] = alloc.getType().getSize();
  describeTile(entry, slot.getShape(), slot.getElementType());
  entry["placement"] = placementOf(alloc, alloc.getColumn().value_or(0),
                                   slot.getColumns(), slot.getColumns());
  entry["start"] = alloc.getColumn();
  entry["columns"] = alloc.getType().getSize() * slot.getColumns();
  return entry;
}

namespace {
struct ReportResources : impl::ReportResourcesBase<ReportResources> {
  using Base::Base;

  void runOnOperation() override {
    json::Array storages, buffers, tasks, layouts, tmem;
    DenseMap<Value, int64_t> numbers;
    int64_t region = -1;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto storage = dyn_cast<StorageOp>(op)) {
        numbers[storage] = storages.size();
        storages.push_back(locationKey(op));
      } else if (auto alloc = dyn_cast<AllocOp>(op);
                 alloc && alloc.getBacking()) {
        buffers.push_back(describeArray(alloc, numbers[alloc.getBacking()]));
      } else if (auto alloc = dyn_cast<AllocBarriersOp>(op);
                 alloc && alloc.getBacking()) {
        buffers.push_back(describeArray(alloc, numbers[alloc.getBacking()]));
      } else if (auto alloc = dyn_cast<TmemAllocOp>(op)) {
        tmem.push_back(describeTmem(alloc));
      } else if (auto task = dyn_cast<TaskOp>(op); task && !isImplicit(task)) {
        region += !task->getPrevNode();
        json::Object entry = sourceOf(op);
        entry["region"] = region;
        entry["num_warps"] = task.getNumWarps();
        entry["start_warp"] = task.getStartWarp();
        entry["registers"] = task.getRegisters();
        tasks.push_back(std::move(entry));
      } else if (auto dump = dyn_cast<DumpLayoutOp>(op)) {
        json::Object entry = sourceOf(op);
        entry["shape"] = json::Array(shapeOf(dump.getValue()));
        if (dump.getCompared())
          entry["compared"] = true;
        if (BufferType buffer = bufferTypeOf(dump.getValue());
            buffer && buffer.getLayout()) {
          Layout layout = Layout::of(buffer);
          entry["shape"] = json::Array(layout.tile);
          entry["bases"] = json::Array(layout.bases);
          entry["padding"] = json::Array(layout.padding);
        }
        layouts.push_back(std::move(entry));
      }
    });
    SmallVector<Operation *> functions = triton::functionsIn(getOperation());
    json::Object facts{
        {"storages", std::move(storages)},
        {"buffers", std::move(buffers)},
        {"tasks", std::move(tasks)},
        {"layouts", std::move(layouts)},
        {"kernel",
         sourceOf(functions.empty() ? getOperation() : functions.front())},
        {"watchdog", describeWatchdog(getOperation())}};
    if (json::Array stored;
        !functions.empty() &&
        !(stored = describeStored(functions.front())).empty())
      facts["stored_descriptors"] = std::move(stored);
    if (json::Array boxes;
        !functions.empty() &&
        llvm::any_of(boxes = describeBoxes(functions.front()),
                     [](json::Value &box) { return box.getAsArray(); }))
      facts["boxes"] = std::move(boxes);
    if (auto total =
            getOperation()->getAttrOfType<IntegerAttr>("tlx.tmem_columns")) {
      facts["tmem_columns"] = total.getInt();
      facts["tmem_buffers"] = std::move(tmem);
    }
    if (failed(writeFacts(getOperation(), file, std::move(facts))))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
} // namespace mlir::tlx
