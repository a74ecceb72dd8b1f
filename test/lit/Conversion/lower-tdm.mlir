// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-plan --tlx-lower-gfx1250 | FileCheck %s

// A descriptor takes its buffer's layout, through updates. Neighbouring copies share a sync.
// CHECK: "amdg.update_tensor_descriptor"{{.*}}clamp_bounds{{.*}} -> !tt.tensordesc<32x64xf16, #ttg.swizzled_shared<{vec = 1,
// CHECK: "ttg.barrier"
// CHECK-NOT: "ttg.barrier"
// CHECK: "amdg.async_tdm_copy_global_to_local"
// CHECK-NOT: "ttg.barrier"
// CHECK: "amdg.async_tdm_fused_copy_global_to_local"{{.*}}warp_used_hints = array<i32: 3, 12>
// CHECK: "amdg.tdm_prefetch"
// CHECK: "amdg.async_tdm_wait"() {num = 0 : i32}
// CHECK-NEXT: "ttg.barrier"
// CHECK: "amdg.async_tdm_copy_local_to_global"
!desc = !tt.tensordesc<32x64xf16>
!tile = !tlx.buffer<32x64xf16>
module attributes {tlx.target = "gfx1250", tlx.triton = 9 : i32} {
  "tt.func"() <{function_type = (!desc, i32, i1) -> (), sym_name = "kernel"}> ({
  ^bb0(%desc: !desc, %n: i32, %pred: i1):
    %array = tlx.alloc : !tlx.array<2 x !tile>
    %tile = tlx.view %array[%n] : !tlx.array<2 x !tile> -> !tile
    %moved = tlx.tdm_update %desc by [%n, %n] bounds [] if %pred {clamp} : !desc
    tlx.tdm_load [%moved] into [%tile] : [!desc], [!tile]
    tlx.tdm_load [%moved, %desc] into [%tile, %tile] {warp_masks = array<i64: 3, 12>} : [!desc, !desc], [!tile, !tile]
    tlx.tdm_prefetch %desc[%n, %n] if %pred : !desc
    tlx.tdm_wait 0
    tlx.tdm_store %desc from %tile : !desc, !tile
    "tt.return"() : () -> ()
  }) : () -> ()
}

// -----

!desc = !tt.tensordesc<32x64xf16>
!tile = !tlx.buffer<16x64xf16>
module attributes {tlx.target = "gfx1250", tlx.triton = 9 : i32} {
  "tt.func"() <{function_type = (!desc, i32) -> (), sym_name = "kernel"}> ({
  ^bb0(%desc: !desc, %n: i32):
    %array = tlx.alloc : !tlx.array<2 x !tile>
    %tile = tlx.view %array[%n] : !tlx.array<2 x !tile> -> !tile
    // expected-error @below {{the buffer has no layout that TDM can copy}}
    tlx.tdm_store %desc from %tile : !desc, !tile
    "tt.return"() : () -> ()
  }) : () -> ()
}

// -----

%vector = "test.value"() : () -> tensor<64xf32>
// expected-error @below {{needs a matrix, the 5 entries of wmma}}
%pinned = tlx.require_layout %vector {wmma = array<i64: 3, 16, 16, 32, 1>} : tensor<64xf32>
