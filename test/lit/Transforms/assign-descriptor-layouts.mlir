// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-assign-descriptor-layouts | FileCheck %s

!desc = !tt.tensordesc<tensor<8x16xf16>>
!plain = !tlx.buffer<8x16xf16, #tlx.layout<tile = [8, 16], bases = [1, 2, 4, 8, 16, 32, 64]>>

// The first follows its buffer; the second has none, and gets the widest swizzle.
// CHECK: function_type = (!tt.tensordesc<tensor<8x16xf16, #ttg.nvmma_shared<{swizzlingByteWidth = 0,
// CHECK-SAME: !tt.tensordesc<tensor<8x16xf16, #ttg.nvmma_shared<{swizzlingByteWidth = 32,
"tt.func"() <{function_type = () -> ()}> ({
^entry(%used: !desc, %unused: !desc, %tile: !plain, %i: i32):
  tlx.descriptor_store %used[%i, %i] from %tile : !desc, !plain
}) : () -> ()

// -----

// From Triton 3.8 the type has no inner tensor.
// CHECK: !tt.tensordesc<8x64xf16, #ttg.nvmma_shared<{swizzlingByteWidth = 128,
module attributes {tlx.triton = 8} {
  %0 = "tt.make_tensor_descriptor"() : () -> !tt.tensordesc<8x64xf16>
}

// -----

!desc = !tt.tensordesc<tensor<8x16xf16>>
!plain = !tlx.buffer<8x16xf16, #tlx.layout<tile = [8, 16], bases = [1, 2, 4, 8, 16, 32, 64]>>
!swizzled = !tlx.buffer<8x16xf16, #tlx.layout<tile = [8, 16], bases = [1, 2, 4, 8, 16, 32, 72]>>
"tt.func"() ({
^entry(%desc: !desc, %a: !plain, %b: !swizzled, %i: i32):
  // expected-note @below {{this buffer's is 0 bytes}}
  tlx.descriptor_store %desc[%i, %i] from %a : !desc, !plain
  // expected-error @below {{one descriptor copies buffers with conflicting layouts}}
  tlx.descriptor_store %desc[%i, %i] from %b : !desc, !swizzled
}) : () -> ()
