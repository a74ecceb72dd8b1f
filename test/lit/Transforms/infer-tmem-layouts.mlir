// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-infer-tmem-layouts | FileCheck %s

!tile = !tlx.buffer<64x64xf16>
!acc = !tlx.tmem<64x128xf16>
%a, %p, %i = "test.values"() : () -> (!tile, i1, i32)
// CHECK: tlx.tmem_alloc : !tlx.array<2 x !tlx.tmem<64x128xf16 unpacked folded>>
%accs = tlx.tmem_alloc : !tlx.array<2 x !acc>
// CHECK-NEXT: tlx.tmem_alloc : !tlx.array<2 x !tlx.tmem<64x128xf16>>
%other = tlx.tmem_alloc : !tlx.array<2 x !acc>
%d = tlx.tmem_view %accs[%i] : !tlx.array<2 x !acc> -> !acc
tlx.mma %a, %a into %d use_acc %p if %p {two_ctas} : !tile, !tile, !acc

// -----

!tile = !tlx.buffer<64x64xf16>
!acc = !tlx.tmem<64x128xf32>
%a, %d, %p = "test.values"() : () -> (!tile, !acc, i1)
// expected-note @below {{this dot accumulates into it}}
tlx.mma %a, %a into %d use_acc %p if %p {two_ctas} : !tile, !tile, !acc
// expected-error @below {{64 rows in paired CTAs has a layout of its own, so it cannot be sliced}}
%0 = tlx.tmem_slice %d {offset = 0} : !acc -> !tlx.tmem<64x64xf32>

// -----

!tile = !tlx.buffer<64x64xf16>
!acc = !tlx.tmem<64x64xf16>
%b, %d, %p = "test.values"() : () -> (!tile, !acc, i1)
// expected-error @below {{an accumulator of fp16 has a layout of its own, so it cannot be an operand}}
// expected-note @below {{this dot accumulates into it}}
tlx.mma %d, %b into %d use_acc %p if %p : !acc, !tile, !acc

// -----

// Aliases keep their own arrangements.
!a = !tlx.tmem<64x64xf16>
!acc = !tlx.tmem<64x128xf32>
%b, %p, %i = "test.values"() : () -> (!tlx.buffer<64x64xf16>, i1, i32)
// CHECK: tlx.tmem_alloc : !tlx.array<2 x !tlx.tmem<64x128xf32 folded>>
%accs = tlx.tmem_alloc : !tlx.array<2 x !acc>
// CHECK-NEXT: : !tlx.array<1 x !tlx.tmem<64x64xf16 repeated>>
%as = tlx.tmem_alloc in(%accs : !tlx.array<2 x !acc>) : !tlx.array<1 x !a>
// CHECK-NEXT: : !tlx.array<1 x !tlx.tmem<64x128xf32>>
%other = tlx.tmem_alloc in(%accs : !tlx.array<2 x !acc>) : !tlx.array<1 x !acc>
%a = tlx.tmem_view %as[%i] : !tlx.array<1 x !a> -> !a
%d = tlx.tmem_view %accs[%i] : !tlx.array<2 x !acc> -> !acc
tlx.mma %a, %b into %d use_acc %p if %p {two_ctas} : !a, !tlx.buffer<64x64xf16>, !acc

// -----

!a = !tlx.tmem<64x64xf16>
!acc = !tlx.tmem<64x128xf32>
%words, %b, %d, %p = "test.values"() : () -> (!tlx.tmem<64x32xf32>, !tlx.buffer<64x64xf16>, !acc, i1)
// expected-error @below {{an operand of 64 rows in paired CTAs has a layout of its own, so it cannot be reinterpreted}}
%a = tlx.tmem_reinterpret %words : !tlx.tmem<64x32xf32> -> !a
// expected-note @below {{this dot reads it}}
tlx.mma %a, %b into %d use_acc %p if %p {two_ctas} : !a, !tlx.buffer<64x64xf16>, !acc
