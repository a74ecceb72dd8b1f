// RUN: tlx-opt %s --tlx-sync-lds | FileCheck %s

!tile = !tlx.buffer<64x64xf16>
module attributes {tlx.target = "gfx942"} {
  %i, %x = "test.values"() : () -> (i32, tensor<64x64xf16>)
  %as = tlx.alloc : !tlx.array<2 x !tile>
  %bs = tlx.alloc : !tlx.array<2 x !tile>
  %a = tlx.view %as[%i] : !tlx.array<2 x !tile> -> !tile
  %b = tlx.view %bs[%i] : !tlx.array<2 x !tile> -> !tile
  %p = "test.value"() : () -> tensor<64x64x!tt.ptr<f16>>
  // CHECK: tlx.local_load {{.*}} {relaxed}
  // CHECK-NEXT: tlx.async_load
  // CHECK-NEXT: tlx.task_sync
  // CHECK-NEXT: tlx.async_load
  %read = tlx.local_load %a {relaxed} : !tile -> tensor<64x64xf16>
  tlx.async_load %p into %b : tensor<64x64x!tt.ptr<f16>>, !tile
  tlx.async_load %p into %a : tensor<64x64x!tt.ptr<f16>>, !tile
  tlx.tasks {
    // Triton syncs the default task itself.
    // CHECK: tlx.task warps 4 from 0
    // CHECK-NOT: tlx.task_sync
    tlx.task warps 4 from 0 {
      tlx.local_store %a, %x : !tile, tensor<64x64xf16>
      %0 = tlx.local_load %a : !tile -> tensor<64x64xf16>
    }
    // A producer's threads overwrite only their own elements.
    // CHECK: tlx.task warps 4 from 4
    // CHECK-NOT: tlx.task_sync
    tlx.task warps 4 from 4 {
      "scf.for"() ({
        tlx.local_store %a, %x : !tile, tensor<64x64xf16>
        tlx.local_store %b, %x : !tile, tensor<64x64xf16>
        "scf.yield"() : () -> ()
      }) : () -> ()
    }
    // The store follows the previous trip's load.
    // CHECK: tlx.task warps 4 from 8
    // CHECK: tlx.task_sync
    // CHECK-NEXT: tlx.local_store
    // CHECK-NEXT: tlx.task_sync
    // CHECK-NEXT: tlx.local_load
    tlx.task warps 4 from 8 {
      "scf.for"() ({
        tlx.local_store %a, %x : !tile, tensor<64x64xf16>
        %0 = tlx.local_load %a : !tile -> tensor<64x64xf16>
        "scf.yield"() : () -> ()
      }) : () -> ()
    }
  }
}
