// RUN: tlx-opt %s --tlx-assign-register-layouts | FileCheck %s

tlx.tasks {
  tlx.task warps 4 from 0 {
    // CHECK: value = dense<0> : tensor<8x64xi32, #ttg.blocked<{sizePerThread = [1, 1], threadsPerWarp = [1, 32], warpsPerCTA = [2, 2], order = [1, 0]}>>
    %0 = "arith.constant"() <{value = dense<0> : tensor<8x64xi32>}> : () -> tensor<8x64xi32>
    // A reduction gives a slice of its operand's layout, which is then made plain.
    // CHECK: %[[SUM:.+]] = "tt.reduce"{{.*}} -> tensor<8xi32, #ttg.slice<{dim = 1,
    // CHECK-NEXT: %[[PLAIN:.+]] = "ttg.convert_layout"(%[[SUM]])
    // CHECK-NEXT: "test.use"(%[[PLAIN]])
    %1 = "tt.reduce"(%0) <{axis = 1 : i32}> : (tensor<8x64xi32>) -> tensor<8xi32>
    "test.use"(%1) : (tensor<8xi32>) -> ()
    // CHECK: "tt.trans"{{.*}} -> tensor<64x8xi32, #ttg.blocked<{{.*}} order = [0, 1]}>>
    %2 = "tt.trans"(%0) <{order = array<i32: 1, 0>}> : (tensor<8x64xi32>) -> tensor<64x8xi32>
    // CHECK: "tt.join"{{.*}} -> tensor<8x2xi32, #ttg.blocked<{sizePerThread = [1, 2],
    %3 = "tt.join"(%1, %1) : (tensor<8xi32>, tensor<8xi32>) -> tensor<8x2xi32>
  }
  // Each task has its own warp count.
  tlx.task warps 1 from 4 {
    // CHECK: "tt.make_range"() : () -> tensor<64xi32, #ttg.blocked<{{.*}} warpsPerCTA = [1],
    %0 = "tt.make_range"() : () -> tensor<64xi32>
    // CHECK: "tt.expand_dims"{{.*}}(tensor<64xi32, #ttg.slice<{dim = 0,
    %1 = "tt.expand_dims"(%0) <{axis = 0 : i32}> : (tensor<64xi32>) -> tensor<1x64xi32>
  }
}
