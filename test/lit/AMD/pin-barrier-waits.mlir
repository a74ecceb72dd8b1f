// RUN: tlx-opt %s --tlx-pin-barrier-waits | FileCheck %s

// CHECK: "llvm.fence"
// CHECK-NEXT: %[[LDS:.+]] = "llvm.mlir.constant"() {{.*}}value = 49279
// CHECK-NEXT: "llvm.call_intrinsic"(%[[LDS]]) {{.*}}llvm.amdgcn.s.waitcnt
// CHECK-NEXT: "rocdl.s.barrier"
"llvm.fence"() : () -> ()
"rocdl.s.barrier"() : () -> ()

// A barrier without a fence waits for nothing, but no load may sink past it.
// CHECK-NEXT: "test.stage"
// CHECK-NEXT: "llvm.inline_asm"() {{.*}}~{memory}
// CHECK-NEXT: "rocdl.s.barrier"
"test.stage"() : () -> ()
"rocdl.s.barrier"() : () -> ()

// This one holds its fences.
// CHECK: llvm.amdgcn.s.waitcnt
// CHECK-NEXT: "rocdl.barrier"
"rocdl.barrier"() : () -> ()
