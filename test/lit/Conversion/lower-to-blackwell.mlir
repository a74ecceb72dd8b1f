// RUN: tlx-opt %s --split-input-file --tlx-plan --tlx-assign-register-layouts \
// RUN:   --tlx-lower-to-blackwell | FileCheck %s --implicit-check-not='{{[ !]}}tlx.tmem<'

// Allocation, loads and stores.
!tile = !tlx.tmem<128x64xf32>
!half = !tlx.tmem<64x8xf16>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32):
  // CHECK: "@$0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$1], 128;
  // CHECK-SAME: @$0 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; tcgen05.fence::before_thread_sync;"
  // CHECK: "tcgen05.fence::after_thread_sync; ld.shared.b32 $0, [$1];"
  %tiles = tlx.tmem_alloc : !tlx.array<2 x !tile>
  %tile = tlx.tmem_view %tiles[%i] : !tlx.array<2 x !tile> -> !tile
  // CHECK: "tcgen05.fence::after_thread_sync; tcgen05.ld.sync.aligned.32x32b.x32.b32 {$0, {{.*}}, $31}, [$64 + 0];
  // CHECK-SAME: tcgen05.ld.sync.aligned.32x32b.x32.b32 {$32, {{.*}}, $63}, [$64 + 32];
  // Only the ends of a run of accesses have fences.
  // CHECK-SAME: tcgen05.wait::ld.sync.aligned;"
  %0 = tlx.tmem_load %tile : !tile -> tensor<128x64xf32>
  %half = tlx.tmem_reinterpret %tile : !tile -> !half
  // CHECK: "tcgen05.ld.sync.aligned.16x32bx2.x2.b32 {$0, $1}, [$2 + 0], 2;
  // CHECK: lane = {{\[\[}}1, 0], [2, 0], [4, 0], [8, 0], [0, 4]], warp = {{\[\[}}16, 0], [32, 0]]
  %1 = tlx.tmem_load %half : !half -> tensor<64x8xf16>
  // CHECK: tcgen05.st.sync.aligned.16x32bx2.x2.b32 [$0 + 0], 2, {$1, $2}; tcgen05.wait::st.sync.aligned;
  tlx.tmem_store %half, %1 : !half, tensor<64x8xf16>
  // CHECK: tcgen05.st.sync.aligned.32x32b.x32.b32 [$0 + 0], {$1, {{.*}}, $32};
  // CHECK-SAME: [$0 + 32], {$33, {{.*}}, $64}; tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync;"
  tlx.tmem_store %tile, %0 : !tile, tensor<128x64xf32>
  // CHECK: "tcgen05.fence::after_thread_sync; @$0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 $1, 128;
  "tt.return"() : () -> ()
}) : () -> ()
}

// -----

