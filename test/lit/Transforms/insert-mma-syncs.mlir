// RUN: tlx-opt %s --tlx-insert-mma-syncs | FileCheck %s --implicit-check-not=tlx.task_sync

!tile = !tlx.buffer<64x64xf16>
!acc = !tlx.tmem<64x64xf32>
%a, %d, %e, %p = "test.values"() : () -> (!tile, !acc, !acc, i1)
tlx.tasks {
  // Four warps share no lanes, but the dot is issued by one of them.
  // CHECK: tlx.task warps 4 from 0
  // CHECK: tlx.tmem_store
  // CHECK-NEXT: tlx.task_sync
  // CHECK-NEXT: tlx.mma
  // CHECK-NEXT: tlx.mma
  tlx.task warps 4 from 0 {
    %0 = tlx.tmem_load %d : !acc -> tensor<64x64xf32>
    tlx.tmem_store %d, %0 : !acc, tensor<64x64xf32>
    tlx.mma %a, %a into %d use_acc %p if %p : !tile, !tile, !acc
    tlx.mma %a, %a into %d use_acc %p if %p : !tile, !tile, !acc
  }
  // Eight warps do share them, which matters for what they write.
  // CHECK: tlx.task warps 8 from 4
  // CHECK-NEXT: tlx.tmem_load
  // CHECK-NEXT: tlx.task_sync
  // CHECK-NEXT: tlx.tmem_store
  tlx.task warps 8 from 4 {
    %0 = tlx.tmem_load %d : !acc -> tensor<64x64xf32>
    tlx.tmem_store %e, %0 : !acc, tensor<64x64xf32>
  }
  // Other tasks' accesses are the kernel's to order.
  // CHECK: tlx.task warps 2 from 12
  tlx.task warps 2 from 12 {
    tlx.mma %a, %a into %d use_acc %p if %p : !tile, !tile, !acc
  }
}
