//===- InferLayouts.cpp ---------------------------------------------------===//
//
// Buffers that control flow merges form a node, and views are edges between
// nodes. One node's layout fixes those of its whole connected group, so the
// pass tries the usual layouts at each node in turn and keeps the first that
// meets the needs of every use in the group.
//
// A descriptor has one swizzle for all of its buffers. Groups that TMA copies
// take the widest that they can, and choose again when another takes less.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/LayoutNeeds.h"
#include "tlx/Passes.h"

namespace mlir::tlx {
#define GEN_PASS_DEF_INFERLAYOUTS
#include "tlx/Passes.h.inc"

namespace {

struct Edge {
  Operation *op;
  Value from, to;
};

struct Group {
  SmallVector<Value> buffers; // Op results, in program order.
  SmallVector<LayoutNeed> needs;
};

/// The layouts that follow from one choice, and the views that it rules out.
struct Attempt {
  DenseMap<Value, Layout> layouts;
  SetVector<Operation *> broken;
};

using Swizzles = DenseMap<Value, int64_t>;

class Inference {
public:
  /// With `keepBytes`, reinterpretations are edges too.
  Inference(ModuleOp module, bool keepBytes)
      : module(module), keepBytes(keepBytes),
        nodes(ValueClasses::byFlow(module)) {}
  LogicalResult run();

private:
  LogicalResult addBuffer(Operation *op);
  void addEdge(Operation *op, Value from, Value to);
  const Shape &tileOf(Value buffer) { return tiles[nodes.leader(buffer)]; }
  bool isWindow(Value buffer) {
    return ArrayRef(tileOf(buffer)) != shapeOf(buffer);
  }
  FailureOr<Shape> deriveTile(Operation *op);
  std::optional<Layout> follow(const Edge &edge, const Layout &layout,
                               bool forward);
  Attempt propagate(Value start, const Layout &layout);
  SmallVector<Layout> candidates(Value buffer);
  std::optional<Swizzles> swizzlesOf(const Group &group, Attempt &attempt);
  bool takeSuggestion(const Group &group);
  LogicalResult solve(Group &group);

