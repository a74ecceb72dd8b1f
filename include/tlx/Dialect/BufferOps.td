#ifndef TLX_DIALECT_BUFFEROPS_TD
#define TLX_DIALECT_BUFFEROPS_TD

include "tlx/Dialect/Base.td"

def TLX_StorageOp : TLX_Op<"storage"> {
  let summary = "reserve shared memory for arrays to lie in";
  let description = [{
    After `tlx-plan-storage` every array lies in a storage, and every storage
    has a size and an alignment, in bytes, and lasts until its `tlx.release`.
  }];
  let arguments = (ins OptionalAttr<TLX_Positive>:$size,
                       OptionalAttr<TLX_Positive>:$alignment);
  let results = (outs TLX_Storage:$result);
  let effects = [Allocates, Bookkeeping];
}

def TLX_ReleaseOp : TLX_Op<"release"> {
  let summary = "end a storage's life";
  let arguments = (ins TLX_Storage:$storage);
  let effects = [Bookkeeping];
  let assemblyFormat = "$storage attr-dict";
}

def TLX_AllocOp : TLX_Op<"alloc"> {
  let summary = "allocate an array of buffers";
  let description = [{
    The array starts `offset` bytes into `backing`, a storage or another array.
    `bases` and `padding` fix its layout; see `#tlx.layout`. `stride` and
    `group` are as for `tlx.view`. With `pieces`, each of the user's buffers is
    several slots; see `tlx.piece`.

    ```mlir
    %tiles = tlx.alloc : <2 x !tlx.buffer<64x64xf16>>
    ```
  }];
  let arguments = (ins Optional<AnyTypeOf<[TLX_Storage, TLX_Buffers]>>:$backing,
                       OptionalAttr<TLX_Count>:$offset, OptionalAttr<TLX_Positive>:$stride,
                       OptionalAttr<TLX_Positive>:$group, OptionalAttr<DenseI64ArrayAttr>:$bases,
                       OptionalAttr<DenseI64ArrayAttr>:$padding, TLX_Pieces:$pieces);
  let results = (outs TLX_Buffers:$result);
  let effects = [AllocatesIn<"backing">, Bookkeeping];
  let assemblyFormat = [{
    (`in` `(` $backing^ `:` type($backing) `)`)? attr-dict `:` qualified(type($result))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    BufferType getSlotType() { return cast<BufferType>(getType().getSlotType()); }
  }];
}

def TLX_OverlapOp : TLX_OverlapBase<"overlap", TLX_Buffers>;

def TLX_IndexOp : TLX_ViewOp<"view"> {
  let summary = "one slot of an array, or one row of a buffer";
  let description = [{
    `tlx-plan-storage` sets `stride` and `group` where slots do not lie end to
    end; see `tlx.overlap`.
  }];
  let arguments = (ins AnyTypeOf<[TLX_Array, TLX_Buffer, TLX_Barrier]>:$source, I32:$index,
                       OptionalAttr<TLX_Positive>:$stride, OptionalAttr<TLX_Positive>:$group);
  let results = (outs AnyTypeOf<[TLX_Buffer, TLX_Barrier]>:$result);
  let assemblyFormat = "$source `[` $index `]` attr-dict `:` type($source) `->` type($result)";
}

def TLX_PieceOp : TLX_ViewOp<"piece"> {
  let summary = "another piece of a tile whose extents are not powers of two";
  let description = [{
    The same elements of the slot that lies `index * step` bytes after
    `source`'s, or after an array's first. `index` is below `count`.

    ```mlir
    %second = tlx.piece %first[%c1] {count = 3, step = 4096} : !tlx.buffer<64x32xf16>
        -> !tlx.buffer<64x32xf16>
    ```
  }];
  let arguments = (ins AnyTypeOf<[TLX_Buffers, TLX_Buffer]>:$source, I32:$index,
                       TLX_Positive:$count, TLX_Count:$step);
  let assemblyFormat = [{
    $source `[` $index `]` attr-dict `:` type($source) `->` qualified(type($result))
  }];
}

