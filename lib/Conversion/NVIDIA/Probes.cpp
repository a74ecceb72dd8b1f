//===- Probes.cpp - The profiler's log ------------------------------------===//
//
// A probe has no branch and reads no memory, so it never blocks. It has no
// atomic either, as ptxas would branch around it. Instead thread `s + 1` of the
// task sums the cycles of site `s` in a register, until the task ends.
//
// The first thread stores the events, at its *place*: a 32-bit offset, as a
// pointer would hold two registers. The other threads hold their negated index
// there, by which they know their site.
//
// python/tlx/profiler/log.py reads the log: rows of totals, and then events.
//   row      for each task, the u64 fields below;
//            for each site of each task, u64 cycles and u64 count
//   events   [number][CTA][task], each u32 start, end, site and barrier offset
// Each task of each row also has a place past the events, which nobody reads.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Sites.h"
#include "tlx/Conversion/NVIDIA.h"

namespace mlir::tlx {

constexpr StringLiteral kLog = "tlx_profile";
constexpr int64_t kSiteBytes = 16, kEventBytes = 16;
constexpr int64_t kSkipped = -1; // In place of the barrier, for a false `pred`.

namespace {
/// Offsets of a task's fields. Each clock has the sum of the task's times, its
/// first start (inverted, so that zeroed memory has none), and its last end.
enum TaskField {
  kSum = 0,
  kFirst = 8,
  kLast = 16,
  kClockBytes = 24, // Of those three: for cycles, and then for nanoseconds.
  kRuns = 48,
  kPlace = 56,
  kTaskBytes = 64
};

struct Log {
  explicit Log(ProfileLogOp op)
      : sites(op.getSites()), ctas(op.getCtas()),
        sharedRows(op.getSharedRows()), tasks(sites.size()),
        rowBytes(sitesAt(tasks)), totalsBytes((ctas + sharedRows) * rowBytes),
        stride(ctas * tasks * kEventBytes), limit(op.getEvents() * stride) {}

  /// Where in a row a task's sites begin.
  int64_t sitesAt(int64_t task) const {
    return tasks * kTaskBytes +
           llvm::sum_of(sites.take_front(task)) * kSiteBytes;
  }

  ArrayRef<int64_t> sites;
  int64_t ctas, sharedRows, tasks, rowBytes, totalsBytes;
  int64_t stride; // From one of a task's places to its next.
  int64_t limit;  // Places from here on take no event.
};

/// The registers of a tally.
class Tally {
public:
  Tally(triton::Builder &b, Value vector) : b(b), vector(vector) {}

  Value operator[](int64_t index) {
    return b.value("llvm.extractelement", {vector, b.constant(index)},
                   b.getI32Type());
  }
  Value set(int64_t index, Value value) {
    return vector =
               b.value("llvm.insertelement", {vector, value, b.constant(index)},
                       vector.getType());
  }