  ModuleOp module;
  bool keepBytes;
  ValueClasses nodes, groups;
  DenseMap<Value, Shape> tiles;             // By node.
  DenseMap<Value, SmallVector<Edge>> edges; // By node, from both ends.
  DenseMap<Value, Layout> chosen;           // By node.
  Swizzles widest; // That all of a descriptor's buffers so far can take.
  bool narrowed = false;
};

/// The tile of a reshaped window. Only dimensions of extent 1 may come and go.
std::optional<Shape> reshapeWindow(ArrayRef<int64_t> window,
                                   ArrayRef<int64_t> tile,
                                   ArrayRef<int64_t> result) {
  Shape reshaped(result.size(), 1);
  size_t next = 0;
  for (auto [extent, whole] : llvm::zip(window, tile)) {
    if (whole == 1)
      continue;
    while (next < result.size() && result[next] == 1 && extent != 1)
      ++next;
    if (next == result.size() || result[next] != extent)
      return std::nullopt;
    reshaped[next++] = whole;
  }
  return reshaped;
}

FailureOr<Shape> Inference::deriveTile(Operation *op) {
  Shape own(shapeOf(op->getResult(0)));
  if (isa<AllocOp>(op) || !isWindow(op->getOperand(0)))
    return isa<SliceOp>(op) ? tileOf(op->getOperand(0)) : own;
  Value source = op->getOperand(0);
  if (isa<SliceOp, PieceOp>(op))
    return tileOf(source);
  if (auto trans = dyn_cast<TransOp>(op))
    return Layout::rowMajor(tileOf(source)).permuted(trans.getOrder()).tile;
  if (isa<ReshapeOp>(op))
    if (std::optional<Shape> tile =
            reshapeWindow(shapeOf(source), tileOf(source), own))
      return *tile;
  return errorAt(op) << "a slice cannot be indexed, reshaped or reinterpreted; "
                        "do that to the whole buffer and slice the result";
}

/// Whether `op` reinterprets all of a buffer's bytes and names no layout. What
/// is written through one side may then be read through the other.
bool isPun(Operation *op) {
  auto cast = dyn_cast<ReinterpretOp>(op);
  return cast && !explicitLayout(op) &&
         cast.getType().getBytes() == cast.getSourceBytes();
}

/// `layout` for the same bytes as the elements of `tile`.
std::optional<Layout> punned(const Layout &layout, ArrayRef<int64_t> tile) {
  if (ShapedType::getNumElements(tile) == layout.size())
    return layout.reshaped(tile);
  return layout.padding.empty() ? layout.rescaled(tile) : std::nullopt;
}

/// The layout of `slots` buffers of `layout` that lie end to end.
Layout endToEnd(const Layout &layout, int64_t slots) {
  return layout.stacked({slots * layout.size()});
}

void Inference::addEdge(Operation *op, Value from, Value to) {
  Edge edge{op, nodes.leader(from), nodes.leader(to)};
  edges[edge.from].push_back(edge);
  edges[edge.to].push_back(edge);
  groups.join(edge.from, edge.to);
}

LogicalResult Inference::addBuffer(Operation *op) {
  if (!isa<AllocOp>(op) && tileOf(op->getOperand(0)).empty())
    return errorAt(op) << "this buffer does not come from an allocation";
  FailureOr<Shape> tile = deriveTile(op);
  if (failed(tile))
    return failure();
  Shape &known = tiles[nodes.leader(op->getResult(0))];
  if (!known.empty() && known != *tile)
    return errorAt(op) << "a loop or `if` puts this in one variable with a "
                          "view of a buffer of "
                          "another shape; slice both from buffers of one shape";
  known = *tile;
  if (!isa<AllocOp, ReinterpretOp>(op) || (keepBytes && isPun(op)))
    addEdge(op, op->getOperand(0), op->getResult(0));
  return success();
}

std::optional<Layout> Inference::follow(const Edge &edge, const Layout &layout,
                                        bool forward) {
  const Shape &tile = tileOf(forward ? edge.to : edge.from);
  if (auto trans = dyn_cast<TransOp>(edge.op)) {
    Shape order(trans.getOrder());
    if (!forward)
      for (auto [position, dim] : llvm::enumerate(trans.getOrder()))
        order[dim] = position;
    return layout.permuted(order);
  }
  if (isa<IndexOp>(edge.op))
    return forward ? layout.row(tile) : layout.stacked(tile);
  auto cast = dyn_cast<ReinterpretOp>(edge.op);
  int64_t slots = cast ? cast.getSourceSlots() : 1;
  if (slots == 1 || forward)
    return punned(endToEnd(layout, slots), tile);
  std::optional<Layout> all =
      punned(layout, {slots * ShapedType::getNumElements(tile)});
  return all ? all->row(tile) : std::nullopt;
}

Attempt Inference::propagate(Value start, const Layout &layout) {
  Attempt attempt;
  SmallVector<Value> pending{nodes.leader(start)};
  attempt.layouts[pending.back()] = layout;
  while (!pending.empty()) {
    Value node = pending.pop_back_val();
    for (const Edge &edge : edges[node]) {
      bool forward = edge.from == node;
      std::optional<Layout> next = follow(edge, attempt.layouts[node], forward);
      if (next) {
        auto [entry, isNew] =
            attempt.layouts.try_emplace(forward ? edge.to : edge.from, *next);
        if (isNew)
          pending.push_back(entry->first);
        if (entry->second == *next)
          continue;
      }
      attempt.broken.insert(edge.op);
    }
  }
  return attempt;
}

SmallVector<Layout> Inference::candidates(Value buffer) {
  if (std::optional<Layout> given = explicitLayout(buffer.getDefiningOp()))
    return {*given};
  if (Kernel::of(module).target->has("amdgcn"))
    return plainLayouts(tileOf(buffer));
  return usualLayouts(tileOf(buffer), bufferTypeOf(buffer).getElementBytes());
}

std::string describe(const Group &group, Operation *op) {
  for (const LayoutNeed &need : group.needs)
    if (need.op == op)
      return "this " + need.description;
  return isa<IndexOp>(op)
             ? "this index needs the buffer's rows to lie end to end"
             : "this view must have the layout of those that it merges with";
}

/// Names one use that no layout suits, or else two that no layout suits
/// together.
LogicalResult reportConflict(const Group &group,
                             ArrayRef<SetVector<Operation *>> failures) {
  auto alwaysFails = [&](Operation *a, Operation *b) {
    return llvm::all_of(failures, [&](auto &ops) {
      return ops.contains(a) || ops.contains(b);
    });
  };
  Operation *first = failures.front().front(),
            *second = failures.back().front();
  for (Operation *a : failures.front()) {
    if (alwaysFails(a, a))
      return errorAt(a) << "no layout of the buffer suits this use: "
                        << describe(group, a);
    for (const SetVector<Operation *> &ops : failures)
      for (Operation *b : ops)
        if (alwaysFails(a, b))
          std::tie(first, second) = {a, b};
  }
  return errorAt(first,
                 "two uses of one buffer need conflicting layouts; give each "
                 "its own buffer: " +
                     describe(group, first),
                 second->getLoc(), describe(group, second));
}

/// The swizzle that each descriptor of `group` would have, by descriptor class.
/// Nothing if one would need two.
std::optional<Swizzles> Inference::swizzlesOf(const Group &group,
                                              Attempt &attempt) {
  Swizzles own;
  for (const LayoutNeed &need : group.needs) {
    if (!Effects::of(need.op).copiesTile())
      continue;
    BufferType type = bufferTypeOf(need.buffer);
    int64_t swizzle = attempt.layouts[nodes.leader(need.buffer)]
                          .forTma(type.getShape(), type.getElementBytes())
                          ->swizzle;
    if (own.try_emplace(nodes.leader(Effects::of(need.op).descriptor), swizzle)
            .first->second != swizzle)
      return std::nullopt;
  }
  return own;
}

bool Inference::takeSuggestion(const Group &group) {
  for (bool meetingSoft : {true, false}) {
    for (const LayoutNeed &user : group.needs) {
      if (!user.suggest)
        continue;
      for (const Layout &layout :
           user.suggest(tileOf(user.buffer), meetingSoft)) {
        Attempt attempt = propagate(user.buffer, layout);
        auto isMet = [&](const LayoutNeed &need) {
          return (need.soft && !meetingSoft) ||
                 need.isMetBy(attempt.layouts[nodes.leader(need.buffer)]);
        };
        if (attempt.broken.empty() && llvm::all_of(group.needs, isMet)) {
          chosen.insert(attempt.layouts.begin(), attempt.layouts.end());
          return true;
        }
      }
    }
  }
  return false;
}

LogicalResult Inference::solve(Group &group) {
  if (takeSuggestion(group))
    return success();
  llvm::erase_if(group.needs, [](const LayoutNeed &need) { return need.soft; });
  SmallVector<SetVector<Operation *>> failures;
  DenseSet<std::tuple<Attribute, OperationName, Type>> tried;
  std::optional<Attempt> best;
  int64_t bestWidth = 0;
  for (Value buffer : group.buffers) {
    for (const Layout &candidate : candidates(buffer)) {
      // Views made alike give the same attempt; skipping them keeps this
      // linear.
      if (!tried
               .insert({candidate.attr(module.getContext()),
                        buffer.getDefiningOp()->getName(), buffer.getType()})
               .second)
        continue;
      Attempt attempt = propagate(buffer, candidate);
      for (const LayoutNeed &need : group.needs) {
        auto layout = attempt.layouts.find(nodes.leader(need.buffer));
        if (layout != attempt.layouts.end() && !need.isMetBy(layout->second))
          attempt.broken.insert(need.op);
      }
      if (!attempt.broken.empty()) {
        failures.push_back(std::move(attempt.broken));
        continue;
      }
      // An attempt that a descriptor rules out is the last resort: the next
      // pass then names both copies.
      std::optional<Swizzles> own = swizzlesOf(group, attempt);
      int64_t width = own ? 0 : -1;
      for (auto [descriptor, swizzle] : own.value_or(Swizzles()))
        width = width < 0 || swizzle > widest.lookup_or(descriptor, swizzle)
                    ? -1
                    : width + swizzle;
      if (!best || width > bestWidth)
        best = std::move(attempt), bestWidth = width;
    }
    if (best && llvm::none_of(group.needs, [](const LayoutNeed &need) {
          return Effects::of(need.op).copiesTile();
        }))
      break;
  }
  if (!best) {
    size_t needs = group.needs.size();
    llvm::erase_if(group.needs, [&](LayoutNeed &need) {
      return need.waivable && !keepBytes;
    });
    return group.needs.size() < needs ? solve(group)
                                      : reportConflict(group, failures);
  }
  for (auto [descriptor, swizzle] :
       swizzlesOf(group, *best).value_or(Swizzles())) {
    int64_t &limit = widest.try_emplace(descriptor, swizzle).first->second;
    narrowed |= swizzle < limit;
    limit = std::min(limit, swizzle);
  }
  for (auto &[node, layout] : best->layouts)
    chosen[node] = layout;
  return success();
}

LogicalResult Inference::run() {
  SmallVector<Value> buffers;
  SmallVector<LayoutNeed> needs;
  WalkResult walk =
      module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        collectLayoutNeeds(op, needs);
        if (auto copy = dyn_cast<RemoteCopyOp>(op)) {
          if (tileOf(copy.getSource()) == tileOf(copy.getBuffer()))
            addEdge(op, copy.getSource(), copy.getBuffer());
          else // Only plain bytes agree between a whole tile and a window.
            for (LayoutNeed &need : MutableArrayRef(needs).take_back(2))
              need.isMetBy = [shape =
                                  shapeOf(need.buffer)](const Layout &layout) {
                return layout.window(shape) == Layout::rowMajor(shape);
              };
        }
        if (!op->isRegistered() || op->getNumResults() != 1 ||
            !bufferTypeOf(op->getResult(0)) ||
            isa<UnrealizedConversionCastOp>(op))
          return success();
        buffers.push_back(op->getResult(0));
        return addBuffer(op);
      });
  if (walk.wasInterrupted())
    return failure();

