// RUN: tlx-opt %s --split-input-file --tlx-lower-tasks | FileCheck %s

// Workers capture values, and get their own copies of constants.
// CHECK: %[[N:.+]] = "tt.get_program_id"
// CHECK: "ttg.warp_specialize"(%[[N]])
// CHECK-NEXT: "test.default"
// CHECK-NEXT: "ttg.warp_yield"
// CHECK: "ttg.warp_specialize.partitions"() ({
// CHECK-NEXT: ^bb0(%[[OWN:.+]]: i32):
// CHECK-NEXT: %[[ONE:.+]] = "arith.constant"
// CHECK-NEXT: "test.worker"(%[[OWN]], %[[ONE]])
// After the kernel's last region a worker ends for good.
// CHECK-NEXT: barrier.sync 1; setmaxnreg.dec.sync.aligned.u32 24; barrier.sync 1;
// CHECK-NEXT: "nvvm.exit"
// CHECK: "ttg.warp_return"
// CHECK: actualRegisters = array<i32: 40, 232>, partitionNumWarps = array<i32: 8>, warpGroupStartIds = array<i32: 4>
"tt.func"() ({
  %n = "tt.get_program_id"() : () -> i32
  %one = "arith.constant"() <{value = 1 : i32}> : () -> i32
  tlx.tasks {
    tlx.task warps 8 from 4 registers 232 {
      "test.worker"(%n, %one) : (i32, i32) -> ()
    }
    tlx.task warps 4 from 0 registers 40 {
      "test.default"() : () -> ()
    }
  }
}) : () -> ()

// -----

// From Triton 3.7 the captures sit on the inner op.
// CHECK: %[[N:.+]] = "tt.get_program_id"
// CHECK: "ttg.warp_specialize"()
// CHECK: "ttg.warp_specialize.partitions"(%[[N]])
module attributes {tlx.triton = 7} {
  "tt.func"() ({
    %n = "tt.get_program_id"() : () -> i32
    tlx.tasks {
      tlx.task warps 4 from 0 {}
      tlx.task warps 4 from 4 {
        "test.worker"(%n) : (i32) -> ()
      }
    }
  }) : () -> ()
}

// -----

// A region in a loop may run again.
// CHECK: "test.again"
// CHECK-NOT: nvvm.exit
"tt.func"() ({
  "scf.while"() ({
    tlx.tasks {
      tlx.task warps 4 from 0 {}
      tlx.task warps 4 from 4 {
        "test.again"() : () -> ()
      }
    }
  }) : () -> ()
}) : () -> ()