def TLX_SliceOp : TLX_ViewOp<"slice"> {
  let summary = "a window";
  let description = [{
    It starts at multiples of its extents, unless only threads' own loads and
    stores use it.
  }];
  let arguments = (ins TLX_Buffer:$source, Variadic<I32>:$offsets);
  let assemblyFormat = [{
    $source `[` $offsets `]` attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
}

def TLX_TransOp : TLX_ViewOp<"trans"> {
  let summary = "a view with permuted dimensions";
  let arguments = (ins TLX_Buffer:$source, DenseI64ArrayAttr:$order);
  let assemblyFormat = [{
    $source $order attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
}

def TLX_ReshapeOp : TLX_ViewOp<"reshape"> {
  let summary = "the same elements, in row-major order, under another shape";
  let arguments = (ins TLX_Buffer:$source);
}

def TLX_ReinterpretOp : TLX_ViewOp<"reinterpret"> {
  let summary = "the same bytes under another type";
  let description = [{
    Of an array, it sees the slots end to end. `gaps` tells the simulator, which
    has no layouts, which bits of an offset are the highest of an index.
  }];
  let arguments = (ins AnyTypeOf<[TLX_Buffers, TLX_Buffer]>:$source,
                       OptionalAttr<DenseI64ArrayAttr>:$bases,
                       OptionalAttr<DenseI64ArrayAttr>:$padding,
                       OptionalAttr<DenseI64ArrayAttr>:$gaps);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` qualified(type($result))";
  let extraClassDeclaration = [{
    int64_t getSourceSlots();
    int64_t getSourceBytes();
  }];
}

def TLX_LocalLoadOp : TLX_Op<"local_load"> {
  let summary = "read a buffer into registers";
  let description = [{
    `thread_bases` and `register_bases` pin the result's layout: each bit of a
    thread's or register's number selects a row-major element index. `relaxed`
    promises that an earlier wait covers the copies that filled the buffer. On
    AMD, `recompute` has each lane compute its addresses here, and so does an
    `address_group`, once for the loads of that group in a block.
  }];
  let arguments = (ins TLX_Buffer:$buffer, OptionalAttr<DenseI64ArrayAttr>:$thread_bases,
                       OptionalAttr<DenseI64ArrayAttr>:$register_bases, UnitAttr:$relaxed,
                       UnitAttr:$recompute, OptionalAttr<TLX_Count>:$address_group);
  let results = (outs AnyRankedTensor:$result);
  let effects = [Reads<"buffer", Generic>, AnyOffset, SeenByTriton];
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($result)";
  let hasVerifier = 1;
}

def TLX_LocalStoreOp : TLX_Op<"local_store"> {
  let summary = "write registers to a buffer";
  let arguments = (ins TLX_Buffer:$buffer, AnyRankedTensor:$value);
  let effects = [Writes<"buffer", Generic>, AnyOffset, SeenByTriton];
  let assemblyFormat = "$buffer `,` $value attr-dict `:` qualified(type($buffer)) `,` type($value)";
  let hasVerifier = 1;
}

def TLX_LocalTransposeOp : TLX_Op<"local_transpose"> {
  let summary = "write the transpose of one buffer to another";
  let description = [{
    The buffers may overlap: all of `source` is then read first.
    `tlx-expand-transposes` leaves only those that `ldmatrix` can serve.
  }];
  let arguments = (ins TLX_Buffer:$buffer, TLX_Buffer:$source);
  let effects = [Reads<"source", Generic>, Writes<"buffer", Generic>];
  let assemblyFormat = [{
    $buffer `,` $source attr-dict `:` qualified(type($buffer)) `,` qualified(type($source))
  }];
  let hasVerifier = 1;
}

def TLX_GatherOp : TLX_Op<"gather", [AllShapesMatch<["indices", "result"]>]> {
  let summary = "read a buffer with one coordinate taken from a tensor";
  let arguments = (ins TLX_Buffer:$buffer, RankedTensorOf<[AnyInteger]>:$indices, TLX_Count:$axis);
  let results = (outs AnyRankedTensor:$result);
  let effects = [Reads<"buffer", Generic>, AnyOffset];
  let assemblyFormat = [{
    $buffer `[` $indices `]` `axis` $axis attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def TLX_ScatterOp : TLX_Op<"scatter", [AllShapesMatch<["indices", "value"]>]> {
  let summary = "write a buffer with one coordinate taken from a tensor";
  let arguments = (ins TLX_Buffer:$buffer, AnyRankedTensor:$value,
                       RankedTensorOf<[AnyInteger]>:$indices, TLX_Count:$axis);
  let effects = [Writes<"buffer", Generic>, AnyOffset];
  let assemblyFormat = [{
    $buffer `[` $indices `]` `,` $value `axis` $axis attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

def TLX_DumpLayoutOp : TLX_Op<"dump_layout"> {
  let summary = "report a value's final layout";
  let description = [{
    Those that are `compared` come in pairs, which must agree. `swizzle` is that
    of the `tlx.require_layout` whose pin reaches the value.
  }];
  let arguments = (ins AnyTypeOf<[TLX_Buffer, AnyRankedTensor]>:$value, UnitAttr:$compared,
                       OptionalAttr<DenseI64ArrayAttr>:$swizzle);
  let effects = [NoAccess<"value">];
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif
