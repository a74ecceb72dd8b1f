// RUN: tlx-opt %s --split-input-file --verify-diagnostics

"tt.func"() ({
  // expected-error @below {{this op uses a value before it is defined}}
  %0 = "arith.addi"(%0, %0) : (i32, i32) -> i32
}) : () -> ()

// -----

"tt.func"() ({
^entry(%n: i32):
  // expected-error @below {{a constant has no operands and no regions}}
  %0 = "arith.constant"(%n) <{value = 1 : i32}> : (i32) -> i32
}) : () -> ()

// -----

// expected-error @below {{extent 3 is not a power of two}}
%0 = "tt.make_range"() : () -> tensor<3xi32>

// -----

// expected-error @below {{a tensor has a rank, and holds pointers or numbers}}
%0 = "tt.make_range"() : () -> tensor<4xindex>

// -----

"tt.func"() ({
^entry(%p: i1, %n: i32):
  %0 = "scf.if"(%p) ({
    // expected-error @below {{this op passes 'i32' to a value of type '!tlx.barrier'}}
    "scf.yield"(%n) : (i32) -> ()
  }) : (i1) -> !tlx.barrier
}) : () -> ()
