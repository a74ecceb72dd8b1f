// RUN: tlx-opt %s --tlx-await-leftover-copies | FileCheck %s

!tile = !tlx.buffer<64x64xf16>
module attributes {tlx.target = "gfx950"} {
  %i, %p = "test.values"() : () -> (i32, tensor<64x64x!tt.ptr<f16>>)
  %storage = tlx.storage {alignment = 128 : i64, size = 8192 : i64}
  %all = tlx.alloc in(%storage : !tlx.storage) {offset = 0 : i64} : !tlx.array<1 x !tile>
  %one = tlx.view %all[%i] : !tlx.array<1 x !tile> -> !tile
  tlx.tasks {
    tlx.task warps 4 from 0 {}
    // CHECK: tlx.task warps 2 from 4
    // CHECK: tlx.async_wait 0
    tlx.task warps 2 from 4 { tlx.async_load %p into %one : tensor<64x64x!tt.ptr<f16>>, !tile }
  }
  tlx.async_load %p into %one : tensor<64x64x!tt.ptr<f16>>, !tile
  // CHECK: tlx.async_wait 1
  // CHECK-NEXT: tlx.async_commit
  // CHECK-NEXT: tlx.async_wait 0
  // CHECK-NEXT: tlx.task_sync
  // CHECK-NEXT: tlx.release
  tlx.async_wait 1
  tlx.release %storage
}