// A paired product with A in tensor memory. B's two boxes lie 4096 bytes apart.
!a = !tlx.tmem<128x32xbf16>
!b = !tlx.buffer<32x128xbf16>
!d = !tlx.tmem<128x256xf32>
!desc = !tt.tensordesc<tensor<32x128xbf16>>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32, %p: i1, %desc: !desc):
  // CHECK: barrier.cluster.arrive.relaxed.aligned
  // CHECK: tcgen05.alloc.cta_group::2{{.*}} tcgen05.relinquish_alloc_permit.cta_group::2
  %as = tlx.tmem_alloc : !tlx.array<1 x !a>
  %bs = tlx.alloc : !tlx.array<1 x !b>
  %ds = tlx.tmem_alloc : !tlx.array<1 x !d>
  %bars = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  %a = tlx.tmem_view %as[%i] : !tlx.array<1 x !a> -> !a
  %b = tlx.view %bs[%i] : !tlx.array<1 x !b> -> !b
  %d = tlx.tmem_view %ds[%i] : !tlx.array<1 x !d> -> !d
  %bar = tlx.view %bars[%i] : !tlx.array<1 x !tlx.barrier> -> !tlx.barrier
  // CHECK: mapa.shared::cluster.u32
  // CHECK: cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2 [
  tlx.descriptor_load %desc[%i, %i] into %b signal %bar if %p {two_ctas} : !desc, !b
  // CHECK: add.u32 low, $1, 16777216; mov.b64 $0, {low, 0x40004040};
  // CHECK: add.u32 low, $1, 16777344;
  // CHECK: @!$0 bra.uni skipped; tcgen05.fence::after_thread_sync; .reg .pred elected; elect.sync _|elected, -1;
  // CHECK-SAME: @elected tcgen05.mma.cta_group::2.kind::f16 [${{.}}], [${{.}} + 0], ${{.}}, 0x10410490, $4;
  // CHECK-SAME: [${{.}} + 8], ${{.}}, 0x10410490, $6;
  tlx.mma %a, %b into %d use_acc %p if %p {two_ctas} : !a, !b, !d
  // CHECK: @elected tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [$2], $1;
  tlx.mma_commit [%bar] if %p
  // CHECK: @elected tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.b64 [$1];
  tlx.mma_commit [%bar] if %p {local}
  // CHECK: red.release.cluster.shared::cluster.add.s32 [${{.}}], 1;
  // CHECK: ld.acquire.cluster.shared::cta.s32 seen, {{.*}} @done red.relaxed.cluster.shared::cta.add.s32 [$0], -1;
  tlx.pair_relay %bar if %p
  // CHECK: barrier.cluster.arrive.aligned
  // CHECK: tcgen05.dealloc.cta_group::2
  "tt.return"() : () -> ()
}) : () -> ()
}

// -----

// Copies, and a scaled product.
!tile = !tlx.buffer<128x128xi8>
!blocks = !tlx.buffer<1x512xi8>
!scales = !tlx.tmem<128x4xi8>
!words = !tlx.buffer<128x8xf32>
!d = !tlx.tmem<128x128xf32>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32, %p: i1):
  %tiles = tlx.alloc : !tlx.array<1 x !tile>
  %all = tlx.alloc : !tlx.array<1 x !blocks>
  %ws = tlx.alloc : !tlx.array<1 x !words>
  %ss = tlx.tmem_alloc : !tlx.array<1 x !scales>
  %ds = tlx.tmem_alloc : !tlx.array<1 x !d>
  %bars = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  %a = tlx.view %tiles[%i] : !tlx.array<1 x !tile> -> !tile
  %blocks = tlx.view %all[%i] : !tlx.array<1 x !blocks> -> !blocks
  %w = tlx.view %ws[%i] : !tlx.array<1 x !words> -> !words
  %s = tlx.tmem_view %ss[%i] : !tlx.array<1 x !scales> -> !scales
  %d = tlx.tmem_view %ds[%i] : !tlx.array<1 x !d> -> !d
  %bar = tlx.view %bars[%i] : !tlx.array<1 x !tlx.barrier> -> !tlx.barrier
  %part = tlx.tmem_slice %d {offset = 8} : !d -> !tlx.tmem<128x8xf32>
  // CHECK: mov.b64 source, {low, 0xc0004010}; @elected tcgen05.cp.cta_group::1.128x256b [$2 + 0], source;
  tlx.tmem_copy %w into %part if %p : !words, !tlx.tmem<128x8xf32>
  // CHECK: mov.b64 source, {low, 0x4008}; @elected tcgen05.cp.cta_group::1.32x128b.warpx4 [$2 + 0], source;
  tlx.tmem_copy %blocks into %s if %p : !blocks, !scales
  // CHECK: tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.scale_vec::1X [$3], $1, $2, 0x8a10400, [$4 + 0], [$5 + 0], $6;
  // CHECK-SAME: 0x28a10410, {{.*}} 0x48a10420, {{.*}} 0x68a10430,
  tlx.mma %a, %a into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e4m3", b_format = "e5m2"} : !tile, !tile, !d
  // CHECK: @elected tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$1];
  tlx.mma_commit [%bar] if %p
  "tt.return"() : () -> ()
}) : () -> ()
}

// -----

