// RUN: tlx-opt %s --split-input-file --tlx-sync-cluster | FileCheck %s

// CHECK: ^bb0
// CHECK-NEXT: tlx.prefetch_descriptor
// CHECK-NEXT: tlx.alloc_barriers
// CHECK-NEXT: tlx.fence "mbarrier_init"
// CHECK-NEXT: tlx.cluster_barrier relaxed
// CHECK-NEXT: "test.earlier"
"tt.func"() ({
^entry(%i: i32, %p: i1, %desc: !tt.tensordesc<tensor<8x64xf16>>):
  "test.earlier"() : () -> ()
  tlx.prefetch_descriptor %desc : !tt.tensordesc<tensor<8x64xf16>>
  %all = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  %one = tlx.view %all[%i] : !tlx.array<1 x !tlx.barrier> -> !tlx.barrier
  tlx.barrier_arrive %one at %i count 1 if %p
}) : () -> ()

// -----

// Neither a local arrival nor a remote store asks for the sync.
// CHECK: "test.local"
// CHECK-NOT: cluster_barrier
// CHECK: tlx.remote_store
"test.local"() : () -> ()
"tt.func"() ({
^entry(%i: i32, %p: i1, %one: !tlx.barrier, %row: !tlx.buffer<4xf32>, %values: tensor<4xf32>):
  tlx.barrier_arrive %one count 1 if %p
  tlx.remote_store %row, %values at %i signal %one : !tlx.buffer<4xf32>, tensor<4xf32>
}) : () -> ()

// -----

// Between regions the workers are parked, so a barrier there gets a region that wakes them.
// CHECK: tlx.task warps 4 from 4
// CHECK: tlx.tasks {
// CHECK-NEXT: tlx.task warps 4 from 0 {
// CHECK-NEXT: tlx.cluster_barrier
"tt.func"() ({
  tlx.tasks {
    tlx.task warps 4 from 0 {}
    tlx.task warps 4 from 4 {}
  }
  tlx.cluster_barrier
}) : () -> ()
