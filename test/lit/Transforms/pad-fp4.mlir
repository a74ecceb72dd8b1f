// RUN: tlx-opt %s --split-input-file --verify-diagnostics --tlx-pad-fp4 | FileCheck %s

!packed = !tlx.buffer<64x128xi8>
!half = !tlx.buffer<64x64xi8>
!fp8 = !tlx.buffer<128x128xi8>
!scales = !tlx.tmem<128x4xi8>
!acc = !tlx.tmem<128x64xf32>
!desc = !tt.tensordesc<tensor<64x128xui8>>
// CHECK: "test.descriptor"() {{.*}}64x128xui8, {{.*}}swizzlingByteWidth = 128, {{.*}}fp4Padded = true
%desc = "test.descriptor"() : () -> !desc
%a, %s, %d, %bar, %i, %p = "test.values"() : () -> (!fp8, !scales, !acc, !tlx.barrier, i32, i1)
// CHECK: tlx.alloc : !tlx.array<2 x !tlx.buffer<64x256xi8>>
%all = tlx.alloc : !tlx.array<2 x !packed>
%tile = tlx.view %all[%i] : !tlx.array<2 x !packed> -> !packed
// CHECK: %[[COLUMN:.*]] = "arith.muli"
// CHECK-NEXT: tlx.descriptor_load %{{.*}}, %[[COLUMN]]] into
tlx.descriptor_load %desc[%i, %i] into %tile signal %bar if %p : !desc, !packed
// CHECK: tlx.local_load {{.*}} -> tensor<64x256xi8>
// CHECK: "tt.split"{{.*}} -> (tensor<1024x8xi8>, tensor<1024x8xi8>)
%values = tlx.local_load %tile : !packed -> tensor<64x128xi8>
// CHECK: "tt.broadcast"{{.*}} (tensor<1024x1x8xi8>) -> tensor<1024x2x8xi8>
// CHECK: tlx.local_store {{.*}} tensor<64x256xi8>
tlx.local_store %tile, %values : !packed, tensor<64x128xi8>
// CHECK: %[[START:.*]] = "arith.muli"
// CHECK-NEXT: tlx.slice %{{.*}}, %[[START]]] {{.*}} -> !tlx.buffer<64x128xi8>
%part = tlx.slice %tile[%i, %i] : !packed -> !half
// CHECK: tlx.trans {{.*}} -> !tlx.buffer<128x64xi8>
%b = tlx.trans %part [1, 0] : !half -> !half
// CHECK: b_format = "e2m1", padded}
tlx.mma %a, %b into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e4m3", b_format = "e2m1"} : !fp8, !half, !acc

// -----

!packed = !tlx.buffer<64x64xi8>
!fp8 = !tlx.buffer<128x128xi8>
!scales = !tlx.tmem<128x4xi8>
!acc = !tlx.tmem<128x64xf32>
%a, %s, %d, %i, %p = "test.values"() : () -> (!fp8, !scales, !acc, i32, i1)
%all = tlx.alloc : !tlx.array<2 x !packed>
%b = tlx.view %all[%i] : !tlx.array<2 x !packed> -> !packed
// expected-error @below {{so K must be its array's last dimension}}
tlx.mma %a, %b into %d use_acc %p if %p scales(%s, %s : !scales, !scales) {a_format = "e4m3", b_format = "e2m1"} : !fp8, !packed, !acc
