//===- Facts.cpp - A kernel in the user's terms, as JSON ------------------===//

#include "tlx/Analysis/Facts.h"
#include "mlir/Support/FileUtilities.h"
#include "tlx/Triton/Ops.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::tlx {

json::Object sourceOf(Operation *op) {
  auto line = op->getLoc()->findInstanceOf<FileLineColLoc>();
  StringRef file = line ? line.getFilename().getValue() : "";
  return json::Object{
      {"file", json::isUTF8(file) ? file.str() : json::fixUTF8(file)},
      {"line", line ? line.getLine() : 0}};
}

std::string locationKey(Operation *op) {
  return llvm::formatv("{0}", op->getLoc());
}

void describeTile(json::Object &entry, ArrayRef<int64_t> shape, Type element) {
  entry["shape"] = json::Array(shape);
  entry["dtype"] = element ? llvm::formatv("{0}", element).str() : "mbarrier";
}

/// Each later variable wraps the name. A part of a record, such as `ring.full`,
/// is named after the record is.
/// The variable that takes the record of which `part` names a part. That is the
/// next name outwards, unless the same call gives several variables.
static StringRef holderOf(NameLoc part, Location whole) {
  NameLoc next;
  whole->walk([&](Location each) {
    next = each == part ? nullptr : dyn_cast<NameLoc>(each);
    return next ? WalkResult::interrupt() : WalkResult::advance();
  });
  auto stem = [](NameLoc name) {
    return name.getName().getValue().split('.').first;
  };
  for (NameLoc each = next; each; each = dyn_cast<NameLoc>(each.getChildLoc()))
    if (stem(each) != stem(next))
      return "";
  return next ? stem(next) : "";
}

std::string variableOf(Operation *op) {
  auto name = op->getLoc()->findInstanceOf<NameLoc>();
  while (name && !name.getName().getValue().contains('.') &&
         isa<NameLoc>(name.getChildLoc()))
    name = cast<NameLoc>(name.getChildLoc());
  if (!name)
    return "";
  std::string text = name.getName().str();
  // A record's part is only `.full` where the record is not assigned at once.
  if (StringRef(text).starts_with('.'))
    text = StringRef(holderOf(name, op->getLoc()).str() + text).ltrim('.');
  return json::fixUTF8(text);
}

std::string argumentOf(Value pointer) {
  while (is(pointer.getDefiningOp(), tt::kAddptr) &&
         pointer.getDefiningOp()->getNumOperands())
    pointer = pointer.getDefiningOp()->getOperand(0);
  auto name = dyn_cast<NameLoc>(pointer.getLoc());
  return name && isa<BlockArgument>(pointer) ? json::fixUTF8(name.getName())
                                             : "";
}

json::Object describeBarriers(AllocBarriersOp alloc) {
  json::Object entry = sourceOf(alloc);
  entry["name"] = variableOf(alloc);
  entry["offset"] = alloc.getOffset().value_or(0);
  return entry;
}

void identifyTask(TaskOp task, json::Object &entry) {
  // The copies of a replicated task share its location.
  auto copies = llvm::filter_to_vector(
      task->getBlock()->getOps<TaskOp>(),
      [&](TaskOp other) { return other.getLoc() == task.getLoc(); });
  if (copies.size() > 1)
    entry["replica"] = llvm::find(copies, task) - copies.begin();
  if (llvm::none_of(copies, [](TaskOp copy) { return copy.isDefault(); }))
    entry["task_line"] = *sourceOf(task).get("line");
}

bool isImplicit(TaskOp task) {
  return task.getIdle() ||
         llvm::count_if(task->getBlock()->getOps<TaskOp>(),
                        [](TaskOp other) { return !other.getIdle(); }) == 1;
}

LogicalResult writeFacts(ModuleOp module, StringRef file, json::Object facts) {
  std::string problem;
  std::unique_ptr<llvm::ToolOutputFile> output = openOutputFile(file, &problem);
  if (!output)
    return errorAt(module) << problem;
  output->os() << json::Value(std::move(facts)) << "\n";
  output->keep();
  return success();
}

} // namespace mlir::tlx
