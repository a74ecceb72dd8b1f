// RUN: tlx-opt %s --split-input-file --tlx-watch-waits=nanoseconds=1000 | FileCheck %s
// RUN: not tlx-opt %s --split-input-file --tlx-watch-waits 2>&1 | FileCheck %s --check-prefix=UNSET

// UNSET: error: the watchdog's time is 0 ns; it must be positive

// CHECK: module attributes {tlx.watchdog_ns = 1000 : i64}
"tt.func"() ({
^entry(%barrier: !tlx.barrier, %parity: i32, %true: i1):
  // CHECK: tlx.barrier_wait {{.*}} {site = 0 : i64}
  tlx.barrier_wait %barrier parity %parity if %true
  tlx.tasks {
    tlx.task warps 4 from 0 {
      // CHECK: tlx.barrier_wait {{.*}} {site = 1 : i64}
      tlx.barrier_wait %barrier parity %parity if %true
    }
  }
  "tt.return"() : () -> ()
}) : () -> ()

// -----

// A kernel without waits is not watched.
// CHECK: module {
"tt.func"() ({
  tlx.task_sync
  "tt.return"() : () -> ()
}) : () -> ()