// The other kinds. E2M1 is type 1 among the 4-bit ones, and 5 beside FP8.
!words = !tlx.buffer<128x8xf32>
!bytes = !tlx.buffer<128x64xi8>
!fp8 = !tlx.buffer<128x128xf8E5M2>
!scales = !tlx.tmem<128x4xi8>
!d = !tlx.tmem<128x128xf32>
!ints = !tlx.tmem<128x128xi32>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32, %p: i1):
  %ws = tlx.alloc : !tlx.array<1 x !words>
  %bs = tlx.alloc : !tlx.array<2 x !bytes>
  %ps = tlx.alloc : !tlx.array<1 x !bytes>
  %fs = tlx.alloc : !tlx.array<1 x !fp8>
  %ss = tlx.tmem_alloc : !tlx.array<1 x !scales>
  %ds = tlx.tmem_alloc : !tlx.array<1 x !d>
  %w = tlx.view %ws[%i] : !tlx.array<1 x !words> -> !words
  %b = tlx.view %bs[%i] : !tlx.array<2 x !bytes> -> !bytes
  %padded = tlx.view %ps[%i] : !tlx.array<1 x !bytes> -> !bytes
  %f = tlx.view %fs[%i] : !tlx.array<1 x !fp8> -> !fp8
  %s = tlx.tmem_view %ss[%i] : !tlx.array<1 x !scales> -> !scales
  %d = tlx.tmem_view %ds[%i] : !tlx.array<1 x !d> -> !d
  %ints = tlx.tmem_reinterpret %d : !d -> !ints
  %wt = tlx.trans %w [1, 0] : !words -> !tlx.buffer<8x128xf32>
  %bt = tlx.trans %b [1, 0] : !bytes -> !tlx.buffer<64x128xi8>
  // CHECK: mov.b64 $0, {low, 0xc0004010};
  // CHECK: tcgen05.mma.cta_group::1.kind::tf32 [$3], $1, $2, 0x8200910, $4;
  tlx.mma %w, %wt into %d use_acc %p if %p : !words, !tlx.buffer<8x128xf32>, !d
  // CHECK: mov.b64 $0, {low, 0x80004020};
  // CHECK: tcgen05.mma.cta_group::1.kind::i8 [$3], $1, $2, 0x82004a0, $4;
  tlx.mma %b, %bt into %ints use_acc %p if %p : !bytes, !tlx.buffer<64x128xi8>, !ints
  // CHECK: tcgen05.mma.cta_group::1.kind::f8f6f4 [$3], $1, $2, 0x8210490, $4;
  tlx.mma %f, %f into %d use_acc %p if %p : !fp8, !fp8, !d
  // CHECK: kind::mxf4.block_scale.scale_vec::2X [$3], $1, $2, 0x8a00480, {{.*}} 0x48a004a0,
  tlx.mma %b, %bt into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e2m1", b_format = "e2m1"} : !bytes, !tlx.buffer<64x128xi8>, !d
  // CHECK: kind::mxf8f6f4.block_scale.scale_vec::1X [$3], $1, $2, 0x8a10680, {{.*}} 0x68a106b0,
  tlx.mma %padded, %f into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e2m1", b_format = "e5m2"} : !bytes, !fp8, !d
  "tt.return"() : () -> ()
}) : () -> ()
}

// -----

