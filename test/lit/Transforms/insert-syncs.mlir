// RUN: tlx-opt %s --split-input-file --tlx-insert-syncs | FileCheck %s

// A run of initializations, or of signals by one thread, shares one sync.
// CHECK: tlx.alloc_barriers
// CHECK-NEXT: tlx.alloc_barriers
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.barrier_wait
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.barrier_expect
// CHECK-NEXT: tlx.barrier_arrive
// CHECK-NEXT: tlx.barrier_wait
// CHECK-NEXT: tlx.barrier_arrive {{.*}} {per_warp}
// CHECK-NEXT: tlx.barrier_arrive {{.*}} {per_thread}
// CHECK-NEXT: tlx.store_wait
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.async_wait
// CHECK-NEXT: tlx.task_sync
"tt.func"() ({
^entry(%one: !tlx.barrier, %i: i32, %p: i1):
  %0 = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  %1 = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  tlx.barrier_wait %one parity %i if %p
  tlx.barrier_expect %one bytes 16 if %p
  tlx.barrier_arrive %one count 1 if %p
  tlx.barrier_wait %one parity %i if %p
  tlx.barrier_arrive %one count 1 if %p {per_warp}
  tlx.barrier_arrive %one count 1 if %p {per_thread}
  tlx.store_wait 0
  tlx.async_wait 0
}) : () -> ()

// -----

// The writer fences for a reader in another task. A store that no copy reads needs no fence.
// CHECK: tlx.local_store
// CHECK-NEXT: tlx.fence "async_shared"
// CHECK-NEXT: tlx.barrier_wait
// CHECK-NEXT: tlx.local_store
// CHECK-NEXT: }
// CHECK: tlx.task_sync
// CHECK-NEXT: tlx.descriptor_store
!row = !tlx.buffer<64xf32>
!desc = !tt.tensordesc<tensor<64xf32>>
"tt.func"() ({
^entry(%copied: !row, %other: !row, %v: tensor<64xf32>, %desc: !desc, %one: !tlx.barrier, %i: i32, %p: i1):
  tlx.tasks {
    tlx.task warps 4 from 0 {
      tlx.local_store %copied, %v : !row, tensor<64xf32>
      tlx.barrier_wait %one parity %i if %p
      tlx.local_store %other, %v : !row, tensor<64xf32>
    }
    tlx.task warps 4 from 4 {
      tlx.descriptor_store %desc[%i] from %copied : !desc, !row
    }
  }
}) : () -> ()

// -----

// A copy into bytes that this task's threads read waits for them all. Others start at once.
// CHECK: tlx.local_load
// CHECK-NEXT: tlx.fence "async_shared"
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.descriptor_load
// CHECK-NEXT: tlx.barrier_wait
// CHECK-NEXT: tlx.descriptor_load
!row = !tlx.buffer<64xf32>
!desc = !tt.tensordesc<tensor<64xf32>>
"tt.func"() ({
^entry(%read: !row, %other: !row, %desc: !desc, %one: !tlx.barrier, %i: i32, %p: i1):
  %0 = tlx.local_load %read : !row -> tensor<64xf32>
  tlx.descriptor_load %desc[%i] into %read signal %one if %p : !desc, !row
  tlx.barrier_wait %one parity %i if %p
  tlx.descriptor_load %desc[%i] into %other signal %one if %p : !desc, !row
}) : () -> ()

// -----

// One warp's wait says nothing of the others' dots, and Triton does not see a gather.
// CHECK: tlx.dot_wait
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.local_store
// CHECK-NEXT: tlx.fence "async_shared"
// CHECK-NEXT: tlx.task_sync
// CHECK-NEXT: tlx.gather
// CHECK-NEXT: tlx.task_sync
!tile = !tlx.buffer<64x64xf16>
"tt.func"() ({
^entry(%tile: !tile, %acc: tensor<64x64xf32>, %v: tensor<64x64xf16>, %at: tensor<8x8xi32>, %p: i1):
  %0 = tlx.dot %tile, %tile, %acc use_acc %p if %p : !tile, !tile -> tensor<64x64xf32>
  %1 = tlx.dot_wait 0, %0 : tensor<64x64xf32>
  tlx.local_store %tile, %v : !tile, tensor<64x64xf16>
  %2 = tlx.gather %tile[%at] axis 0 : (!tile, tensor<8x8xi32>) -> tensor<8x8xf16>
}) : () -> ()

// -----

// Whoever awaits an async_load on a barrier fences it for the dots. Other waits need no fence.
// CHECK: tlx.async_load
// CHECK-NEXT: tlx.barrier_wait %arg2
// CHECK-NEXT: tlx.barrier_wait %arg1
// CHECK-NEXT: tlx.fence "async_shared"
// CHECK-NEXT: tlx.dot
!tile = !tlx.buffer<64x64xf16>
!pointers = tensor<64x64x!tt.ptr<f16>>
"tt.func"() ({
^entry(%tile: !tile, %full: !tlx.barrier, %other: !tlx.barrier, %from: !pointers, %acc: tensor<64x64xf32>, %i: i32, %p: i1):
  tlx.async_load %from into %tile signal %full : !pointers, !tile
  tlx.barrier_wait %other parity %i if %p
  tlx.barrier_wait %full parity %i if %p
  %0 = tlx.dot %tile, %tile, %acc use_acc %p if %p : !tile, !tile -> tensor<64x64xf32>
}) : () -> ()

// -----

// Scratch may have had the bytes that a copy writes, unless the kernel starts here.
!tile = !tlx.buffer<8x64xf16>
!desc = !tt.tensordesc<tensor<8x64xf16>>
"tt.func"() ({
^entry(%i: i32, %p: i1, %desc: !desc, %full: !tlx.barrier, %values: tensor<64xf32>):
  // CHECK: tlx.storage {alignment = 1024
  // CHECK-NEXT: tlx.alloc
  %first = tlx.storage {alignment = 1024 : i64, size = 1024 : i64}
  %early = tlx.alloc in(%first : !tlx.storage) {offset = 0 : i64} : !tlx.array<1 x !tile>
  "test.takes_scratch"(%values) : (tensor<64xf32>) -> ()
  // CHECK: tlx.storage {alignment = 1024
  // CHECK-NEXT: tlx.fence "async_shared"
  // CHECK-NEXT: tlx.task_sync
  %second = tlx.storage {alignment = 1024 : i64, size = 1024 : i64}
  %late = tlx.alloc in(%second : !tlx.storage) {offset = 0 : i64} : !tlx.array<1 x !tile>
  %one = tlx.view %early[%i] : !tlx.array<1 x !tile> -> !tile
  %two = tlx.view %late[%i] : !tlx.array<1 x !tile> -> !tile
  tlx.descriptor_load %desc[%i, %i] into %one signal %full if %p : !desc, !tile
  tlx.descriptor_load %desc[%i, %i] into %two signal %full if %p : !desc, !tile
}) : () -> ()
