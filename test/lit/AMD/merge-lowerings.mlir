// RUN: tlx-opt %s --tlx-dispatch-workers | FileCheck %s

// CHECK: module attributes {"ttg.num-warps" = 4
// CHECK-NOT: module
// CHECK: "test.kernel_for_4"
// CHECK: "test.worker_for_8"
// CHECK-NOT: "test.
module attributes {"ttg.num-warps" = 4} {
  "llvm.func"() ({ "test.kernel_for_4"() : () -> () }) {sym_name = "kernel"} : () -> ()
  "llvm.func"() ({ "test.worker_for_4"() : () -> () }) {sym_name = "tlx_worker_0_warps8"} : () -> ()
}
module attributes {"ttg.num-warps" = 8} {
  "llvm.func"() ({ "test.kernel_for_8"() : () -> () }) {sym_name = "kernel"} : () -> ()
  "llvm.func"() ({ "test.worker_for_8"() : () -> () }) {sym_name = "tlx_worker_0_warps8"} : () -> ()
}
