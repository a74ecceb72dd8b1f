// RUN: tlx-opt %s --tlx-regroup-reductions --mlir-print-local-scope | FileCheck %s

#mixed = #ttg.linear<{register = [], lane = [[0, 1], [1, 0], [0, 2], [2, 0], [0, 4]], warp = [[4, 0]], block = []}>
#rows = #ttg.linear<{register = [], lane = [[0, 1], [0, 2], [0, 4], [1, 0], [2, 0]], warp = [[4, 0]], block = []}>
%mixed, %rows = "test.values"() : () -> (tensor<8x8xf32, #mixed>, tensor<8x8xf32, #rows>)

// CHECK: %[[PLAIN:.+]] = "ttg.convert_layout"{{.*}} -> tensor<8x8xf32, #ttg.blocked<{{.*}}threadsPerWarp = [4, 8], warpsPerCTA = [2, 1]
// CHECK-NEXT: %[[SUMS:.+]] = "tt.reduce"(%[[PLAIN]]) {{.*}} -> tensor<8xf32, #ttg.slice<{dim = 1, parent = #ttg.blocked
// CHECK-NEXT: "ttg.convert_layout"(%[[SUMS]])
%a = "tt.reduce"(%mixed) {axis = 1 : i32} : (tensor<8x8xf32, #mixed>) -> tensor<8xf32, #ttg.slice<{dim = 1}>>

// Each dimension's lanes are adjacent.
// CHECK-NEXT: "tt.reduce"(%{{.*}}#1)
%b = "tt.reduce"(%rows) {axis = 1 : i32} : (tensor<8x8xf32, #rows>) -> tensor<8xf32, #ttg.slice<{dim = 1}>>
