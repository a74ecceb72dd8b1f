//===- Tma.cpp - Tile copies and their descriptors ------------------------===//

#include "tlx/Conversion/NVIDIA.h"

namespace mlir::tlx {

constexpr int64_t kDescriptorBytes = 128;

static Shape boxOf(const triton::Descriptor &descriptor) {
  return MmaFormat{descriptor.swizzle, false}.box(descriptor.block,
                                                  descriptor.elementBytes());
}

static std::string dimensions(ValueRange coordinates) {
  return "tensor." + std::to_string(coordinates.size()) + "d";
}

Value NvidiaLowering::descriptorAddress(Value descriptor) {
  if (triton::holdsPointers(descriptor.getType()))
    return b.asInteger(descriptor, 64);
  return b.lowered(descriptor, triton::llvmPointerType(b.getContext(), 0));
}

/// On Hopper, ptxas moves each predicated copy's operands to uniform registers
/// one by one. Under a branch, it computes them there.
std::function<std::string(Ptx &)> NvidiaLowering::issuer(Value pred) {
  Value first = isFirstWarp();
  if (!kernel.target->has("wgmma"))
    pred = b.both(pred, std::exchange(first, {}));
  return [first, pred = unlessStopped(pred)](Ptx &code) {
    return code.onlyIf(first, /*isUniform=*/true).elect(pred);
  };
}

void NvidiaLowering::forEachBox(Operation *op, ValueRange coordinates,
                                BoxCopy copy) {
  Value descriptor = op->getOperand(0);
  triton::Descriptor tile = *triton::Descriptor::of(descriptor.getType());
  auto stacked = op->getAttrOfType<DenseI64ArrayAttr>("box");
  Shape box = stacked ? Shape(stacked.asArrayRef()) : boxOf(tile), counts;
  for (auto [extent, step] : llvm::zip(piecesOfCopy(op).shape(), box))
    counts.push_back(extent / step);
  for (int64_t number = 0; number < ShapedType::getNumElements(counts);
       ++number) {
    Ptx code(b);
    Shape at = unflatten(number, counts);
    SmallVector<std::string> names; // PTX lists the contiguous dimension first.
    for (size_t dim = at.size(); dim-- > 0;)
      names.push_back(code[b.add(coordinates[dim], at[dim] *= box[dim])]);
    copy(code,
         "[" + code[descriptorAddress(descriptor)] + ", {" +
             llvm::join(names, ", ") + "}]",
         at);
    code.emit();
  }
}

/// `op` and the loads right after it that have its descriptor and predicate.
static SmallVector<DescriptorLoadOp> runFrom(DescriptorLoadOp op) {
  auto always = [](DescriptorLoadOp load) {
    return triton::constantOf(load.getPred()).value_or(0) != 0;
  };
  SmallVector<DescriptorLoadOp> run;
  for (Operation *next = op; next; next = next->getNextNode()) {
    auto load = dyn_cast<DescriptorLoadOp>(next);
    if (load && load.getDescriptor() == op.getDescriptor() &&
        (load.getPred() == op.getPred() || (always(load) && always(op))))
      run.push_back(load);
    else if (!triton::isPure(next) &&
             !isa<TimestampOp, ProbeOp, TallyOp, FaultOp, JitterOp>(next))
      break;
  }
  return run;
}

/// ptxas spends some 30 instructions on each of many predicated copies, as of
/// a tile's pages. So a long run is issued at its end, under one branch.
void NvidiaLowering::lowerTmaLoad(DescriptorLoadOp op) {
  constexpr size_t kLongRun = 4;
  if (loadRun.empty())
    loadRun = runFrom(op);
  if (loadRun.size() >= kLongRun && op != loadRun.back())
    return;
  SmallVector<DescriptorLoadOp> run = std::exchange(loadRun, {});
  if (run.size() < kLongRun)
    return startTmaLoad(op, issuer(op.getPred()));
  auto under = [&](Value condition, function_ref<void()> body) {
    auto nothing = [] { return SmallVector<Value>(); };
    b.ifElse(condition, {}, [&] { return body(), nothing(); }, nothing);
  };
  under(isFirstWarp(), [&] {
    under((Ptx(b, b.getI1Type()) << "elect.sync _|$0, -1").emit(), [&] {
      under(unlessStopped(op.getPred()), [&] {
        for (DescriptorLoadOp load : run)
          startTmaLoad(load, [](Ptx &) { return std::string(); });
      });
    });
    ptx("bar.warp.sync -1");
  });
}

void NvidiaLowering::startTmaLoad(DescriptorLoadOp op,
                                  function_ref<std::string(Ptx &)> addGuard) {
  Value mask, buffer = addressOf(op.getBuffer()),
              barrier = addressOf(op.getBarrier());
  if (op.getTwoCtas())
    barrier = inCta(barrier, b.bitAnd(specialRegister("cluster.ctarank"), ~1));
  for (Value rank : op.getTargets()) {
    Value bit = b.shl(b.constant(1), rank);
    mask = mask ? b.bitOr(mask, bit) : bit;
  }
  forEachBox(
      op, op.getCoordinates(),
      [&](Ptx &code, const std::string &tile, ArrayRef<int64_t> at) {
        auto [hint, policy] = code.cacheHint(op.getEviction());
        std::string guard = addGuard(code);
        code << guard + "cp.async.bulk." + dimensions(op.getCoordinates()) +
                    loadSpace(kernel, bool(mask)) +
                    ".global.mbarrier::complete_tx::bytes" +
                    (mask ? ".multicast::cluster" : "") +
                    (op.getTwoCtas() ? ".cta_group::2" : "") + hint + " [" +
                    code[buffer] + " + " +
                    Twine(piecesOfCopy(op).offsetOf(at,
                                                    op.getBuffer().getType())) +
                    "], " + tile + ", [" + code[barrier] + "]" +
                    (mask ? ", " + code[b.asInteger(mask, 16)] : "") + policy;
      });
}

void NvidiaLowering::lowerTmaStore(DescriptorStoreOp op) {
  auto issue = issuer({});
  Value buffer = addressOf(op.getBuffer());
  std::string reduce = op.getReduce() ? "." + op.getReduce()->str() : "";
  forEachBox(op, op.getCoordinates(),
             [&](Ptx &code, const std::string &tile, ArrayRef<int64_t> at) {
               auto [hint, policy] = code.cacheHint(op.getEviction());
               std::string guard = issue(code);
               code << guard + (reduce.empty() ? "cp" : "cp.reduce") +
                           ".async.bulk." + dimensions(op.getCoordinates()) +
                           ".global.shared::cta" + reduce + ".bulk_group" +
                           hint + " " + tile + ", [" + code[buffer] + " + " +
                           Twine(piecesOfCopy(op).offsetOf(
                               at, op.getBuffer().getType())) +
                           "]" + policy;
             });
  ptx("cp.async.bulk.commit_group");
}

/// The number that `tensormap.replace` takes for an element type.
static int64_t elementCode(const triton::Descriptor &tile) {
  enum { U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, BF16 };
  constexpr int64_t kPaddedFp4 = 14;
  Type type = tile.element;
  if (type.isIntOrFloat() && type.getIntOrFloatBitWidth() == 8)
    return tile.padsFp4 ? kPaddedFp4 : U8;
  if (auto integer = dyn_cast<IntegerType>(type)) {
    bool isSigned = integer.isSigned();
    return integer.getWidth() == 16   ? U16
           : integer.getWidth() == 32 ? (isSigned ? S32 : U32)
                                      : (isSigned ? S64 : U64);
  }
  return type.isF16() ? F16 : type.isBF16() ? BF16 : type.isF32() ? F32 : F64;
}

void NvidiaLowering::lowerMakeDescriptor(MakeDescriptorOp op) {
  triton::Descriptor tile = *triton::Descriptor::of(op.getType());
  int64_t rank = tile.block.size();
  SmallVector<Value> operands{op.getSlot(), op.getBase()};
  Shape box = boxOf(tile);
  for (int64_t extent : llvm::reverse(box))
    operands.push_back(b.constant(extent));
  llvm::append_range(operands, llvm::reverse(op.getShape()));
  for (Value stride : llvm::reverse(op.getStrides().drop_back()))
    operands.push_back(b.mul(stride, tile.elementBytes()));
  operands.append(rank, b.constant(1));
  int64_t swizzleCode = tile.swizzle ? llvm::Log2_64(tile.swizzle / 16) : 0;
  b.op(ttng::kTensormapCreate, operands, {},
       {b.i32Attr("elem_type", elementCode(tile)),
        b.i32Attr("fill_mode", op.getPadNan()),
        b.i32Attr("interleave_layout", 0),
        b.i32Attr("swizzle_mode", swizzleCode),
        b.i32sAttr("operandSegmentSizes", {1, 1, rank, rank, rank - 1, rank})});
  b.op(ttng::kTensormapFenceproxyAcquire, op.getSlot());
  yield(
      b.value(ttng::kReinterpretTensorDescriptor, op.getSlot(), op.getType()));
}

bool NvidiaLowering::lowerTma(Operation *op) {
  if (auto load = dyn_cast<DescriptorLoadOp>(op)) {
    lowerTmaLoad(load);
  } else if (auto store = dyn_cast<DescriptorStoreOp>(op)) {
    lowerTmaStore(store);
  } else if (auto wait = dyn_cast<StoreWaitOp>(op)) {
    ptx(Twine("cp.async.bulk.wait_group") +
        (wait.getReadOnly() ? ".read " : " ") + Twine(wait.getPendings()));
  } else if (auto prefetch = dyn_cast<DescriptorPrefetchOp>(op)) {
    auto issue = issuer(prefetch.getPred());
    forEachBox(prefetch, prefetch.getCoordinates(),
               [&](Ptx &code, const std::string &tile, ArrayRef<int64_t>) {
                 auto [hint, policy] = code.cacheHint(prefetch.getEviction());
                 std::string guard = issue(code);
                 code << guard + "cp.async.bulk.prefetch." +
                             dimensions(prefetch.getCoordinates()) +
                             ".L2.global" + hint + " " + tile + policy;
               });
  } else if (auto prefetch = dyn_cast<PrefetchDescriptorOp>(op)) {
    Ptx code(b);
    code << code.guard(isFirstThread()) + "prefetch.tensormap [" +
                code[descriptorAddress(prefetch.getDescriptor())] + "]";
    code.emit();
  } else if (auto slots = dyn_cast<DescriptorSlotsOp>(op)) {
    SmallVector<NamedAttribute> attrs{
        b.i32Attr("alignment", kDescriptorBytes),
        b.i32Attr("nbytes", slots.getNum() * kDescriptorBytes)};
    if (kernel.tritonRelease == 7)
      attrs.push_back(b.getNamedAttr("backend", b.getStringAttr("default")));
    yield(b.value(ttg::kGlobalScratchAlloc, {}, slots.getType(), attrs));
  } else if (auto make = dyn_cast<MakeDescriptorOp>(op)) {
    lowerMakeDescriptor(make);
  } else if (auto acquire = dyn_cast<AcquireDescriptorOp>(op)) {
    b.op(ttng::kTensormapFenceproxyAcquire, acquire.getSlot());
  } else if (isa<DrainDescriptorsOp>(op)) {
    // Loads belong to no group, but this waits for their descriptors too.
    (Ptx(b) << "cp.async.bulk.commit_group"
            << "cp.async.bulk.wait_group.read 0")
        .emit();
  } else if (auto cast = dyn_cast<ReinterpretDescriptorOp>(op)) {
    yield(b.value(ttng::kReinterpretTensorDescriptor, cast.getSlot(),
                  cast.getType()));
  } else if (!isa<CheckPageOp>(op)) {
    return false;
  }
  return true;
}

} // namespace mlir::tlx
