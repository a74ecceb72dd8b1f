//===- Probes.cpp - The profiler's log ------------------------------------===//
//
// A probe has no branch and reads no memory, so it never blocks. It has no
// atomic either, as ptxas would branch around it. Instead thread `s + 1` of the
// task sums the cycles of site `s` in a register, until the task ends.
//
// The first thread stores the events, at its *cursor*: a 32-bit offset, as a
// pointer would hold two registers. The other threads hold their negated index
// there, by which they know their site.
//
// python/tlx/profiler/log.py reads the log: rows of totals, and then events.
//   row      for each task, the u64 fields below;
//            for each site of each task, u64 cycles and u64 count,
//            or for a tally the sums of its lower and of its upper 32 bits
//   events   [number][CTA][task], each u32 start, end, site and barrier offset
// Each task of each row also has a slot past the events, which nobody reads.
//
//===----------------------------------------------------------------------===//

#include "tlx/Analysis/Sites.h"
#include "tlx/Conversion/NVIDIA.h"
#include <numeric>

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
  kCursor = 56,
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
           std::reduce(sites.begin(), sites.begin() + task) * kSiteBytes;
  }

  ArrayRef<int64_t> sites;
  int64_t ctas, sharedRows, tasks, rowBytes, totalsBytes;
  int64_t stride; // From one of a task's slots to its next.
  int64_t limit;  // Slots from here on take no event.
};

/// A task's counters, in registers.
class Counters {
public:
  Counters(triton::Builder &b, Value vector) : b(b), vector(vector) {}

  Value operator[](int64_t index) {
    return b.extractElement(vector, b.constant(index));
  }
  Value set(int64_t index, Value value) {
    return vector = b.insertElement(vector, value, b.constant(index));
  }

  /// Adds `amount` to a register of the thread that keeps `site`. In PTX, so
  /// that LLVM cannot put the sums off and keep their terms alive.
  Value add(int64_t site, int64_t index, Value amount) {
    Ptx sum(b, b.getI32Type());
    sum << ".reg .pred mine"
        << "setp.eq.s32 mine, " + sum[(*this)[kCursor]] + ", " +
               Twine(-1 - site % kSitesPerRegister)
        << "mov.b32 $0, " + sum[(*this)[index]]
        << "@mine add.u32 $0, $0, " + sum[amount];
    return set(index, sum.emit());
  }

  static constexpr int64_t kCursor = 0;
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
static void recordTime(Ptx &code, int64_t task, bool start) {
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

/// Sets `at` to the address of `cursor`, less the totals that precede the
/// events.
static void pointAt(Ptx &code, Value cursor) {
  code << ".reg .b64 at" << "mov.u64 at, " + kLog
       << "mad.wide.u32 at, " + code[cursor] + ", 1, at";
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
                field(op.getTask() * kTaskBytes + kCursor)
         << "max.u32 row, row, index";
  recordTime(code, op.getTask(), /*start=*/true);
  code << "neg.s32 index, " + code[thread] << "selp.b32 $0, row, index, first";
  Counters counters(b, b.value(llvmir::kZero, {}, op.getType()));
  yield(counters.set(Counters::kCursor, code.emit()));
}

void NvidiaLowering::lowerProbe(ProbeOp op) {
  Log log(profileLog);
  bool deferred = isa_and_nonnull<NamedBarrierWaitOp>(op->getPrevNode());
  Counters counters(b, op.getCounters());
  Value cursor = counters[Counters::kCursor];
  // A warp runs on past a named barrier, and reads the clock, until it touches
  // memory. Stores of all CTAs to one address would queue, so each has its own.
  if (deferred) {
    Ptx touch(b);
    touch << ".reg .pred first"
          << "setp.ge.s32 first, " + touch[cursor] + ", 0";
    pointAt(touch, cursor);
    touch << "@first st.global.u32" + field(log.totalsBytes) + ", " +
                 touch[cursor];
    touch.emit();
  }
  Value end = op.getEnd() ? op.getEnd() : timestamp(b);
  int64_t site = op.getSite(), index = Counters::cyclesOf(site);
  counters.add(site, index, b.sub(end, op.getStart()));
  counters.add(site, index + 1, b.constant(1));

  Ptx code(b, b.getI32Type());
  code << ".reg .pred room" << ".reg .b32 barrier"
       << "mov.b32 barrier, " + (op.getBarrier() ? code[op.getBarrier()] : "0");
  if (Value pred = b.both(op.getPred(), {}))
    code << "@!" + code[pred] + " mov.b32 barrier, " + Twine(kSkipped);
  pointAt(code, cursor);
  code << "setp.lt.u32 room, " + code[cursor] + ", " + Twine(log.limit)
       << "@room st.global.v4.b32" + field(log.totalsBytes) + ", {" +
              code[op.getStart()] + ", " + code[end] + ", " +
              Twine(op.getSite()) + ", barrier}"
       << "mov.b32 $0, " + code[cursor]
       << "@room add.u32 $0, $0, " + Twine(log.stride);
  yield(counters.set(Counters::kCursor, code.emit()));
}

void NvidiaLowering::lowerTally(TallyOp op) {
  Counters counters(b, op.getCounters());
  int64_t site = op.getSite(), index = Counters::cyclesOf(site);
  Value before = counters[index];
  Value result = counters.add(site, index, op.getUnits());
  if (op.getWide()) {
    Ptx carry(b, b.getI32Type());
    carry << ".reg .pred wrapped"
          << "setp.lt.u32 wrapped, " + carry[counters[index]] + ", " +
                 carry[before]
          << "selp.b32 $0, 1, 0, wrapped";
    result = counters.add(site, index + 1, carry.compute());
  }
  yield(result);
}

void NvidiaLowering::lowerProfileClose(ProfileCloseOp op) {
  Log log(profileLog);
  int64_t task = op.getTask();
  Value thread = threadInTask();
  Ptx code(b);
  findRow(code, log, thread);
  recordTime(code, task, /*start=*/false);
  code << "@first red.global.add.u64" + field(task * kTaskBytes + kRuns) +
              ", 1";
  if (op.getCounters()) {
    Counters counters(b, op.getCounters());
    code << "@first st.volatile.global.u32" +
                field(task * kTaskBytes + kCursor) + ", " +
                code[counters[Counters::kCursor]]
         << "sub.u32 index, " + code[thread] + ", 1"
         << "mad.wide.u32 at, index, " + Twine(kSiteBytes) + ", at";
    for (int64_t site = 0; site < log.sites[task]; site += kSitesPerRegister) {
      code << "setp.lt.u32 own, index, " +
                  Twine(std::min(log.sites[task] - site, kSitesPerRegister));
      for (int64_t part : {0, 1})
        code << "cvt.u64.u32 wide, " +
                    code[counters[Counters::cyclesOf(site) + part]]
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
  } else if (!isa<ProfileOpenOp, ProbeOp, TallyOp, ProfileCloseOp>(op) ||
             !fitsLog(op)) {
    return false;
  } else if (auto open = dyn_cast<ProfileOpenOp>(op)) {
    lowerProfileOpen(open);
  } else if (auto probe = dyn_cast<ProbeOp>(op)) {
    lowerProbe(probe);
  } else if (auto tally = dyn_cast<TallyOp>(op)) {
    lowerTally(tally);
  } else {
    lowerProfileClose(cast<ProfileCloseOp>(op));
  }
  return true;
}

} // namespace mlir::tlx
