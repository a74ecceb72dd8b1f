// Tile copies by gfx1250's Tensor Data Mover. A descriptor holds its tile's position, and each
// wave moves its share of a tile.

#ifndef TLX_DIALECT_TDMOPS_TD
#define TLX_DIALECT_TDMOPS_TD

include "tlx/Dialect/Base.td"

def TLX_TdmUpdateOp : TLX_Op<"tdm_update",
    [Pure, AttrSizedOperandSegments, AllTypesMatch<["descriptor", "result"]>]> {
  let summary = "a descriptor with another position, other bounds or a predicate";
  let description = [{
    `offsets` move the tile, and with `clamp` also shrink the bounds, which count
    from the tile's corner.

    ```mlir
    %next = tlx.tdm_update %desc by [%zero, %k] bounds [] {clamp} : !tt.tensordesc<64x64xf16>
    ```
  }];
  let arguments = (ins TLX_Descriptor:$descriptor, Variadic<I32>:$offsets, Variadic<I32>:$bounds,
                       Optional<I1>:$enabled, UnitAttr:$clamp);
  let results = (outs TLX_Descriptor:$result);
  let effects = [NoAccess<"descriptor">];
  let assemblyFormat = [{
    $descriptor `by` `[` $offsets `]` `bounds` `[` $bounds `]` (`if` $enabled^)? attr-dict
    `:` type($descriptor)
  }];
}

def TLX_TdmLoadOp : TLX_Op<"tdm_load", [SameVariadicOperandSize]> {
  let summary = "start copying each descriptor's tile into its buffer, as one copy";
  let description = [{ With several, `warp_masks` has the waves that move each. }];
  let arguments = (ins Variadic<TLX_Descriptor>:$descriptors, Variadic<TLX_Buffer>:$buffers,
                       OptionalAttr<DenseI64ArrayAttr>:$warp_masks,
                       OptionalAttr<TLX_OneOf<[".ca", ".cg", ".cv"]>>:$cache);
  let effects = [Reads<"descriptors", Generic>, Writes<"buffers", Generic>, SeenByTriton,
                 AsyncUntil<"tdm_wait">, SyncBefore, Quiet, Timed<"copy">];
  let assemblyFormat = [{
    `[` $descriptors `]` `into` `[` $buffers `]` attr-dict
    `:` `[` type($descriptors) `]` `,` `[` type($buffers) `]`
  }];
}

def TLX_TdmStoreOp : TLX_Op<"tdm_store"> {
  let summary = "start copying a buffer to a descriptor's tile";
  let arguments = (ins TLX_Descriptor:$descriptor, TLX_Buffer:$buffer);
  let effects = [Reads<"buffer", Generic>, Writes<"descriptor", Generic>, SeenByTriton,
                 AsyncUntil<"tdm_wait">, SyncBefore, Quiet, Timed<"copy">];
  let assemblyFormat = [{
    $descriptor `from` $buffer attr-dict `:` type($descriptor) `,` qualified(type($buffer))
  }];
}

def TLX_TdmWaitOp : TLX_Op<"tdm_wait"> {
  let summary = "block until at most `pendings` such loads and stores are unfinished";
  let arguments = (ins TLX_Count:$pendings);
  let effects = [Blocks, SyncAfter, Timed<"copy wait">];
  let assemblyFormat = "$pendings attr-dict";
}

def TLX_TdmPrefetchOp : TLX_Op<"tdm_prefetch"> {
  let summary = "start fetching a tile into L2";
  let arguments = (ins TLX_Descriptor:$descriptor, Variadic<I32>:$offsets, I1:$pred,
                       UnitAttr:$speculative);
  let effects = [Prefetches<"descriptor", Generic>];
  let assemblyFormat = "$descriptor `[` $offsets `]` `if` $pred attr-dict `:` type($descriptor)";
}

#endif
