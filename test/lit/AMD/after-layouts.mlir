// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-fit-buffer-accesses \
// RUN:   --tlx-select-amd-ops --tlx-check-stages | FileCheck %s

!plain = tensor<64x64xf16, #ttg.plain>
!operand = tensor<64x64xf16, #ttg.dot_op<{opIdx = 0}>>
%i, %tile = "test.values"() {tlx.relaxed} : () -> (i32, !ttg.memdesc)
// CHECK: "ttg.local_load"{{.*}} {ttg.amdg.syncedViaAsyncWait = true}
// CHECK: ^bb0({{.*}} tensor<64x64xf16, #ttg.dot_op
%0 = "ttg.local_load"(%tile) : (!ttg.memdesc) -> !plain
%1 = "scf.for"(%i, %i, %i, %0) ({
^body(%step: i32, %carried: !plain):
  %2 = "ttg.convert_layout"(%carried) : (!plain) -> !operand
  %3 = "ttg.local_load"(%tile) : (!ttg.memdesc) -> !plain
  "scf.yield"(%3) : (!plain) -> ()
}) : (i32, i32, i32, !plain) -> !plain

// -----

#rows = #ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 16], warpsPerCTA = [4, 1], order = [1, 0]}>
!pointers = tensor<64x128x!tt.ptr<f16>, #rows>
// CHECK: %[[ARGS:.+]]:3 = "test.values"
%base, %offsets, %tile = "test.values"() {tlx.innermost = 0}
    : () -> (!tt.ptr<f16>, tensor<64x128xi32, #rows>, !ttg.memdesc)
%0 = "tt.splat"(%base) : (!tt.ptr<f16>) -> !pointers
%1 = "tt.addptr"(%0, %offsets) {tlx.buffer_pointers} : (!pointers, tensor<64x128xi32, #rows>) -> !pointers
// Each thread loads 4 rows, to store runs of 4 along dimension 0.
// CHECK: "amdg.buffer_load"(%[[ARGS]]#0, {{.*}}cache = 3{{.*}} -> tensor<64x128xf16, #ttg.blocked<{sizePerThread = [4, 8]
%2 = "tt.load"(%1) <{cache = 3 : i32}> : (!pointers) -> tensor<64x128xf16, #rows>
"ttg.local_store"(%2, %tile) : (tensor<64x128xf16, #rows>, !ttg.memdesc) -> ()

// -----

!pinned = tensor<64x!tt.ptr<f16>, #ttg.pinned>
!plain = tensor<64x!tt.ptr<f16>, #ttg.plain>
// CHECK: "tt.load"{{.*}} -> tensor<64xf16, #ttg.pinned>
%0 = "test.value"() {tlx.pin} : () -> !pinned
%1 = "ttg.convert_layout"(%0) : (!pinned) -> !plain
%2 = "tt.load"(%1) : (!plain) -> tensor<64xf16, #ttg.plain>
// CHECK: tlx.recompute = -1
// CHECK-NEXT: %[[LATE:.+]] = "ttg.convert_layout"
// CHECK-NEXT: tlx.recomputed
// CHECK-NEXT: "test.use"(%[[LATE]])
%3 = "ttg.convert_layout"(%0) : (!pinned) -> !plain
%4 = builtin.unrealized_conversion_cast %3 : !plain to !plain {tlx.recompute = -1}
"test.use"(%4) : (!plain) -> ()

// -----

%x = "test.value"() : () -> i1
"test.before"(%x) {allocation.offset = 0} : (i1) -> ()
"amdg.cond_barrier"(%x) {tlx.rejoin = false} : (i1) -> ()
// expected-error @below {{this moves data between waves}}
"test.inside"(%x) {allocation.offset = 0} : (i1) -> ()
