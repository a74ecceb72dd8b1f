// RUN: tlx-opt %s --tlx-erase-scaffolding | FileCheck %s

!a = tensor<64x8xf32, #ttg.linear<{a}>>
!b = tensor<64x8xf32, #ttg.linear<{b}>>
%x = "test.value"() : () -> !a

// An anchor that Triton has given another layout would reorder the elements.
// CHECK: %[[X:.+]] = "test.value"
// CHECK-NEXT: "ttg.convert_layout"(%[[X]]) {{.*}} -> tensor<64x8xf32, #ttg.linear<{b}>>
%0 = "tt.reshape"(%x) {allow_reorder, efficient_layout} : (!a) -> !b

// One that has kept its layout stays, and so does a kernel's own reshape.
// CHECK-NEXT: "tt.reshape"(%[[X]]) {allow_reorder, efficient_layout}
%1 = "tt.reshape"(%x) {allow_reorder, efficient_layout} : (!a) -> !a
// CHECK-NEXT: "tt.reshape"(%[[X]]) {allow_reorder}
%2 = "tt.reshape"(%x) {allow_reorder} : (!a) -> !b
