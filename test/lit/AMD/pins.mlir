// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-assign-register-layouts \
// RUN:   --tlx-apply-pins | FileCheck %s
// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-assign-register-layouts \
// RUN:   --tlx-apply-pins --tlx-erase-scaffolding | FileCheck %s --check-prefix=ERASED

// ERASED-NOT: {{tlx.pin|tt.reshape}}
!t = tensor<64x64xf32>
module attributes {tlx.target = "gfx950"} {
  %i, %x = "test.values"() : () -> (i32, !t)
  // CHECK: tlx.pin
  // CHECK-NEXT: "tt.reshape"{{.*}} -> tensor<64x64xi32, #ttg.amd_mfma<{version = 4, warpsPerCTA = [2, 2]
  // CHECK-NEXT: "tt.bitcast"{{.*}} -> tensor<64x64xf32, #ttg.amd_mfma
  %0 = tlx.require_layout %x {mfma = array<i64: 4, 32, 32, 16, 1, 32>, warps = array<i64: 2, 2>,
                              tiles = array<i64: 1, 1>} : !t
  // The pin follows the loop, and decides the dot's operands.
  // CHECK: ^bb0({{.*}} tensor<64x64xf32, #ttg.amd_mfma
  // CHECK: "tt.dot"{{.*}}opIdx = 0, parent = #ttg.amd_mfma{{.*}} kWidth = 8
  %1 = "scf.for"(%i, %i, %i, %0) ({
  ^body(%step: i32, %acc: !t):
    %2 = "tt.dot"(%x, %x, %acc) : (!t, !t, !t) -> !t
    "scf.yield"(%2) : (!t) -> ()
  }) : (i32, i32, i32, !t) -> !t
  // CHECK: "math.exp"{{.*}} -> tensor<64x64xf32, #ttg.amd_mfma
  %3 = "math.exp"(%1) : (!t) -> !t
  %4 = tlx.release_layout %3 : !t
  // CHECK: "math.log"{{.*}} -> tensor<64x64xf32, #ttg.blocked
  %5 = "math.log"(%4) : (!t) -> !t
}

// -----

// Integers stay outside the anchor.
// CHECK: %[[LATE:.+]] = {{.*}}unrealized_conversion_cast{{.*}}tlx.recompute = -1
// CHECK: %[[ZERO:.+]] = "tt.reshape"{{.*}}tt.constancy = dense<64>
// CHECK: %[[FIXED:.+]] = {{.*}}unrealized_conversion_cast %[[LATE]]{{.*}}tlx.pin
// CHECK: "arith.addi"(%[[FIXED]], %[[ZERO]])
module attributes {tlx.target = "gfx950"} {
  %x = "test.value"() : () -> tensor<64x64xi32>
  %0 = tlx.require_layout %x {mfma = array<i64: 4, 32, 32, 16, 1, 32>, warps = array<i64: 2, 2>,
                              tiles = array<i64: 1, 1>, recompute} : tensor<64x64xi32>
}

// -----

%x = "test.value"() : () -> tensor<128xf32>
// expected-error @below {{this one has none}}
%0 = tlx.release_layout %x : tensor<128xf32>

// -----

%x = "test.value"() : () -> tensor<128xf32>
// expected-error @below {{needs thread_bases and register_bases, or the 6 entries}}
%0 = tlx.require_layout %x {mfma = array<i64: 4>} : tensor<128xf32>
