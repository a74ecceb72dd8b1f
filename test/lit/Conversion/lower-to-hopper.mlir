// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-infer-layouts \
// RUN:   --tlx-assign-descriptor-layouts --tlx-plan-storage --tlx-assign-register-layouts \
// RUN:   --tlx-lower-to-hopper | FileCheck %s --implicit-check-not='{{[ !]}}tlx.'

// A storage is bytes, a view is arithmetic, and a memdesc is rebuilt where it is used.
!tile = !tlx.buffer<64x64xf16>
"tt.func"() ({
^entry(%i: i32, %acc: tensor<64x64xf32>):
  // CHECK: "ttg.local_alloc"() {alignment = 1024 : i32} : () -> !ttg.memdesc<1024x16xi8,
  %true = "arith.constant"() <{value = true}> : () -> i1
  %tiles = tlx.alloc : !tlx.array<2 x !tile>
  // CHECK: %[[BYTES:.+]] = "arith.constant"() {value = 8192 : i32}
  // CHECK-NEXT: "arith.muli"(%{{.+}}, %[[BYTES]])
  %tile = tlx.view %tiles[%i] : !tlx.array<2 x !tile> -> !tile
  // CHECK: "ttg.memdesc_reinterpret"{{.*}} -> !ttg.memdesc<2x64x64xf16, #ttg.nvmma_shared<{swizzlingByteWidth = 128,
  // CHECK: "ttg.local_load"
  %a = tlx.local_load %tile : !tile -> tensor<64x64xf16>
  // CHECK: "ttng.warp_group_dot"{{.*}}isAsync = true{{.*}}#ttg.dot_op<{{.*}}instrShape = [16, 64, 16]
  %0 = tlx.dot %a, %tile, %acc use_acc %true if %true : tensor<64x64xf16>, !tile -> tensor<64x64xf32>
  // CHECK: "ttng.warp_group_dot_wait"{{.*}}pendings = 1 : i32{{.*}}#ttg.nvidia_mma
  %1 = tlx.dot_wait 1, %0 : tensor<64x64xf32>
  // CHECK: "ttg.local_dealloc"
  "tt.return"() : () -> ()
}) : () -> ()

// -----

// A row wider than a swizzle takes several boxes.
!tile = !tlx.buffer<8x128xf16>
!desc = !tt.tensordesc<tensor<8x128xf16>>
"tt.func"() ({
^entry(%i: i32, %p: i1, %desc: !desc):
  // CHECK: @!$0 bra skipped; mbarrier.init.shared::cta.b64 [$1 + 0], 3; {{.*}} [$1 + 8], 3; skipped:
  %all = tlx.alloc_barriers count 3 : !tlx.array<2 x !tlx.barrier>
  %full = tlx.view %all[%i] : !tlx.array<2 x !tlx.barrier> -> !tlx.barrier
  %tiles = tlx.alloc : !tlx.array<1 x !tile>
  %tile = tlx.view %tiles[%i] : !tlx.array<1 x !tile> -> !tile
  // CHECK: mbarrier.arrive.expect_tx.shared::cta.b64 _, {{.*}}, 2048;
  tlx.barrier_expect %full bytes 2048 if %p
  // CHECK: bra.uni skipped; {{.*}} @elected cp.async.bulk.tensor.2d{{.*}} + 0],
  // CHECK: @elected cp.async.bulk.tensor.2d{{.*}} + 1024],
  tlx.descriptor_load %desc[%i, %i] into %tile signal %full if %p : !desc, !tile
  // CHECK: bra over; again: mbarrier.try_wait.parity
  tlx.barrier_wait %full parity %i if %p
  // CHECK: barrier.red.or.pred $0, 3, 256
  %0 = tlx.barrier_any %p id 3 threads 256
  // CHECK: "gpu.barrier"
  tlx.task_sync
  "tt.return"() : () -> ()
}) : () -> ()

// -----

// CHECK: module attributes {tlx.triton = 7
// CHECK: "ttg.barrier"
module attributes {tlx.triton = 7} {
  tlx.task_sync
}

// -----

// expected-error @below {{run tlx-plan-storage before lowering}}
%0 = tlx.alloc_barriers count 1 : !tlx.array<2 x !tlx.barrier>

// -----

// From Triton 3.8, the offset of a dot's operand may be a number in the text.
// CHECK: module attributes {tlx.triton = 8
// CHECK: "mov.b32 $0, $1;"{{.*}}"=r,rn,~{memory}"
!tile = !tlx.buffer<64x64xf16>
module attributes {tlx.triton = 8} {
  "tt.func"() ({
  ^entry(%i: i32, %a: tensor<64x64xf16>, %acc: tensor<64x64xf32>):
    %true = "arith.constant"() <{value = true}> : () -> i1
    %tiles = tlx.alloc : !tlx.array<2 x !tile>
    %tile = tlx.view %tiles[%i] : !tlx.array<2 x !tile> -> !tile
    %0 = tlx.dot %a, %tile, %acc use_acc %true if %true : tensor<64x64xf16>, !tile -> tensor<64x64xf32>
    %1 = tlx.dot_wait 0, %0 : tensor<64x64xf32>
    "tt.return"() : () -> ()
  }) : () -> ()
}
