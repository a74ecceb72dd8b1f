#ifndef TLX_DIALECT_BLACKWELLOPS_TD
#define TLX_DIALECT_BLACKWELLOPS_TD

include "tlx/Dialect/TensorMemoryOps.td"

def TLX_ScaledFormat : OptionalAttr<TLX_OneOf<["e4m3", "e5m2", "e2m1"]>>;

def TLX_MmaOp : TLX_Op<"mma"> {
  let summary = "start `acc += a @ b` in tensor memory";
  let description = [{
    A false `use_acc` overwrites `acc`. `scales` holds A's and B's, one for each
    32 elements along K, and the formats then say what the operands' bytes hold.
    A byte holds two `e2m1` elements, or after `tlx-pad-fp4`, if `padded`, one.

    With `two_ctas` the even CTA of each pair issues one product for both: each
    has its own `a` and `acc`, and half of the columns of `b`.

    ```mlir
    tlx.mma %a, %b into %acc use_acc %more if %true
        : !tlx.buffer<128x64xf16>, !tlx.buffer<64x256xf16>, !tlx.tmem<128x256xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[TLX_Buffer, TLX_Tmem]>:$a, TLX_Buffer:$b, TLX_Tmem:$acc,
                       I1:$use_acc, I1:$pred, Variadic<TLX_Tmem>:$scales,
                       TLX_ScaledFormat:$a_format, TLX_ScaledFormat:$b_format,
                       UnitAttr:$two_ctas, UnitAttr:$padded, TLX_Pieces:$a_pieces,
                       TLX_Pieces:$b_pieces);
  let effects = [Reads<"a", Async>, Reads<"b", Async>, Reads<"scales", Async>, Writes<"acc", Async>,
                 AsyncUntil<"barrier_wait">, OneThread, Releases, Timed<"dot">,
                 When<"isPaired(*this)", Remote>, When<"getTwoCtas()", SignalsPeers>];
  let assemblyFormat = [{
    $a `,` $b `into` $acc `use_acc` $use_acc `if` $pred
    (`scales` `(` $scales^ `:` qualified(type($scales)) `)`)? attr-dict
    `:` type($a) `,` qualified(type($b)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isFp4() { return getAFormat() == "e2m1" && getBFormat() == "e2m1"; }
    /// Whether `tlx-pad-fp4` has yet to pad operand 0 or 1.
    bool lacksPadding(unsigned operand) {
      return (operand ? getBFormat() : getAFormat()) == "e2m1" && !isFp4() && !getPadded();
    }
  }];
}

def TLX_TmemCopyOp : TLX_Op<"tmem_copy"> {
  let summary = "start copying from shared to tensor memory";
  let description = [{
    Scales come as blocks of 512 bytes, each for 128 rows and 4 scales, with the
    blocks of one group of rows together.
  }];
  let arguments = (ins TLX_Buffer:$source, TLX_Tmem:$buffer, I1:$pred);
  let effects = [Reads<"source", Async>, Writes<"buffer", Async>, AsyncUntil<"barrier_wait">,
                 OneThread, When<"isPaired(*this)", Remote>, Timed<"copy">];
  let assemblyFormat = [{
    $source `into` $buffer `if` $pred attr-dict
    `:` qualified(type($source)) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def TLX_MmaCommitOp : TLX_Op<"mma_commit"> {
  let summary = "arrive on barriers once the task's earlier products and copies have finished";
  let description = [{
    In a kernel of paired CTAs, the even one signals both, or with `local` only itself.
  }];
  let arguments = (ins Variadic<TLX_Barrier>:$barriers, I1:$pred, UnitAttr:$two_ctas,
                       UnitAttr:$local);
  let effects = [ArrivesOn<"barriers">, OneThread, SyncBefore, When<"getTwoCtas()", SignalsPeers>,
                 Timed<"dot">];
  let assemblyFormat = "`[` $barriers `]` `if` $pred attr-dict";
}

def TLX_PairRelayOp : TLX_Op<"pair_relay"> {
  let summary = "hold the odd CTA of a pair until the even one has been here as often";
  let description = [{
    The even CTA adds 1 to the odd one's `semaphore`, and never waits. So it may
    be any number of calls ahead, which an mbarrier's parity could not tell.
    With a `site`, the watchdog reports the wait under that number.
  }];
  let arguments = (ins TLX_Barrier:$semaphore, I1:$pred, OptionalAttr<TLX_Count>:$site);
  let effects = [ArrivesOn<"semaphore">, Blocks, OneThread, SyncAfter, SignalsPeers,
                 Timed<"barrier">];
  let assemblyFormat = "$semaphore `if` $pred attr-dict";
}

def TLX_PrivateBarriersOp : TLX_Op<"private_barriers"> {
  let summary = "mbarriers of count 1, initialized once however often this op runs";
  let arguments = (ins UnitAttr:$semaphores);
  let results = (outs TLX_Barriers:$result);
  let effects = [NoAccess<>];
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def TLX_SettingsOp : TLX_Op<"settings"> {
  let summary = "what a region of tasks asks for the whole kernel";
  let arguments = (ins UnitAttr:$no_exit_sync, OptionalAttr<TLX_Count>:$suspend_ns);
  let effects = [NoAccess<>];
}

def TLX_CtaRoleOp : TLX_Op<"cta_role", [Pure]> {
  let summary = "this CTA's place in its pair or cluster";
  let description = [{
    Whether this CTA is its pair's even one, the leader, or the cluster's first.
  }];
  let arguments = (ins TLX_OneOf<["is_leader", "is_first"]>:$field);
  let results = (outs I1:$result);
  let assemblyFormat = "$field attr-dict";
}

def TLX_ClcIssueOp : TLX_Op<"clc_issue"> {
  let summary = "start cancelling a cluster that has not been launched";
  let description = [{
    The CTA of rank 0 asks. The 16-byte response completes on `barrier`, with
    `multicast` in every CTA of the cluster.
  }];
  let arguments = (ins TLX_Buffer:$response, TLX_Barrier:$barrier, UnitAttr:$multicast);
  let effects = [Writes<"response", Async>, Unguarded, Remote, CompletesOn<"barrier">, OneThread,
                 SyncBefore, When<"getMulticast()", SignalsPeers>, Untimed];
  let assemblyFormat = "$response `signal` $barrier attr-dict `:` qualified(type($response))";
}

def TLX_ClcQueryOp : TLX_Op<"clc_query"> {
  let summary = "decode a response";
  let description = [{
    Whether a cluster was `cancelled`, or a coordinate of the CTA that has
    this one's place in it; -1 if there is none.
  }];
  let arguments = (ins TLX_Buffer:$response, TLX_OneOf<["cancelled", "x", "y", "z"]>:$field);
  let results = (outs AnyTypeOf<[I32, I1]>:$result);
  let effects = [Reads<"response", Generic>, Unguarded];
  let assemblyFormat = "$response $field attr-dict `:` qualified(type($response)) `->` type($result)";
}

def TLX_StochRoundOp : TLX_Op<"stoch_round", [Pure, AllShapesMatch<["value", "bits", "result"]>]> {
  let summary = "convert with saturation, rounding each element by its random `bits`";
  let arguments = (ins RankedTensorOf<[F32]>:$value, RankedTensorOf<[I32]>:$bits);
  let results = (outs RankedTensorOf<[F16, BF16, F8E4M3FN, F8E5M2]>:$result);
  let assemblyFormat = "$value `,` $bits attr-dict `:` functional-type(operands, results)";
}

def TLX_WarpReduxOp : TLX_Op<"warp_redux", [AllTypesMatch<["value", "result"]>]> {
  let summary = "give each 32 rows their elementwise extreme, with a row in each lane";
  let arguments = (ins RankedTensorOf<[F32]>:$value,
                       TLX_OneOf<["max", "min", "abs_max", "abs_min"]>:$kind);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let effects = [NoAccess<>];
  let assemblyFormat = "$kind $value attr-dict `:` type($result)";
  let hasVerifier = 1;
}

#endif
