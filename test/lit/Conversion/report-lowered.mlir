// RUN: tlx-opt %s --split-input-file --tlx-report-lowered -o /dev/null | FileCheck %s

// CHECK: {"allocations":[],"anchors":0,"async_copies":1,"buffer_pointers":1,"casts":1,"dot_k_bytes":[64],
// CHECK-SAME: "dot_operands":1,"dots":2,"enter":1,"linear_layouts":0,"looping_workers":1,"pin":1,
// CHECK-SAME: "recompute":1,"reductions":0,"register_groups":1,"rejoin":1}
"tt.func"() ({
^entry(%a: tensor<16x32xbf16>, %i: i32):
  %0 = "ttg.convert_layout"(%a) : (tensor<16x32xbf16>) -> tensor<16x32xbf16, #ttg.dot_op<{}>>
  %1 = "tt.dot"(%a) : (tensor<16x32xbf16>) -> tensor<16x16xf32>
  %2 = "tt.dot_scaled"(%a) : (tensor<16x32xbf16>) -> tensor<16x16xf32>
  %3 = builtin.unrealized_conversion_cast %i, %i : i32, i32 to i32 {tlx.pin}
  "ttg.async_copy_global_to_local"() : () -> ()
  "tt.addptr"() {tlx.buffer_pointers} : () -> ()
  "amdg.cond_barrier"() {tlx.rejoin = false} : () -> ()
  "ttg.memdesc_index"() {tlx.recompute = 0} : () -> ()
  "llvm.inline_asm"() {tlx.enter = array<i64>} : () -> ()
  "tt.elementwise_inline_asm"() <{asm_string = "; tlx.register_group"}> : () -> ()
  "ttg.warp_specialize.partitions"() ({
    "ttg.warp_return"() : () -> ()
  }, {
    "nvvm.exit"() : () -> ()
    "ttg.warp_return"() : () -> ()
  }) : () -> ()
}) : () -> ()

// -----

// Triton's allocator has placed a buffer of numbers, one of pointers, and a conversion's scratch.
// CHECK: {"allocations":[{"dtype":"f16","file":"k.py","line":2,"location":"loc(\"k.py\":2:0)",
// CHECK-SAME: "nbytes":1024,"offset":128,"shape":[2,16,16]},
// CHECK-SAME: {"file":"k.py","line":3,"location":"loc(\"k.py\":3:0)","offset":2048},
// CHECK-SAME: {"file":"k.py","line":4,"offset":0}],"anchors":0,"async_copies":0,
%0 = "ttg.local_alloc"() {allocation.offset = 128} : () -> !ttg.memdesc<2x16x16xf16, #ttg.x> loc("k.py":2:0)
%1 = "ttg.local_alloc"() {allocation.offset = 2048} : () -> !ttg.memdesc<4x!tt.ptr<f16>, #ttg.x> loc("k.py":3:0)
"ttg.convert_layout"() {allocation.offset = 0} : () -> () loc("k.py":4:0)