  if (Kernel::of(module).target->has("amdgcn"))
    collectLdsNeeds(module, needs);

  llvm::MapVector<Value, Group> byLeader;
  for (Value buffer : buffers)
    byLeader[groups.leader(nodes.leader(buffer))].buffers.push_back(buffer);
  for (LayoutNeed &need : needs) {
    if (tileOf(need.buffer).empty())
      return errorAt(need.op) << "this buffer does not come from an allocation";
    byLeader[groups.leader(nodes.leader(need.buffer))].needs.push_back(
        std::move(need));
  }
  do {
    narrowed = false;
    for (Group &group : llvm::make_second_range(byLeader))
      if (failed(solve(group)))
        return failure();
  } while (narrowed);

  MLIRContext *context = module.getContext();
  forEachValue(module, [&](Value value) {
    auto layout = chosen.find(nodes.leader(value));
    BufferType old = bufferTypeOf(value);
    if (!old || layout == chosen.end())
      return;
    setSlotType(value,
                BufferType::get(context, old.getShape(), old.getElementType(),
                                layout->second.attr(context)));
  });
  return success();
}

struct InferLayouts : impl::InferLayoutsBase<InferLayouts> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto puns = llvm::filter_to_vector(opsIn(module), isPun);
    if (!puns.empty()) {
      ScopedDiagnosticHandler silence(&getContext(), [](Diagnostic &) {});
      if (succeeded(Inference(module, /*keepBytes=*/true).run()))
        return;
    }
    // A kernel that only recycles the bytes is still right.
    if (failed(Inference(module, /*keepBytes=*/false).run()))
      return signalPassFailure();
    auto asPun = [](Operation *op) { return cast<ReinterpretOp>(op); };
    for (auto op : llvm::map_range(puns, asPun))
      if (Layout source = endToEnd(Layout::of(bufferTypeOf(op.getSource())),
                                   op.getSourceSlots());
          !source.padding.empty() ||
          !(source.rescaled(shapeOf(op)) == Layout::of(op.getType())))
        warningAt(op)
            << "[warning.alias_layout] "
            << "this view and its source need different layouts, so what is "
               "written through one cannot be read through the other; if it "
               "only recycles the bytes, use local_alloc(reuse=...)";
  }
};

} // namespace
} // namespace mlir::tlx
