"""Data that goes from one CTA of a cluster to another."""

from dataclasses import replace

from fuzz.arena import I32, Tile
from fuzz.storage import buffers, descriptor
from fuzz.tasks import outside_regions
from fuzz.transfers import read_global, write_global
from fuzz.values import (
    TILES,
    input_tile,
    keep,
    pick_dtype,
    pick_shape,
    pick_trips,
    repeat,
    scratch_tile,
    tensor,
)
from fuzz.writer import Writer, statement

_SYNC = "tlx.cluster_barrier()"


def in_cluster(k: Writer) -> bool:
    """Whether the whole cluster can meet here."""
    return k.cluster > 1 and k.at.uniform and outside_regions(k)


def of_rank(tile: Tile, rank: str) -> Tile:
    """The same tile in the arena of another CTA."""
    return replace(tile, origin=f"({rank} - rank) * (BYTES // {tile.dtype.size}) + {tile.origin}")


def publish_barriers(k: Writer) -> None:
    k.emit("tlx.fence_mbarrier_init_cluster()", _SYNC)


def _neighbours(k: Writer) -> tuple[str, str]:
    """The rank that this CTA sends to, and the one that sends to it."""
    step = k.pick("step", range(1, k.cluster))
    return f"(rank + {step}) % {k.cluster}", f"(rank + {k.cluster - step}) % {k.cluster}"


@statement(weight=6, cost=2, when=in_cluster, needs="clusters")
def remote_write(k: Writer) -> None:
    dtype = pick_dtype(k)
    shape, (peer, _) = pick_shape(k, dtype=dtype), _neighbours(k)
    how = k.way("remote", ["store", "async store", "copy"])
    array = buffers(k, shape, dtype, 2)
    if how != "store":
        landed = k.let("landed", "tlx.alloc_barriers(1)") + "[0]"
    publish_barriers(k)
    with repeat(k, pick_trips(k, (1, 2, 3))) as i:
        tile = input_tile(k, dtype, shape)
        value = tensor(k, shape, dtype)
        if how == "store":
            k.emit(f"tlx.remote_shmem_store({array[0]}, {value}, {peer})", _SYNC)
        else:
            k.emit(f"tlx.barrier_expect_bytes({landed}, {tile.nbytes})")
            if how == "copy":
                k.emit(f"tlx.local_store({array[1]}, {value})", 'tlx.fence("async_shared")')
                k.emit(f"tlx.async_remote_shmem_copy({array[0]}, {array[1]}, {peer}, {landed})")
            else:
                k.emit(f"tlx.async_remote_shmem_store({array[0]}, {value}, {peer}, {landed})")
            k.block([0, 0, 0, 1])
            k.emit(f"tlx.barrier_wait({landed}, {i} & 1)")
        keep(k, f"tlx.local_load({array[0]})", shape, dtype)
        k.emit(_SYNC)


@statement(weight=3, cost=2, when=in_cluster, needs="tma_multicast")
def multicast(k: Writer) -> None:
    """One CTA loads a tile for all."""
    dtype = pick_dtype(k)
    shape = pick_shape(k, TILES, dtype)
    buffer, landed = buffers(k, shape, dtype)[0], k.let("landed", "tlx.alloc_barriers(1)") + "[0]"
    k.emit("tlx.fence_mbarrier_init_cluster()")
    with repeat(k, pick_trips(k, (1, 2, 3))) as i:
        tile = input_tile(k, dtype, shape)
        k.emit(f"tlx.barrier_expect_bytes({landed}, {tile.nbytes})", _SYNC)
        desc, at = descriptor(k, tile)
        arguments = f"{desc}, {buffer}, {at}, {landed}, pred=rank == {i} % {k.cluster}"
        k.emit(f"tlx.async_descriptor_load({arguments}, multicast_targets={[*range(k.cluster)]})")
        k.emit(f"tlx.barrier_wait({landed}, {i} & 1)")
        keep(k, f"tlx.local_load({buffer})", shape, dtype)
    k.emit(_SYNC)


@statement(weight=6, cost=2, when=in_cluster, needs="clusters")
def exchange(k: Writer) -> None:
    """Each CTA reads what another has written to global memory."""
    dtype = pick_dtype(k)
    tile, (reader, writer) = scratch_tile(k, dtype, pick_shape(k, dtype=dtype)), _neighbours(k)
    how = k.way("exchange", ["cluster barrier", "remote arrival", "atomic", "flag"])
    if how == "remote arrival":
        ready = k.let("ready", "tlx.alloc_barriers(1)") + "[0]"
        publish_barriers(k)
    with repeat(k, pick_trips(k, (1, 2, 4))) as i:
        write_global(k, tile)
        if how == "flag":
            flag = scratch_tile(k, I32, (1,), random=False)
            k.emit(f"tlx.flag_signal({of_rank(flag, reader).pointer})")
            k.emit(f"tlx.flag_wait({flag.pointer})")
        elif how == "atomic":
            flag = scratch_tile(k, I32, (1,), each_trip=True, random=False)
            k.emit(f'tl.atomic_xchg({of_rank(flag, reader).pointer}, 1, sem="release")')
            k.emit(f'while tl.atomic_add({flag.pointer}, 0, sem="acquire") == 0: pass')
        elif how == "remote arrival":
            k.emit('tlx.fence("gpu")', f"tlx.barrier_arrive({ready}, remote_cta_rank={reader})")
            k.emit(f"tlx.barrier_wait({ready}, {i} & 1)", 'tlx.fence("gpu")')
        else:
            k.emit(_SYNC)
        keep(k, read_global(k, of_rank(tile, writer)), tile.shape, dtype)
        k.emit(_SYNC)
