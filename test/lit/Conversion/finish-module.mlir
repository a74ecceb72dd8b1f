// RUN: tlx-opt %s --tlx-finish-module | FileCheck %s --implicit-check-not=tlx.

// CHECK: other.kept
// CHECK-SAME: ttg.maxnreg = 168 : i32
// CHECK-SAME: "ttg.num-ctas" = 1 : i32
// CHECK-SAME: "ttg.num-warps" = 8 : i32
// CHECK-SAME: ttg.target = "cuda:90"
// CHECK-SAME: "ttg.threads-per-warp" = 32 : i32
// CHECK-SAME: "ttg.total-num-warps" = 12 : i32
module attributes {other.kept, tlx.target = "sm90", tlx.num_warps = 8, tlx.maxnreg = 168,
                   tlx.total_warps = 12 : i32} {}
