// Attributes that differ only in their dialect or type stay apart, which MLIR 21 does not see to.
// RUN: tlx-opt %s --mlir-print-local-scope | FileCheck %s

// CHECK: a = #llvm.fastmath<none>, b = #arith.fastmath<none>, c = #llvm.fastmath<none>}
"test.op"() {a = #llvm.fastmath<none>, b = #arith.fastmath<none>, c = #llvm.fastmath<none>} : () -> ()

// CHECK: a = #one.plain, b = #two.plain}
"test.op"() {a = #one.plain, b = #two<plain>} : () -> ()

// CHECK: a = #one.typed<1> : i32, b = #one.typed<1>}
"test.op"() {a = #one.typed<1> : i32, b = #one.typed<1>} : () -> ()

// CHECK: tensor<4xf32, #one.map<(d) -> (">")>>, tensor<4xf32, #two.map<(d) -> (">")>>
#aliased = #two.map<(d) -> (">")>
%pair:2 = "test.op"() : () -> (tensor<4xf32, #one.map<(d) -> (">")>>, tensor<4xf32, #aliased>)

// Strings and other bodies are left as they are.
// CHECK: a = "\22 #one.plain", b = #one.outer<#two.plain>, c = !one.type<#two.plain>}
"test.op"() {a = "\" #one.plain", b = #one.outer<#two.plain>, c = !one.type<#two.plain>} : () -> ()
