// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-raise-markers | FileCheck %s

// CHECK-NOT: tlx_marker_
"tt.func"() <{sym_name = "tlx_marker_0"}> ({}) : () -> ()

// A handle gets its type, also where a loop carries it.
"tt.func"() ({
^entry(%n: i32, %true: i1):
  // CHECK: %[[ALL:.+]] = tlx.alloc_barriers count 2 : !tlx.array<3 x !tlx.barrier>
  %all = "tt.call"() {tlx.op = "alloc_barriers", tlx.attrs = "{count = 2, tlx.result = !tlx.array<3 x !tlx.barrier>}"} : () -> i32
  // CHECK: tlx.view %[[ALL]]
  %one = "tt.call"(%all, %n) {tlx.op = "view", tlx.attrs = "{tlx.result = !tlx.barrier}"} : (i32, i32) -> i32
  // CHECK: ^bb0(%{{.+}}: i32, %[[CARRIED:.+]]: !tlx.barrier)
  // CHECK-NEXT: tlx.barrier_wait %[[CARRIED]]
  // CHECK: (i32, i32, i32, !tlx.barrier) -> !tlx.barrier
  %last = "scf.for"(%n, %n, %n, %one) ({
  ^body(%i: i32, %carried: i32):
    "tt.call"(%carried, %i, %true) {tlx.op = "barrier_wait", tlx.attrs = "{}"} : (i32, i32, i1) -> ()
    "scf.yield"(%carried) : (i32) -> ()
  }) : (i32, i32, i32, i32) -> i32
}) : () -> ()

// -----

// CHECK: "test.header"
// CHECK-NEXT: tlx.tasks exclusive {
// CHECK-NEXT: tlx.task warps 4 from 0 {
// CHECK-NEXT: "test.body"
// CHECK-NEXT: }
// CHECK-NEXT: tlx.task warps 1 from 4 registers 24 {
// CHECK-NEXT: }
"tt.func"() ({
  %region = "tt.call"() {tlx.op = "tasks", tlx.attrs = "{exclusive}"} : () -> i1
  "scf.if"(%region) ({
    %default = "tt.call"() {tlx.op = "task", tlx.attrs = "{num_warps = 4, start_warp = 0}"} : () -> i1
    "scf.if"(%default) ({
      "test.body"() : () -> ()
      "scf.yield"() : () -> ()
    }) : (i1) -> ()
    "test.header"() : () -> ()
    %empty = "tt.call"() {tlx.op = "task", tlx.attrs = "{num_warps = 1, start_warp = 4, registers = 24}"} : () -> i1
    "scf.yield"() : () -> ()
  }) : (i1) -> ()
}) : () -> ()

// -----

// expected-error @below {{cannot read the marker of tlx.teleport}}
"tt.call"() {tlx.op = "teleport", tlx.attrs = "{}"} : () -> ()

// -----

// expected-error @below {{a region's marker must be the condition of one scf.if}}
%0 = "tt.call"() {tlx.op = "tasks", tlx.attrs = "{}"} : () -> i1
"test.use"(%0) : (i1) -> ()

// -----

"tt.func"() ({
^entry(%p: i1):
  // expected-note @below {{that value is made here}}
  %two = "tt.call"() {tlx.op = "alloc_barriers", tlx.attrs = "{count = 1, tlx.result = !tlx.array<2 x !tlx.barrier>}"} : () -> i32
  // expected-error @below {{a loop or `if` puts this in one variable with a value of another shape or type}}
  %three = "tt.call"() {tlx.op = "alloc_barriers", tlx.attrs = "{count = 1, tlx.result = !tlx.array<3 x !tlx.barrier>}"} : () -> i32
  %0 = "arith.select"(%p, %two, %three) : (i1, i32, i32) -> i32
}) : () -> ()
