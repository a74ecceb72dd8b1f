// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-infer-layouts --mlir-print-local-scope \
// RUN:   | FileCheck %s

// With no needs, a tile gets the widest swizzle that fits, and a vector none.
// CHECK: tlx.alloc {{.*}}8x16xf16, #tlx.layout<tile = [8, 16], bases = [1, 2, 4, 8, 16, 32, 72]>
// CHECK: tlx.alloc {{.*}}8xf32, #tlx.layout<tile = [8], bases = [1, 2, 4]>
%0 = tlx.alloc : !tlx.array<1 x !tlx.buffer<8x16xf16>>
%1 = tlx.alloc : !tlx.array<1 x !tlx.buffer<8xf32>>

// -----

// A need reaches the allocation through a view and a select, and so the other allocation too.
!tile = !tlx.buffer<8x16xf16>
"tt.func"() ({
^entry(%i: i32, %p: i1, %out: !tt.ptr<f16>):
  // CHECK-COUNT-2: tlx.alloc {{.*}}bases = [1, 2, 4, 8, 16, 32, 64]>
  %a = tlx.alloc : !tlx.array<2 x !tile>
  %b = tlx.alloc : !tlx.array<2 x !tile>
  %either = "arith.select"(%p, %a, %b) : (i1, !tlx.array<2 x !tile>, !tlx.array<2 x !tile>) -> !tlx.array<2 x !tile>
  %tile = tlx.view %either[%i] : !tlx.array<2 x !tile> -> !tile
  tlx.bulk_store %out from %tile bytes %i : !tt.ptr<f16>, !tile
}) : () -> ()

// -----

// An explicit layout stays. A transpose permutes it, and a slice keeps its whole tile.
"tt.func"() ({
^entry(%i: i32):
  %a = tlx.alloc {bases = array<i64: 1, 2, 4>} : !tlx.array<1 x !tlx.buffer<2x4xf32>>
  %tile = tlx.view %a[%i] : !tlx.array<1 x !tlx.buffer<2x4xf32>> -> !tlx.buffer<2x4xf32>
  // CHECK: tlx.trans {{.*}} -> !tlx.buffer<4x2xf32, #tlx.layout<tile = [4, 2], bases = [2, 4, 1]>>
  %0 = tlx.trans %tile [1, 0] : !tlx.buffer<2x4xf32> -> !tlx.buffer<4x2xf32>
  // CHECK: tlx.slice {{.*}} -> !tlx.buffer<2x2xf32, #tlx.layout<tile = [2, 4], bases = [1, 2, 4]>>
  %1 = tlx.slice %tile[%i, %i] : !tlx.buffer<2x4xf32> -> !tlx.buffer<2x2xf32>
}) : () -> ()

// -----

!tile = !tlx.buffer<64x64xf16>
"tt.func"() ({
^entry(%i: i32, %p: i1, %out: !tt.ptr<f16>, %acc: tensor<64x64xf32>):
  %a = tlx.alloc : !tlx.array<1 x !tile>
  %tile = tlx.view %a[%i] : !tlx.array<1 x !tile> -> !tile
  // expected-error @below {{two uses of one buffer need conflicting layouts}}
  tlx.bulk_store %out from %tile bytes %i : !tt.ptr<f16>, !tile
  // expected-note @below {{this dot needs a swizzled operand}}
  %0 = tlx.dot %tile, %tile, %acc use_acc %p if %p : !tile, !tile -> tensor<64x64xf32>
}) : () -> ()

// -----

"tt.func"() ({
^entry(%i: i32):
  %a = tlx.alloc : !tlx.array<1 x !tlx.buffer<4x4xf32>>
  %tile = tlx.view %a[%i] : !tlx.array<1 x !tlx.buffer<4x4xf32>> -> !tlx.buffer<4x4xf32>
  %window = tlx.slice %tile[%i, %i] : !tlx.buffer<4x4xf32> -> !tlx.buffer<2x2xf32>
  // expected-error @below {{a slice cannot be indexed, reshaped or reinterpreted}}
  %0 = tlx.reshape %window : !tlx.buffer<2x2xf32> -> !tlx.buffer<4xf32>
}) : () -> ()

// -----

"tt.func"() ({
^entry(%tile: !tlx.buffer<4x4xf32>):
  // expected-error @below {{this buffer does not come from an allocation}}
  %0 = tlx.trans %tile [1, 0] : !tlx.buffer<4x4xf32> -> !tlx.buffer<4x4xf32>
}) : () -> ()
