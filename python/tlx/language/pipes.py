"""A ring of buffers that derives its own slots, parities, byte counts and arrival counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl

from tlx.host.values import Record
from tlx.language import _arguments as check
from tlx.language import barriers, buffers, cluster, copies, paging, tma
from tlx.language._core import kernel, primitive
from tlx.language.pieces import descriptors, grids
from tlx.language.pieces.registers import pieced_tensor


@dataclass(frozen=True)
class _Settings:
    stages: int
    multicast: tuple[bool, ...]

    @property
    def ctas(self) -> int:
        """How many CTAs write into each CTA's slots."""
        return kernel().cluster_size("multicast") if any(self.multicast) else 1


class _Ring(NamedTuple):
    full: Any
    empty: Any
    tiles: list[Any]


class Pipe(Record):
    """What `tlx.pipe` returns. Each method takes an item's number: 0, 1, 2, ... without wrapping.

    The producer calls `load(i, ...)`, or `acquire(i)` and then `commit(i)`. Every consumer
    calls `wait(i)` and then `release(i)`. Methods that give buffers give one per tile: a tuple,
    or the buffer itself in a pipe of one tile.
    """

    @property
    def _ring(self) -> _Ring:
        full, empty, *tiles = self._parts
        return _Ring(full, empty, tiles)

    def _named_parts(self) -> list[tuple[str, Any]]:
        tiles = len(self._ring.tiles)
        names = ["tile"] if tiles == 1 else [f"tile{number}" for number in range(tiles)]
        return list(zip(["full", "empty", *names], self._parts, strict=True))

    def _position(self, item: Any) -> tuple[Any, Any]:
        """The slot of an item, and the parity of its lap around the ring."""
        if isinstance(item, int):
            laps, slot = divmod(check.constant("the item", item), self._settings.stages)
            return slot, laps & 1
        number = check.integer("the item", item, tl.uint32)  # Unsigned division is cheaper.
        stages = check.integer("stages", self._settings.stages, tl.uint32)
        lap = kernel().binary("floordiv", number, stages)
        return kernel().binary("mod", number, stages), kernel().binary("and_", lap, 1)

    def _tiles(self, slot: tl.tensor) -> Any:
        tiles = [array[slot] for array in self._ring.tiles]
        return tiles[0] if len(tiles) == 1 else tl.tuple(tiles)

    def _await_empty(self, item: Any) -> tl.tensor:
        slot, parity = self._position(item)
        flipped = parity ^ 1 if isinstance(parity, int) else kernel().binary("xor_", parity, 1)
        barriers.barrier_wait(self._ring.empty[slot], flipped)
        return slot

    @primitive("tma", instead="acquire, then tlx.local_store or an awaited copy, then commit")
    def load(self, item: Any, *sources: Any, eviction_policy: Any = "") -> None:
        """Wait for the item's slot, and start to fill it from one source per tile.

        A source is `(descriptor, offsets)` for TMA, whose first offset may come from
        `lookup_pages`. Or it is a tensor of pointers, or `(pointers, mask)`, for `async_load`.
        The call does not wait for the data. `eviction_policy` is for TMA: one, or one per source.

        For a multicast tile, every CTA passes the offsets of the whole tile and fetches its share.
        """
        arrays = self._ring.tiles
        check.sequence("the list of sources", sources, len(arrays))
        is_one = not isinstance(eviction_policy, tuple)
        policies = (eviction_policy,) * len(arrays) if is_one else eviction_policy
        check.sequence("eviction_policy", policies, len(arrays))
        slot = self._await_empty(item)
        full, by_tma = self._ring.full[slot], []
        flags = self._settings.multicast
        for array, source, shared, policy in zip(arrays, sources, flags, policies, strict=True):
            origin, where = _source(source, shared)
            if descriptors.is_descriptor(origin):
                by_tma.append((array, origin, where, self._settings.ctas if shared else 1, policy))
            else:
                copies.async_load(origin, array[slot], where, barrier=full)
        if not by_tma:
            if any(map(check.eviction, policies)):
                kernel().warn("eviction_policy is for TMA, and is ignored for pointers")
            barriers.barrier_arrive(full)
            return
        barriers.barrier_expect_bytes(full, sum(array.type.nbytes for array, *_ in by_tma))
        for array, desc, offsets, ctas, policy in by_tma:
            tile = array[slot]
            if ctas > 1:
                tile, offsets = _own_share(tile, desc, offsets)
            tma.async_descriptor_load(
                desc,
                tile,
                offsets,
                full,
                eviction_policy=policy,
                multicast_targets=tuple(range(ctas)) if ctas > 1 else (),
            )

    @primitive()
    def acquire(self, item: Any) -> Any:
        """Wait until every consumer has released the item's slot, and give its buffers to fill."""
        return self._tiles(self._await_empty(item))

    @primitive()
    def barrier(self, item: Any) -> Any:
        """The barrier that the item's consumers wait on, for `async_load`s after `acquire`."""
        return self._ring.full[self._position(item)[0]]

    @primitive()
    def commit(self, item: Any) -> None:
        """Hand an acquired item to the consumers.

        Every write to it must have finished, or be a copy that signals `barrier(item)`.
        """
        slot, _ = self._position(item)
        barriers.barrier_arrive(self._ring.full[slot])

    @primitive()
    def wait(self, item: Any, pred: Any = None) -> Any:
        """Wait until the item is there, and give its buffers."""
        slot, parity = self._position(item)
        barriers.barrier_wait(self._ring.full[slot], parity, pred)
        return self._tiles(slot)

    @primitive()
    def buffers(self, item: Any) -> Any:
        """The item's buffers, without waiting."""
        return self._tiles(self._position(item)[0])

    @primitive()
    def release(self, item: Any, pred: Any = None) -> None:
        """Hand the item's slot back. Wait for every dot and store that reads it first."""
        empty, ctas = self._ring.empty[self._position(item)[0]], self._settings.ctas
        for rank in range(ctas):
            barriers.barrier_arrive(empty, remote_cta_rank=rank if ctas > 1 else None, pred=pred)

    @primitive()
    def drain(self, count: Any) -> None:
        """Wait until all `count` items produced so far are released.

        The producer of a multicast pipe must end with this, or its CTA could exit while
        consumers in other CTAs still signal it.
        """
        for ahead in range(self._settings.stages):
            self._await_empty(kernel().binary("add", check.integer("count", count), ahead))


