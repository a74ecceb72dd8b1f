#ifndef TLX_DIALECT_REGISTEROPS_TD
#define TLX_DIALECT_REGISTEROPS_TD

include "tlx/Dialect/Base.td"

// These ops give back their operand, and say something about its registers.
class TLX_RegisterOp<string mnemonic>
    : TLX_Op<mnemonic, [AllTypesMatch<["value", "result"]>]> {
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def TLX_RequireLayoutOp : TLX_RegisterOp<"require_layout"> {
  let summary = "pin a tensor, and what is computed from it, to a register layout";
  let description = [{
    The layout is given by bases, as for `tlx.local_load`, or is that of an MFMA
    result. `mfma` lists the version, the instruction's M, N and K, whether it
    is transposed, and the bits of an element. `dot_operand`, an index and a
    `kWidth`, chooses an operand's layout instead. A `hint` is not a pin.
    `wmma` lists the version, M, N and K, and whether it is transposed, of a WMMA
    result; `warps` and `tiles` are then its warps' and registers' bases, in pairs.
    A `swizzle` makes the bases stand for XORs: it lists the row-major index
    that each bit of a base selects.
    `recompute` is as for `tlx.local_load`, and concerns the conversion.

    ```mlir
    %acc = tlx.require_layout %zero {mfma = array<i64: 4, 32, 32, 16, 1, 32>,
        warps = array<i64: 2, 2>, tiles = array<i64: 1, 1>} : tensor<64x64xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$value, OptionalAttr<DenseI64ArrayAttr>:$thread_bases,
                       OptionalAttr<DenseI64ArrayAttr>:$register_bases,
                       OptionalAttr<DenseI64ArrayAttr>:$swizzle,
                       OptionalAttr<DenseI64ArrayAttr>:$mfma, OptionalAttr<DenseI64ArrayAttr>:$warps,
                       OptionalAttr<DenseI64ArrayAttr>:$tiles,
                       OptionalAttr<DenseI64ArrayAttr>:$dot_operand,
                       OptionalAttr<DenseI64ArrayAttr>:$wmma, UnitAttr:$hint,
                       UnitAttr:$recompute);
  let effects = [ChangesPin];
  let hasVerifier = 1;
}

def TLX_ReleaseLayoutOp : TLX_RegisterOp<"release_layout"> {
  let summary = "stop a pin from spreading";
  let arguments = (ins AnyRankedTensor:$value);
  let effects = [ChangesPin];
}

def TLX_RegisterClassOp : TLX_RegisterOp<"register_class"> {
  let summary = "hold a tensor in one of AMD's register files, in runs of `group`";
  let arguments = (ins AnyRankedTensor:$value, TLX_OneOf<["agpr", "vgpr"]>:$file,
                       TLX_Positive:$group);
  let effects = [KeepsLayout];
}

def TLX_ExtractSliceOp : TLX_Op<"extract_slice"> {
  let summary = "the registers that hold a block of a pinned tensor";
  let arguments = (ins AnyRankedTensor:$value, DenseI64ArrayAttr:$offsets);
  let results = (outs AnyRankedTensor:$result);
  let effects = [KeepsLayout];
  let assemblyFormat = "$value $offsets attr-dict `:` type($value) `->` type($result)";
}

def TLX_UniformOp : TLX_Op<"uniform", [AllTypesMatch<["value", "result"]>]> {
  let summary = "the first lane's copy of a scalar";
  let arguments = (ins AnyTypeOf<[AnyInteger, AnyFloat, TLX_Pointers]>:$value);
  let results = (outs AnyType:$result);
  let effects = [NoAccess<"value">];
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def TLX_OpaqueZeroOp : TLX_Op<"opaque_zero"> {
  let summary = "a zero that no pass can fold, or merge with one of another identity";
  let arguments = (ins Optional<I32>:$after, TLX_Int:$identity);
  let results = (outs I32:$result);
  let effects = [NoAccess<>];
  let assemblyFormat = "$identity (`after` $after^)? attr-dict";
}

#endif
