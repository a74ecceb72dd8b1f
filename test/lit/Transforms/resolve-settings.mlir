// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-resolve-settings \
// RUN:   | FileCheck %s --implicit-check-not=tlx.settings

// CHECK: module attributes {tlx.no_exit_sync, tlx.paired, tlx.suspend_ns = 20 : i64}
"tt.func"() ({
^entry(%p: i1, %i: i32):
  // A dot's own barriers are initialized once, ahead of any loop.
  // CHECK: %[[OWN:.+]] = tlx.alloc_barriers count 1
  // CHECK-NEXT: scf.for
  // CHECK: tlx.view %[[OWN]]
  tlx.settings {suspend_ns = 20}
  tlx.settings {suspend_ns = 500, no_exit_sync}
  "scf.for"(%i, %i, %i) ({
  ^body(%step: i32):
    %own = tlx.private_barriers : !tlx.array<1 x !tlx.barrier>
    %bar = tlx.view %own[%i] : !tlx.array<1 x !tlx.barrier> -> !tlx.barrier
    tlx.mma_commit [%bar] if %p {two_ctas}
    "scf.yield"() : () -> ()
  }) : (i32, i32, i32) -> ()
  "tt.return"() : () -> ()
}) : () -> ()

// -----

// Zero is the smallest time, and turns the hint off.
// CHECK: module {
tlx.settings {suspend_ns = 20}
tlx.settings {suspend_ns = 0}

// -----

!tile = !tlx.buffer<64x64xf16>
%a, %d, %wide, %p = "test.values"() : () -> (!tile, !tlx.tmem<64x64xf32>, !tlx.tmem<64x128xf32>, i1)
// expected-error @below {{this dot lacks two_ctas=True}}
tlx.mma %a, %a into %d use_acc %p if %p : !tile, !tile, !tlx.tmem<64x64xf32>
// expected-note @below {{this call has two_ctas=True}}
tlx.mma %a, %a into %wide use_acc %p if %p {two_ctas} : !tile, !tile, !tlx.tmem<64x128xf32>