def _source(source: Any, multicast: bool) -> tuple[Any, Any]:
    """A descriptor and its offsets, or pointers and their mask."""
    pair = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    by_pointers = isinstance(pair[0], (tl.tensor, pieced_tensor)) and pair[0].dtype.is_ptr()
    if not by_pointers and not (descriptors.is_descriptor(pair[0]) and isinstance(pair[1], tuple)):
        raise TypeError(
            "a source is (descriptor, offsets), pointers or (pointers, mask), not "
            + ", ".join(check.describe(part) for part in pair if part is not None)
        )
    if multicast and (by_pointers or paging.is_paged(pair[1])):
        raise ValueError(
            "a pipe multicasts no pointers or pages; give this tile's multicast flag as False"
        )
    return pair


def _own_share(tile: Any, desc: Any, offsets: Any) -> tuple[Any, tuple[Any, ...]]:
    """This CTA's rows of a multicast tile, and their offsets in the tensor."""
    shape = check.shape_of(tile)
    rows = shape[0] // kernel().cluster_size("multicast")
    first = kernel().binary("mul", cluster.cluster_cta_rank(), rows)
    share = buffers.local_slice(tile, (first, *[0] * (len(shape) - 1)), (rows, *shape[1:]))
    starts = list(check.sequence("offsets", offsets, len(desc.block_shape)))
    starts[-len(shape)] = kernel().binary("add", starts[-len(shape)], first)
    return share, tuple(starts)


def _allocate(tile: Any, sharers: int, stages: int) -> Any:
    if not descriptors.is_descriptor(tile):
        if not isinstance(tile, tuple) or len(tile) != 2:
            raise TypeError(
                f"a tile is a tensor descriptor or (shape, dtype), not {check.describe(tile)}"
            )
        return buffers.local_alloc(check.extents("a tile's shape", tile[0]), tile[1], stages)
    block = [int(extent) for extent in tile.block_shape]
    while len(block) > 2 and block[0] == 1:
        del block[0]
    share = block if grids.needs_pieces(block[:-1]) else ()
    return buffers.allocate((block[0] * sharers, *block[1:]), tile.dtype, stages, share=share)


@primitive("tasks", instead="tlx.async_amd_descriptor_wait")
def pipe(
    stages: int, *tiles: Any, consumers: int = 1, producers: int = 1, multicast: Any = False
) -> Pipe:
    """A ring of `stages` slots from `producers` task copies to `consumers` task copies.

    Several producers each `acquire` an item, write their part of it, and `commit` it.

    Each slot holds one buffer per tile. A tile is `(shape, dtype)`, or a descriptor, whose
    block gives both; leading extents of 1 are dropped down to rank 2.

    `multicast` is True, or one flag per tile, for tiles that all CTAs of the cluster share.
    Each CTA then fetches an equal share of the tile's rows, so the descriptor's block is one
    share. All CTAs must pass the same items, and the producer must end with `drain`.
    """
    depth = check.constant("stages", stages, 1)
    if not tiles:
        raise ValueError("give at least one tile: a descriptor or (shape, dtype)")
    flags = multicast if isinstance(multicast, tuple) else (multicast,) * len(tiles)
    shared = [
        check.flag("multicast", flag) for flag in check.sequence("multicast", flags, len(tiles))
    ]
    settings = _Settings(depth, tuple(shared))
    arrays = [
        _allocate(tile, settings.ctas if flag else 1, depth)
        for tile, flag in zip(tiles, shared, strict=True)
    ]
    releases = check.constant("consumers", consumers, 1) * settings.ctas
    full = barriers.alloc_barriers(depth, check.constant("producers", producers, 1))
    empty = barriers.alloc_barriers(depth, releases)
    return Pipe([full, empty, *arrays], settings)
