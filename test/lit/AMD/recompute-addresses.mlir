// RUN: tlx-opt %s --verify-diagnostics --tlx-recompute-addresses | FileCheck %s

// CHECK: %[[BASE:.+]] = "test.value"
// CHECK: %[[KEPT:.+]] = "llvm.getelementptr"
%base = "test.value"() : () -> !llvm.ptr<3>
%thread = "rocdl.workitem.id.x"() : () -> i32
%address = "llvm.getelementptr"(%base, %thread) : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>

// CHECK: %[[COPY:.+]] = "llvm.inline_asm"{{.*}}has_side_effects
// CHECK-NEXT: %[[ANEW:.+]] = "llvm.getelementptr"(%[[BASE]], %[[COPY]])
// CHECK-NEXT: "llvm.load"(%[[ANEW]])
"llvm.inline_asm"() {tlx.recompute = 3} : () -> ()
%0 = "llvm.load"(%address) : (!llvm.ptr<3>) -> i32
"llvm.inline_asm"() {tlx.recomputed} : () -> ()
// CHECK-NEXT: "llvm.load"(%[[KEPT]])
%1 = "llvm.load"(%address) : (!llvm.ptr<3>) -> i32

// The group shares its copy.
// CHECK-NEXT: "llvm.getelementptr"(%[[BASE]], %[[COPY]])
"llvm.inline_asm"() {tlx.recompute = 3} : () -> ()
%2 = "llvm.load"(%address) : (!llvm.ptr<3>) -> i32
"llvm.inline_asm"() {tlx.recomputed} : () -> ()

"llvm.inline_asm"() {tlx.recompute = -1} : () -> ()
%3 = "llvm.load"(%base) : (!llvm.ptr<3>) -> i32
// expected-warning @below {{this address hint has no effect}}
"llvm.inline_asm"() {tlx.recomputed} : () -> ()
