// RUN: tlx-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{tensor memory holds elements of 8 to 32 bits, not 'f64'}}
"test.type"() : () -> !tlx.tmem<128x8xf64>

// -----

// expected-error @below {{has 128 or 64 rows}}
"test.type"() : () -> !tlx.tmem<32x8xf32>

// -----

// expected-error @below {{a row takes a power of two of 32-bit cells}}
"test.type"() : () -> !tlx.tmem<128x1xf16>

// -----

// expected-error @below {{only 16-bit elements are unpacked, and 64 rows folded}}
"test.type"() : () -> !tlx.tmem<128x8xf32 folded>

// -----

%spec, %array = "test.values"() : () -> (!tlx.storage, !tlx.array<2 x !tlx.tmem<128x8xf32>>)
// expected-error @below {{needs one offset and one group for each array}}
tlx.tmem_overlap %spec[%array] {offsets = array<i64: 0>, groups = array<i64: 0>, stride = 8} : !tlx.array<2 x !tlx.tmem<128x8xf32>>

// -----

%array, %i = "test.values"() : () -> (!tlx.array<2 x !tlx.tmem<128x8xf32>>, i32)
// expected-error @below {{must give the type of its array's slots}}
%0 = tlx.tmem_view %array[%i] : !tlx.array<2 x !tlx.tmem<128x8xf32>> -> !tlx.tmem<128x4xf32>

// -----

%tile = "test.values"() : () -> !tlx.tmem<128x8xf16>
// expected-error @below {{needs whole cells of all its source's rows}}
%0 = tlx.tmem_slice %tile {offset = 1} : !tlx.tmem<128x8xf16> -> !tlx.tmem<128x4xf16>

// -----

%tile = "test.values"() : () -> !tlx.tmem<128x8xf16>
// expected-error @below {{takes 8 columns of a buffer that has 4}}
%0 = tlx.tmem_reinterpret %tile : !tlx.tmem<128x8xf16> -> !tlx.tmem<128x8xf32>

// -----

%tile = "test.values"() : () -> !tlx.tmem<128x8xf16>
// expected-error @below {{needs one shape and element type}}
%0 = tlx.tmem_load %tile : !tlx.tmem<128x8xf16> -> tensor<128x8xf32>

// -----

%tile = "test.values"() : () -> !tlx.tmem<128x1xf32>
// expected-error @below {{needs register_bases with one thread base for each bit}}
%0 = tlx.tmem_load %tile {thread_bases = array<i64: 1>} : !tlx.tmem<128x1xf32> -> tensor<128x1xf32>

// -----

%tile = "test.values"() : () -> !tlx.tmem<128x8xf32>
tlx.tasks {
  tlx.task warps 4 from 0 {}
  tlx.task warps 4 from 5 {
    // expected-error @below {{this task has 4 warp(s) from warp 5}}
    %0 = tlx.tmem_load %tile : !tlx.tmem<128x8xf32> -> tensor<128x8xf32>
  }
}

// -----

%from, %to, %p = "test.values"() : () -> (!tlx.buffer<1x1024xi8>, !tlx.tmem<128x4xi8>, i1)
// expected-error @below {{needs as many bytes as its scales}}
tlx.tmem_copy %from into %to if %p : !tlx.buffer<1x1024xi8>, !tlx.tmem<128x4xi8>

// -----

!tile = !tlx.buffer<64x64xf16>
%a, %d, %p = "test.values"() : () -> (!tile, !tlx.tmem<64x64xf32>, i1)
// expected-error @below {{with half of B in each of two CTAs}}
tlx.mma %a, %a into %d use_acc %p if %p {two_ctas} : !tile, !tile, !tlx.tmem<64x64xf32>

// -----

%a, %b, %d, %p = "test.values"() : () -> (!tlx.buffer<64x8xf16>, !tlx.buffer<8x64xf16>, !tlx.tmem<64x64xf32>, i1)
// expected-error @below {{32 bytes or more along K}}
tlx.mma %a, %b into %d use_acc %p if %p : !tlx.buffer<64x8xf16>, !tlx.buffer<8x64xf16>, !tlx.tmem<64x64xf32>

// -----

!tile = !tlx.buffer<128x128xi8>
%a, %d, %p = "test.values"() : () -> (!tile, !tlx.tmem<128x128xf32>, i1)
// expected-error @below {{needs no scales or formats, or else two of each}}
tlx.mma %a, %a into %d use_acc %p if %p {a_format = "e4m3"} : !tile, !tile, !tlx.tmem<128x128xf32>

// -----

!tile = !tlx.buffer<128x128xi8>
!scales = !tlx.tmem<128x4xi8>
%a, %d, %s, %p = "test.values"() : () -> (!tile, !tlx.tmem<128x128xf32>, !scales, i1)
// expected-error @below {{needs a scale for each row and 32 elements of K}}
tlx.mma %a, %a into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e2m1", b_format = "e2m1"} : !tile, !tile, !tlx.tmem<128x128xf32>

// -----

%x = "test.values"() : () -> tensor<16x64xf32>
// expected-error @below {{needs at least 32 rows}}
%0 = tlx.warp_redux "max" %x : tensor<16x64xf32>
