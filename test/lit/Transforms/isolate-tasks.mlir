// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-isolate-tasks | FileCheck %s

// The worker recomputes the tensors, from the outer scalar. The default task keeps the outer ones.
// CHECK: %[[N:.+]] = "tt.get_program_id"
// CHECK: %[[OUTER:.+]] = "arith.addi"
// CHECK: tlx.task warps 4 from 0 {
// CHECK-NEXT: "test.use"(%[[OUTER]])
// CHECK: tlx.task warps 2 from 4 {
// CHECK-NEXT: %[[SPLAT:.+]] = "tt.splat"(%[[N]])
// CHECK-NEXT: %[[OWN:.+]] = "arith.addi"(%[[SPLAT]], %[[SPLAT]])
// CHECK-NEXT: "test.use"(%[[OWN]])
%n = "tt.get_program_id"() : () -> i32
%splat = "tt.splat"(%n) : (i32) -> tensor<8xi32>
%sum = "arith.addi"(%splat, %splat) : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi32>
tlx.tasks {
  tlx.task warps 4 from 0 {
    "test.use"(%sum) : (tensor<8xi32>) -> ()
  }
  tlx.task warps 2 from 4 {
    "test.use"(%sum) : (tensor<8xi32>) -> ()
  }
}

// -----

// expected-error @below {{a worker task cannot read this tensor}}
%loaded = "tt.load"() : () -> tensor<8xi32>
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 2 from 4 {
    "test.use"(%loaded) : (tensor<8xi32>) -> ()
  }
}
