// RUN: tlx-opt %s --split-input-file --tlx-load-transposed --tlx-infer-layouts \
// RUN:   --mlir-print-local-scope | FileCheck %s

!tile = !tlx.buffer<64x64xf16>
!values = tensor<64x64xf16>
// gfx942 cannot transpose as it reads, so B lies with K innermost, under a swizzle that also
// depends on the high bits of N.
module attributes {tlx.target = "gfx942"} {
  %i, %x = "test.values"() : () -> (i32, !values)
  // CHECK: tlx.alloc {{.*}} bases = [1, 2, 4, 8, 16, 32, 72, 144, 288, 512, 1024, 2048]>
  %as = tlx.alloc : !tlx.array<1 x !tile>
  // CHECK: tlx.alloc {{.*}} bases = [64, 128, 256, 512, 1024, 2048, 513, 1026, 2052, 520, 1040, 2080]>
  %bs = tlx.alloc : !tlx.array<1 x !tile>
  %a = tlx.view %as[%i] : !tlx.array<1 x !tile> -> !tile
  %b = tlx.view %bs[%i] : !tlx.array<1 x !tile> -> !tile
  tlx.local_store %a, %x : !tile, !values
  tlx.local_store %b, %x : !tile, !values
  %0 = tlx.local_load %a : !tile -> !values
  %1 = tlx.local_load %b : !tile -> !values
  %2 = "tt.dot"(%0, %1, %x) : (!values, !values, !values) -> !values
}

// -----

!tile = !tlx.buffer<64x64xf16>
!values = tensor<64x64xf16>
module attributes {tlx.target = "gfx950"} {
  %i, %x, %p = "test.values"() : () -> (i32, !values, tensor<64x64x!tt.ptr<f16>>)
  // A copied buffer is padded between the blocks that waves write, with neighbouring rows apart.
  // CHECK: tlx.alloc {{.*}} bases = [1, 2, 4, 8, 16, 32, 512, 1024, 2048, 64, 128, 256], padding = [512, 8]>
  %as = tlx.alloc : !tlx.array<1 x !tile>
  // One that shares its bytes is swizzled instead.
  // CHECK: tlx.alloc {{.*}} bases = [1, 2, 4, 8, 16, 32, 64, 136, 272, 544, 1024, 2048]>
  %bs = tlx.alloc : !tlx.array<1 x !tile>
  %alias = tlx.alloc in (%bs : !tlx.array<1 x !tile>) : !tlx.array<1 x !tile>
  %a = tlx.view %as[%i] : !tlx.array<1 x !tile> -> !tile
  %b = tlx.view %bs[%i] : !tlx.array<1 x !tile> -> !tile
  tlx.async_load %p into %a : tensor<64x64x!tt.ptr<f16>>, !tile
  tlx.async_load %p into %b : tensor<64x64x!tt.ptr<f16>>, !tile
  %0 = tlx.local_load %a : !tile -> !values
  // CHECK: %[[VIEW:.+]] = tlx.trans
  // CHECK-NEXT: tlx.local_load %[[VIEW]]
  // CHECK-NEXT: "tt.dot"
  %1 = tlx.local_load %b : !tile -> !values
  %2 = "tt.trans"(%1) <{order = array<i32: 1, 0>}> : (!values) -> !values
  %3 = "tt.dot"(%0, %2, %x) : (!values, !values, !values) -> !values
}
