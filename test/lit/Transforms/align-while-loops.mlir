// RUN: tlx-opt %s --split-input-file --tlx-align-while-loops | FileCheck %s

// Only the condition reads the counter and the flags. The tensors go first, and the flags get a result.
// CHECK: %[[IN:.+]]:3 = "test.values"
// CHECK: %[[OUT:.+]]:2 = "scf.while"(%[[IN]]#1, %[[IN]]#2, %[[IN]]#0)
// CHECK-NEXT: ^bb0(%[[FLAGS:.+]]: tensor<8xi32>, %[[SUM:.+]]: tensor<8x8xf32>, %{{.+}}: i32):
// CHECK: "scf.condition"(%{{.+}}, %[[FLAGS]], %[[SUM]])
// CHECK: ^bb0(%{{.+}}: tensor<8xi32>, %[[OWN:.+]]: tensor<8x8xf32>):
// CHECK-NEXT: %[[NEXT:.+]]:3 = "test.step"(%[[OWN]])
// CHECK-NEXT: "scf.yield"(%[[NEXT]]#1, %[[NEXT]]#2, %[[NEXT]]#0)
// CHECK: "tt.elementwise_inline_asm"(%[[OUT]]#0)
// CHECK: "test.use"(%[[OUT]]#1)
%in:3 = "test.values"() : () -> (i32, tensor<8xi32>, tensor<8x8xf32>)
%out = "scf.while"(%in#0, %in#1, %in#2) ({
^bb0(%n: i32, %flags: tensor<8xi32>, %sum: tensor<8x8xf32>):
  %more = "test.more"(%n, %flags) : (i32, tensor<8xi32>) -> i1
  "scf.condition"(%more, %sum) : (i1, tensor<8x8xf32>) -> ()
}, {
^bb0(%sum: tensor<8x8xf32>):
  %next:3 = "test.step"(%sum) : (tensor<8x8xf32>) -> (i32, tensor<8xi32>, tensor<8x8xf32>)
  "scf.yield"(%next#0, %next#1, %next#2) : (i32, tensor<8xi32>, tensor<8x8xf32>) -> ()
}) : (i32, tensor<8xi32>, tensor<8x8xf32>) -> tensor<8x8xf32>
"test.use"(%out) : (tensor<8x8xf32>) -> ()

// -----

// A loop whose tensors line up stays as it is.
// CHECK: %[[IN:.+]]:2 = "test.values"
// CHECK: "scf.while"(%[[IN]]#0, %[[IN]]#1)
// CHECK-NOT: inline_asm
%in:2 = "test.values"() : () -> (i32, tensor<8xf32>)
%out:2 = "scf.while"(%in#0, %in#1) ({
^bb0(%n: i32, %sum: tensor<8xf32>):
  %more = "test.more"(%n) : (i32) -> i1
  "scf.condition"(%more, %n, %sum) : (i1, i32, tensor<8xf32>) -> ()
}, {
^bb0(%n: i32, %sum: tensor<8xf32>):
  "scf.yield"(%n, %sum) : (i32, tensor<8xf32>) -> ()
}) : (i32, tensor<8xf32>) -> (i32, tensor<8xf32>)
