// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-pipeline-warps | FileCheck %s

// The sync of a wait serves as the barrier between its stages.
// CHECK: tlx.task_sync
// CHECK-NEXT: tlx.stagger
// CHECK-NEXT: "scf.for"
// CHECK-NEXT: tlx.priority 1
// CHECK-NEXT: "test.load"
// CHECK-NEXT: tlx.sched_barrier 0
// CHECK-NEXT: tlx.async_wait 1
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.sched_barrier 0
// CHECK-NEXT: tlx.priority 0
// CHECK-NEXT: "test.multiply"
// CHECK-NEXT: tlx.sched_barrier 0
// CHECK-NEXT: tlx.task_sync
// CHECK: tlx.priority 0
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.stagger rejoin
module attributes {tlx.target = "gfx950", tlx.num_warps = 8} {
  "scf.for"() ({
    tlx.stage_begin priority 1
    "test.load"() : () -> ()
    tlx.stage_end
    tlx.async_wait 1
    tlx.task_sync
    tlx.stage_begin
    "test.multiply"() : () -> ()
    tlx.stage_end
    "scf.yield"() : () -> ()
  }) : () -> ()
}

// -----

// Straight-line stages. With one wave on each SIMD, none falls behind.
// CHECK-LABEL: gfx942
// CHECK-NOT: tlx.stagger
// CHECK: "test.first"
// CHECK-NEXT: tlx.sched_barrier 0
// CHECK-NEXT: tlx.task_sync
// CHECK: "test.second"
// CHECK-NEXT: tlx.task_sync
// CHECK-NOT: tlx.stagger
module attributes {tlx.target = "gfx942"} {
  tlx.stage_begin
  "test.first"() : () -> ()
  tlx.stage_end
  tlx.stage_begin
  "test.second"() : () -> ()
  tlx.stage_end
}

// -----

tlx.stage_begin
// expected-error @below {{do not nest}}
tlx.stage_begin
tlx.stage_end
tlx.stage_end

// -----

// expected-error @below {{must end in the block where it begins}}
tlx.stage_begin

// -----

// expected-note @below {{the tasks are here}}
tlx.tasks {
  tlx.task warps 4 from 0 {
    // expected-error @below {{choose stages or tasks}}
    tlx.stage_begin
    tlx.stage_end
  }
}
