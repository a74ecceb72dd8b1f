#ifndef TLX_DIALECT_SYNCOPS_TD
#define TLX_DIALECT_SYNCOPS_TD

include "tlx/Dialect/Base.td"

// An mbarrier keeps its arrival and byte counts in 20 bits each.
def TLX_BarrierCount : ConfinedAttr<TLX_Int, [IntNonNegative, IntMaxValue<1048575>]>;

def TLX_AllocBarriersOp : TLX_Op<"alloc_barriers"> {
  let summary = "allocate and initialize an array of mbarriers";
  let description = [{
    A phase ends after `count` arrivals and all expected bytes. `semaphores` are
    plain counters in place of mbarriers, and start at 0.

    ```mlir
    %full = tlx.alloc_barriers count 1 : !tlx.array<2 x !tlx.barrier>
    ```
  }];
  let arguments = (ins Optional<TLX_Storage>:$backing, OptionalAttr<TLX_Count>:$offset,
                       ConfinedAttr<TLX_BarrierCount, [IntPositive]>:$count, UnitAttr:$semaphores);
  let results = (outs TLX_Barriers:$result);
  let effects = [AllocatesIn<"backing">, OneThread, SyncAfter];
  let assemblyFormat = "(`in` $backing^)? `count` $count attr-dict `:` qualified(type($result))";
}

def TLX_BarrierExpectOp : TLX_Op<"barrier_expect"> {
  let summary = "arrive once, and expect bytes from asynchronous copies";
  let arguments = (ins TLX_Barrier:$barrier, I1:$pred, TLX_BarrierCount:$bytes);
  let effects = [ArrivesOn<"barrier">, OneThread, SyncBefore, Quiet];
  let assemblyFormat = "$barrier `bytes` $bytes `if` $pred attr-dict";
}

def TLX_BarrierWaitOp : TLX_Op<"barrier_wait"> {
  let summary = "block until the phase of a parity has ended";
  let description = [{ With a `site`, the watchdog reports it under that number. }];
  let arguments = (ins TLX_Barrier:$barrier, I32:$parity, I1:$pred, OptionalAttr<TLX_Count>:$site);
  let effects = [NoAccess<"barrier">, Blocks, Timed<"barrier">];
  let assemblyFormat = "$barrier `parity` $parity `if` $pred attr-dict";
}

def TLX_BarrierArriveOp : TLX_Op<"barrier_arrive"> {
  let summary = "arrive on a barrier, here or in the CTA of a rank";
  let description = [{
    One thread of the task arrives `count` times, or with `per_warp` one of each
    warp, or with `per_thread` all of them.
  }];
  let arguments = (ins TLX_Barrier:$barrier, I1:$pred, Optional<I32>:$rank,
                       ConfinedAttr<TLX_BarrierCount, [IntPositive]>:$count,
                       UnitAttr:$per_warp, UnitAttr:$per_thread);
  let effects = [ArrivesOn<"barrier">, Quiet, AtRanks<"rank">, When<"getRank()", SignalsPeers>,
                 When<"isForTask()", OneThread>, When<"isForTask()", SyncBefore>];
  let assemblyFormat = "$barrier (`at` $rank^)? `count` $count `if` $pred attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = "bool isForTask() { return !getPerWarp() && !getPerThread(); }";
}

def TLX_RemoteViewOp : TLX_Op<"remote_view"> {
  let summary = "the same barrier in the CTA of a rank";
  let arguments = (ins TLX_Barrier:$source, I32:$rank);
  let results = (outs TLX_Barrier:$result);
  let effects = [ViewOf<"source">, AtRanks<"rank">, SignalsPeers];
  let assemblyFormat = "$source `at` $rank attr-dict";
}

class TLX_NamedBarrierOp<string mnemonic> : TLX_Op<mnemonic> {
  let arguments = (ins I32:$id, I32:$threads);
  let assemblyFormat = "$id `threads` $threads attr-dict";
}

def TLX_NamedBarrierWaitOp : TLX_NamedBarrierOp<"named_barrier_wait"> {
  let summary = "arrive at a hardware barrier and block";
  let effects = [NamedBarrier, Releases, Blocks, Timed<"barrier">];
}

def TLX_NamedBarrierArriveOp : TLX_NamedBarrierOp<"named_barrier_arrive"> {
  let summary = "arrive at a hardware barrier";
  let effects = [NamedBarrier, Releases];
}

def TLX_BarrierAnyOp : TLX_Op<"barrier_any"> {
  let summary = "block at a hardware barrier, and learn whether any thread passed true";
  let arguments = (ins I1:$flag, TLX_Count:$id, TLX_Positive:$threads);
  let results = (outs I1:$result);
  let effects = [Blocks, Untimed];
  let assemblyFormat = "$flag `id` $id `threads` $threads attr-dict";
}

def TLX_TaskSyncOp : TLX_Op<"task_sync"> {
  let summary = "block until all warps of this task are here";
  let effects = [Blocks, Quiet, Untimed];
}

def TLX_ClusterBarrierOp : TLX_Op<"cluster_barrier"> {
  let summary = "block until every warp of the cluster is here";
  let description = [{ A `relaxed` barrier orders no memory accesses. }];
  let arguments = (ins UnitAttr:$relaxed);
  let effects = [Releases, Blocks, Timed<"barrier">];
  let assemblyFormat = "(`relaxed` $relaxed^)? attr-dict";
}

def TLX_FaultOp : TLX_Op<"fault"> {
  let summary = "where `failed` holds, have the watchdog stop the launch and log `value`";
  let arguments = (ins AnyTypeOf<[I1, RankedTensorOf<[I1]>]>:$failed,
                       AnyTypeOf<[I64, RankedTensorOf<[I64]>]>:$value, TLX_Count:$check);
  let effects = [NoAccess<>];
  let assemblyFormat = "$check `if` $failed `,` $value attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

def TLX_JitterOp : TLX_Op<"jitter"> {
  let summary = "now and then put this warp to sleep, for a time that `salt` helps to draw";
  let arguments = (ins TLX_Count:$salt);
  let effects = [NoAccess<>];
  let assemblyFormat = "$salt attr-dict";
}

def TLX_FenceOp : TLX_Op<"fence"> {
  let summary = "order this thread's memory accesses";
  let arguments = (ins TLX_OneOf<["gpu", "sys", "async_shared", "async_global",
                                 "mbarrier_init"]>:$scope);
  let effects = [When<"ordersThreads()", Releases>, Quiet];
  let assemblyFormat = "$scope attr-dict";
  let extraClassDeclaration = [{
    /// Whether it orders accesses for other threads, and not for another proxy.
    bool ordersThreads() { return getScope() == "gpu" || getScope() == "sys"; }
  }];
}

#endif
