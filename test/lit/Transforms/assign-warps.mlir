// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-assign-warps | FileCheck %s

// The task without a request gets what is left: 3 * 168 - 2 * 232.
// CHECK: tlx.maxnreg = 168 : i32, tlx.total_warps = 12 : i32
// CHECK: tlx.task warps 4 from 0 registers 40
// CHECK: tlx.task warps 4 from 4 registers 232
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 4 from 4 registers 232 {}
  tlx.task warps 4 from 8 registers 232 {}
}

// -----

// Idle tasks fill the last group of four, and a smaller region. No request, no split.
// CHECK: module attributes {tlx.total_warps = 12 : i32}
// CHECK: tlx.task warps 1 from 9 idle
// CHECK: tlx.task warps 2 from 10 idle
// CHECK: tlx.tasks
// CHECK: tlx.task warps 8 from 4 idle
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 4 from 4 {}
  tlx.task warps 1 from 8 {}
}
tlx.tasks {
  tlx.task warps 4 from 0 {}
}

// -----

// A group of four warps gets its largest request, and a task that prints at least 32.
// CHECK: tlx.task warps 2 from 4 registers 80
// CHECK: tlx.task warps 2 from 6 registers 80
// CHECK: tlx.task warps 4 from 8 registers 32
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 2 from 4 registers 24 {}
  tlx.task warps 2 from 6 registers 80 {}
  tlx.task warps 4 from 8 registers 24 {
    "tt.print"() : () -> ()
  }
}

// -----

// CHECK: tlx.maxnreg = 96
// CHECK-NOT: registers
module attributes {tlx.maxnreg = 96} {
  // expected-warning @below {{[warning.split_dropped] the register split is dropped, so every task gets 96: its 2 groups of 4 warps need 224 registers between them (at least 24 each) and have 192; ask for 32 fewer in all}}
  tlx.tasks {
    tlx.task warps 4 from 0 {}
    tlx.task warps 4 from 4 registers 200 {}
  }
}

// -----

// expected-error @below {{this region has more than 15 tasks}}
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 1 from 5 {}
  tlx.task warps 1 from 9 {}
  tlx.task warps 1 from 13 {}
  tlx.task warps 1 from 17 {}
  tlx.task warps 1 from 21 {}
}
