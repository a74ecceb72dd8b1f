//===- AssignDescriptorLayouts.cpp ----------------------------------------===//
//
// A descriptor's swizzle is fixed when it is made, on the host or the device,
// so it stands in the descriptor's type and all its buffers must agree on it.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/LayoutNeeds.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_ASSIGNDESCRIPTORLAYOUTS
#include "tlx/Passes.h.inc"

static int64_t widestSwizzle(const triton::Descriptor &descriptor) {
  int64_t bytes = descriptor.elementBytes();
  return usualLayouts(descriptor.block, bytes).front().asMma(bytes)->swizzle;
}

namespace {
struct AssignDescriptorLayouts
    : impl::AssignDescriptorLayoutsBase<AssignDescriptorLayouts> {
  ValueClasses classes;
  DenseMap<Value, std::pair<int64_t, Operation *>> swizzles;
  DenseMap<Value, std::pair<Layout, Operation *>> layouts;

  LogicalResult require(Operation *copy) {
    Effects effects = Effects::of(copy);
    if (!effects.copiesTile())
      return success();
    BufferType buffer = bufferTypeOf(effects.accessed(kShared));
    std::optional<MmaFormat> format;
    if (buffer.getLayout())
      format = Layout::of(buffer).forTma(buffer.getShape(),
                                         buffer.getElementBytes());
    if (!format)
      return errorAt(copy) << "the buffer has no layout that TMA can copy";
    auto [swizzle, first] = swizzles
                                .try_emplace(classes.leader(effects.descriptor),
                                             format->swizzle, copy)
                                .first->second;
    if (swizzle == format->swizzle)
      return success();
    return errorAt(copy,
                   "one descriptor copies buffers with conflicting layouts; "
                   "make one for each: this buffer's swizzle is " +
                       Twine(format->swizzle) + " bytes",
                   first->getLoc(),
                   "this buffer's is " + Twine(swizzle) + " bytes");
  }

  /// On gfx1250 the type has the buffer's whole layout.
  LogicalResult requireForTdm(Operation *copy) {
    if (!isa<TdmLoadOp, TdmStoreOp>(copy))
      return success();
    size_t count = copy->getNumOperands() / 2;
    for (auto [descriptor, buffer] :
         llvm::zip(copy->getOperands().take_front(count),
                   copy->getOperands().drop_front(count))) {
      BufferType type = bufferTypeOf(buffer);
      std::optional<Layout> own;
      if (type.getLayout())
        own = tdmLayout(Layout::of(type), type.getShape());
      if (!own ||
          own->tile != triton::Descriptor::of(descriptor.getType())->block)
        return errorAt(copy) << "the buffer has no layout that TDM can copy";
      auto [layout, first] =
          layouts.try_emplace(classes.leader(descriptor), *own, copy)
              .first->second;
      if (!(layout == *own))
        return errorAt(copy,
                       "one descriptor copies buffers with different padding; "
                       "make one for each, or give both buffers one layout",
                       first->getLoc(), "the other buffer is copied here");
    }
    return success();
  }

  Type typeOf(Value value, triton::Descriptor descriptor) {
    Kernel kernel = Kernel::of(getOperation());
    if (kernel.target->has("tdm")) {
      auto found = layouts.find(classes.leader(value));
      return descriptor.typeIn(found == layouts.end()
                                   ? Layout::rowMajor(descriptor.block)
                                   : found->second.first);
    }
    auto found = swizzles.find(classes.leader(value));
    descriptor.swizzle = found == swizzles.end() ? widestSwizzle(descriptor)
                                                 : found->second.first;
    return descriptor.type(kernel.tritonRelease);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    classes = ValueClasses::byFlow(module);
    // Which slot a pointer addresses is unknown, so slots of one type must
    // agree.
    DenseMap<Type, Value> slots;
    for (Operation *op : opsIn(module))
      if (Value made = Effects::of(op).slot ? op->getResult(0) : Value())
        classes.join(slots.try_emplace(made.getType(), made).first->second,
                     made);
    for (TdmUpdateOp update : opsIn<TdmUpdateOp>(module))
      classes.join(update.getDescriptor(), update);
    for (Operation *op : opsIn(module))
      if (failed(require(op)) || failed(requireForTdm(op)))
        return signalPassFailure();

    forEachValue(module, [&](Value value) {
      if (auto descriptor = triton::Descriptor::of(value.getType()))
        value.setType(typeOf(value, *descriptor));
    });
    for (Operation *function : triton::functionsIn(module)) {
      auto type = FunctionType::get(
          &getContext(), function->getRegion(0).getArgumentTypes(), {});
      triton::setProperty(function, "function_type", TypeAttr::get(type));
    }
  }
};
} // namespace
} // namespace mlir::tlx
