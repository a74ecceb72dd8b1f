// RUN: tlx-opt %s --split-input-file --tlx-join-idle-warps | FileCheck %s

// A fixed number of barriers is copied.
// CHECK: idle {
// CHECK-NEXT: tlx.cluster_barrier relaxed
// CHECK-NEXT: tlx.cluster_barrier
// CHECK-NEXT: }
tlx.tasks {
  tlx.task warps 4 from 0 {
    tlx.cluster_barrier relaxed
    tlx.cluster_barrier
  }
  tlx.task warps 4 from 4 idle {}
}

// -----

// Otherwise the default task says, each time, whether another comes.
// CHECK: "test.loop"
// CHECK: %[[MORE:.+]] = "arith.constant"() {value = true}
// CHECK-NEXT: tlx.rally %[[MORE]] id 3 threads 192
// CHECK-NEXT: tlx.cluster_barrier
// CHECK: %[[DONE:.+]] = "arith.constant"() {value = false}
// CHECK-NEXT: tlx.rally %[[DONE]] id 3 threads 192
// CHECK: idle {
// CHECK-NEXT: "scf.while"
// CHECK: %[[AGAIN:.+]] = tlx.rally {{.*}} id 3 threads 192
// CHECK-NEXT: "scf.condition"(%[[AGAIN]])
// CHECK: tlx.cluster_barrier relaxed
tlx.tasks {
  tlx.task warps 4 from 0 {
    "test.loop"() ({
      tlx.cluster_barrier
    }) : () -> ()
  }
  tlx.task warps 2 from 4 {}
  tlx.task warps 2 from 6 idle {}
}