// With 64 rows in a pair, the upper warps hold A again, and the right half of the accumulator.
!a = !tlx.tmem<64x16xf16>
!b = !tlx.buffer<16x16xf16>
!d = !tlx.tmem<64x32xf32>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32, %p: i1, %x: tensor<64x16xf16>):
  %as = tlx.tmem_alloc : !tlx.array<1 x !a>
  %bs = tlx.alloc : !tlx.array<1 x !b>
  %ds = tlx.tmem_alloc : !tlx.array<1 x !d>
  %a = tlx.tmem_view %as[%i] : !tlx.array<1 x !a> -> !a
  %b = tlx.view %bs[%i] : !tlx.array<1 x !b> -> !b
  %d = tlx.tmem_view %ds[%i] : !tlx.array<1 x !d> -> !d
  // CHECK: [16, 0]], warp = {{\[\[}}32, 0], [0, 0]]
  // CHECK: tcgen05.st.sync.aligned.32x32b.x8.b32
  tlx.tmem_store %a, %x : !a, tensor<64x16xf16>
  // CHECK: tcgen05.mma.cta_group::2.kind::f16 [${{.}}], [${{.}} + 0], ${{.}}, 0x8090010,
  tlx.mma %a, %b into %d use_acc %p if %p {two_ctas} : !a, !b, !d
  // CHECK: tcgen05.ld.sync.aligned.32x32b.x16.b32
  // CHECK: [16, 0]], warp = {{\[\[}}32, 0], [0, 16]]
  %0 = tlx.tmem_load %d : !d -> tensor<64x32xf32>
  "tt.return"() : () -> ()
}) : () -> ()
}

// -----

// Launch control, the suspend time, and arithmetic.
!response = !tlx.buffer<4xi32>
module attributes {tlx.target = "sm100"} {
"tt.func"() ({
^entry(%i: i32, %p: i1, %x: tensor<128xf32>, %bits: tensor<128xi32>):
  tlx.settings {suspend_ns = 100}
  %all = tlx.alloc : !tlx.array<1 x !response>
  %bars = tlx.alloc_barriers count 1 : !tlx.array<1 x !tlx.barrier>
  %response = tlx.view %all[%i] : !tlx.array<1 x !response> -> !response
  %bar = tlx.view %bars[%i] : !tlx.array<1 x !tlx.barrier> -> !tlx.barrier
  // CHECK: clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [${{.}}], [${{.}}];
  tlx.clc_issue %response signal %bar : !response
  // CHECK: complete_tx::bytes.multicast::cluster::all.b128
  tlx.clc_issue %response signal %bar {multicast} : !response
  // CHECK: mbarrier.try_wait.parity.shared::cta.b64 done, [${{.}}], ${{.}}, 100;
  tlx.barrier_wait %bar parity %i if %p
  // CHECK: ld.shared.b128 response, [$1]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, response;
  // CHECK-SAME: mov.b32 id, -1; @cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 id, response;
  // CHECK-SAME: @cancelled add.s32 id, id, $2;
  %0 = tlx.clc_query %response "x" : !response -> i32
  // CHECK: "nvvm.read.ptx.sreg.cluster.ctaid.y"
  // CHECK: get_first_ctaid::y.b32.b128 id, response; @cancelled add.s32 id, id, $2;
  %y = tlx.clc_query %response "y" : !response -> i32
  // CHECK: cvt.rs.satfinite.bf16x2.f32 $0, $1, $1, $2;
  %1 = tlx.stoch_round %x, %bits : (tensor<128xf32>, tensor<128xi32>) -> tensor<128xbf16>
  // CHECK: cvt.rs.satfinite.e4m3x4.f32 $0, {$1, $1, $1, $1}, $2;
  %2 = tlx.stoch_round %x, %bits : (tensor<128xf32>, tensor<128xi32>) -> tensor<128xf8E4M3FN>
  // CHECK: "arith.constant"{{.*}}8191
  // CHECK: cvt.rs.satfinite.f16x2.f32 $0, $1, $1, $2;
  %4 = tlx.stoch_round %x, %bits : (tensor<128xf32>, tensor<128xi32>) -> tensor<128xf16>
  // CHECK: cvt.rs.satfinite.e5m2x4.f32
  %5 = tlx.stoch_round %x, %bits : (tensor<128xf32>, tensor<128xi32>) -> tensor<128xf8E5M2>
  // CHECK: redux.sync.min.f32 $0, $1, -1;
  %6 = tlx.warp_redux "min" %x : tensor<128xf32>
  // CHECK: redux.sync.max.abs.f32 $0, $1, -1;
  %3 = tlx.warp_redux "abs_max" %x : tensor<128xf32>
  "tt.return"() : () -> ()
}) : () -> ()
}
