// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-inline-calls | FileCheck %s

// CHECK-NOT: sym_name = "twice"
"tt.func"() <{sym_name = "twice", sym_visibility = "private"}> ({
^entry(%n: i32):
  %0 = "arith.addi"(%n, %n) : (i32, i32) -> i32
  "tt.return"(%0) : (i32) -> ()
}) : () -> ()

// CHECK: sym_name = "kernel"
// CHECK-NEXT: ^bb0(%[[N:.+]]: i32)
// CHECK-NEXT: %[[CALL:.+]] = "scf.execute_region"
// CHECK-NEXT: %[[SUM:.+]] = "arith.addi"(%[[N]], %[[N]])
// CHECK-NEXT: "scf.yield"(%[[SUM]])
// CHECK: "test.use"(%[[CALL]])
"tt.func"() <{sym_name = "kernel"}> ({
^entry(%n: i32):
  %0 = "tt.call"(%n) <{callee = @twice}> : (i32) -> i32
  "test.use"(%0) : (i32) -> ()
}) : () -> ()

// -----

"tt.func"() <{sym_name = "kernel"}> ({
  // expected-error @below {{a kernel that uses TLX cannot recurse}}
  "tt.call"() <{callee = @kernel}> : () -> ()
}) : () -> ()

// -----

"tt.func"() <{sym_name = "helper", sym_visibility = "private"}> ({
^entry(%n: i32):
  "tt.return"() : () -> ()
}) : () -> ()

"tt.func"() <{sym_name = "kernel"}> ({
^entry(%x: f32):
  // expected-error @below {{the call's operands do not match its callee's arguments}}
  "tt.call"(%x) <{callee = @helper}> : (f32) -> ()
}) : () -> ()