  static constexpr int64_t kPlace = 0;
  /// The register with a site's cycles. The next has its count.
  static int64_t cyclesOf(int64_t site) {
    return 1 + site / kSitesPerRegister * 2;
  }

private:
  triton::Builder &b;
  Value vector;
};
} // namespace

static std::string field(int64_t offset) {
  return " [at + " + std::to_string(offset) + "]";
}

/// Sets `row`, its address `at`, and whether this is the task's `first` thread.
static void findRow(Ptx &code, const Log &log, Value thread) {
  code << ".reg .pred first, own" << ".reg .b32 row, extent, index"
       << ".reg .b64 at, wide" << "mov.u32 row, %ctaid.z";
  for (StringRef axis : {"y", "x"})
    code << "mov.u32 extent, %nctaid." + axis << "mov.u32 index, %ctaid." + axis
         << "mad.lo.u32 row, row, extent, index";
  code << "rem.u32 index, row, " + Twine(log.sharedRows)
       << "setp.lt.u32 own, row, " + Twine(log.ctas)
       << "@!own add.u32 row, index, " + Twine(log.ctas)
       << "mov.u64 at, " + kLog
       << "mad.wide.u32 at, row, " + Twine(log.rowBytes) + ", at"
       << "setp.eq.u32 first, " + code[thread] + ", 0";
}

/// Adds the present moment to a task's fields, as its start or its end. Only
/// the kernel as a whole, task 0, reads the slow clock of nanoseconds.
static void stamp(Ptx &code, int64_t task, bool start) {
  StringRef clocks[] = {"%clock64", "%globaltimer"};
  int64_t offset = task * kTaskBytes;
  for (StringRef clock : ArrayRef(clocks).take_front(task ? 1 : 2)) {
    code << "mov.u64 wide, " + clock;
    if (start)
      code << "not.b64 wide, wide";
    code << "@first red.global.max.u64" +
                field(offset + (start ? kFirst : kLast)) + ", wide";
    if (start)
      code << "add.u64 wide, wide, 1"; // It is now negated.
    code << "@first red.global.add.u64" + field(offset + kSum) + ", wide";
    offset += kClockBytes;
  }
}

/// Sets `at` to the address of `place`, less the totals that precede the
/// events.
static void pointAt(Ptx &code, Value place) {
  code << ".reg .b64 at" << "mov.u64 at, " + kLog
       << "mad.wide.u32 at, " + code[place] + ", 1, at";
}

static Value timestamp(triton::Builder &b) {
  return (Ptx(b, b.getI32Type()) << "mov.u32 $0, %clock").emit();
}

void NvidiaLowering::lowerProfileOpen(ProfileOpenOp op) {
  Log log(profileLog);
  Value thread = threadInTask();
  Ptx code(b, b.getI32Type());
  findRow(code, log, thread);
  code << "mad.lo.u32 row, row, " + Twine(log.tasks * kEventBytes) + ", " +
              Twine(op.getTask() * kEventBytes)
       << "@!own add.u32 row, row, " + Twine(log.limit);
  if (op.getResumes())
    code << "ld.volatile.global.u32 index," +
                field(op.getTask() * kTaskBytes + kPlace)
         << "max.u32 row, row, index";
  stamp(code, op.getTask(), /*start=*/true);
  code << "neg.s32 index, " + code[thread] << "selp.b32 $0, row, index, first";
  Tally tally(b, b.value("llvm.mlir.zero", {}, op.getType()));
  yield(tally.set(Tally::kPlace, code.emit()));
}

void NvidiaLowering::lowerProbe(ProbeOp op) {
  Log log(profileLog);
  bool deferred = isa_and_nonnull<NamedBarrierWaitOp>(op->getPrevNode());
  Tally tally(b, op.getTally());
  Value place = tally[Tally::kPlace];
  // A warp runs on past a named barrier, and reads the clock, until it touches
  // memory. Stores of all CTAs to one address would queue, so each has its own.
  if (deferred) {
    Ptx touch(b);
    touch << ".reg .pred first"
          << "setp.ge.s32 first, " + touch[place] + ", 0";
    pointAt(touch, place);
    touch << "@first st.global.u32" + field(log.totalsBytes) + ", " +
                 touch[place];
    touch.emit();
  }
  Value end = timestamp(b);
  // In PTX, so that LLVM cannot put the sums off and keep their terms alive.
  auto add = [&](int64_t index, Value amount) {
    Ptx sum(b, b.getI32Type());
    sum << ".reg .pred mine"
        << "setp.eq.s32 mine, " + sum[place] + ", " +
               Twine(-1 - op.getSite() % kSitesPerRegister)
        << "mov.b32 $0, " + sum[tally[index]]
        << "@mine add.u32 $0, $0, " + sum[amount];
    tally.set(index, sum.emit());
  };
  add(Tally::cyclesOf(op.getSite()), b.arith("subi", end, op.getStart()));
  add(Tally::cyclesOf(op.getSite()) + 1, b.constant(1));

  Ptx code(b, b.getI32Type());
  code << ".reg .pred room" << ".reg .b32 barrier"
       << "mov.b32 barrier, " + (op.getBarrier() ? code[op.getBarrier()] : "0");
  if (Value pred = b.both(op.getPred(), {}))
    code << "@!" + code[pred] + " mov.b32 barrier, " + Twine(kSkipped);
  pointAt(code, place);
  code << "setp.lt.u32 room, " + code[place] + ", " + Twine(log.limit)
       << "@room st.global.v4.b32" + field(log.totalsBytes) + ", {" +
              code[op.getStart()] + ", " + code[end] + ", " +
              Twine(op.getSite()) + ", barrier}"
       << "mov.b32 $0, " + code[place]
       << "@room add.u32 $0, $0, " + Twine(log.stride);
  yield(tally.set(Tally::kPlace, code.emit()));
}

void NvidiaLowering::lowerProfileClose(ProfileCloseOp op) {
  Log log(profileLog);
  int64_t task = op.getTask();
  Value thread = threadInTask();
  Ptx code(b);
  findRow(code, log, thread);
  stamp(code, task, /*start=*/false);
  code << "@first red.global.add.u64" + field(task * kTaskBytes + kRuns) +
              ", 1";
  if (op.getTally()) {
    Tally tally(b, op.getTally());
    code << "@first st.volatile.global.u32" +
                field(task * kTaskBytes + kPlace) + ", " +
                code[tally[Tally::kPlace]]
         << "sub.u32 index, " + code[thread] + ", 1"
         << "mad.wide.u32 at, index, " + Twine(kSiteBytes) + ", at";
    for (int64_t site = 0; site < log.sites[task]; site += kSitesPerRegister) {
      code << "setp.lt.u32 own, index, " +
                  Twine(std::min(log.sites[task] - site, kSitesPerRegister));
      for (int64_t part : {0, 1})
        code << "cvt.u64.u32 wide, " + code[tally[Tally::cyclesOf(site) + part]]
             << "@own red.global.add.u64" +
                    field(log.sitesAt(task) + site * kSiteBytes + part * 8) +
                    ", wide";
    }
  }
  code.emit();
}

bool NvidiaLowering::fitsLog(Operation *op) {
  auto task = op->getAttrOfType<IntegerAttr>("task");
  return profileLog && (!task || task.getInt() < Log(profileLog).tasks);
}

bool NvidiaLowering::lowerProfile(Operation *op) {
  if (auto declaration = dyn_cast<ProfileLogOp>(op)) {
    Log log(profileLog = declaration);
    int64_t spare = (log.ctas + log.sharedRows) * log.tasks * kEventBytes;
    declareGlobal(kLog, log.totalsBytes + log.limit + spare);
  } else if (isa<TimestampOp>(op)) {
    yield(timestamp(b));
  } else if (!isa<ProfileOpenOp, ProbeOp, ProfileCloseOp>(op) || !fitsLog(op)) {
    return false;
  } else if (auto open = dyn_cast<ProfileOpenOp>(op)) {
    lowerProfileOpen(open);
  } else if (auto probe = dyn_cast<ProbeOp>(op)) {
    lowerProbe(probe);
  } else {
    lowerProfileClose(cast<ProfileCloseOp>(op));
  }
  return true;
}

} // namespace mlir::tlx
