"""A dynamic tile scheduler: persistent CTAs draw their tiles from a counter in global memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import triton.language as tl

from tlx.host.values import Record
from tlx.language import _arguments as check
from tlx.language import barriers, buffers, cluster, flags
from tlx.language._core import emit, kernel, primitive


class _Settings(NamedTuple):
    stages: int
    consumers: int


class _Slot(NamedTuple):
    full: Any
    empty: Any
    tile: Any
    parity: tl.tensor


def _ctas() -> int:
    return kernel().cluster_size("a tile scheduler")


def _position_in_grid() -> tuple[tl.tensor, tl.tensor]:
    """This cluster's number, x fastest, and how many the grid has."""
    k, number, count = kernel(), 0, 1
    for axis, size in enumerate(k.cluster):
        index = k.binary("floordiv", k.semantic.program_id(axis), size)
        number = k.binary("add", number, k.binary("mul", index, count))
        count = k.binary("mul", count, k.binary("floordiv", k.semantic.num_programs(axis), size))
    return number, count


class TileScheduler(Record):
    """What `tlx.tile_scheduler` returns.

    Every task starts with `first_tile()`, and works while its tile is below `num_tiles`. For each
    tile that it takes, one task of the CTA calls `fetch(turn)` and every consumer `wait(turn)`,
    which give the next. `turn` counts those calls: 0, 1, 2, ... without wrapping.
    """

    def _named_parts(self) -> list[tuple[str, Any]]:
        return list(zip(("full", "empty", "tile"), self._parts[2:], strict=False))

    def _slot(self, turn: Any, ahead: int = 0) -> _Slot:
        k, stages = kernel(), check.integer("stages", self._settings.stages, tl.uint32)
        number = k.binary("add", k.to_tensor(flags.at_least("turn", turn, 0), tl.uint32), ahead)
        slot, lap = k.binary("mod", number, stages), k.binary("floordiv", number, stages)
        full, empty, tile = (array[slot] for array in self._parts[2:])
        return _Slot(full, empty, tile, k.binary("and_", lap, 1))

    def _await_empty(self, slot: _Slot, pred: Any = None) -> None:
        barriers.barrier_wait(slot.empty, kernel().binary("xor_", slot.parity, 1), pred)

    def _receive(self, slot: _Slot) -> tl.tensor:
        semantic, num_tiles = kernel().semantic, self._parts[1]
        barriers.barrier_wait(slot.full, slot.parity)
        tile = semantic.unsplat(buffers.local_load(slot.tile))
        tile = semantic.where(emit("stopped", result=tl.int1), num_tiles, tile)
        # After the last answer, the CTA that has the barrier may have exited.
        more = semantic.less_than(tile, num_tiles)
        barriers.barrier_arrive(slot.empty, remote_cta_rank=0 if _ctas() > 1 else None, pred=more)
        return tile

    def _draw(self, pred: Any) -> tl.tensor:
        """Each tile is followed by one draw, so the last of `num_tiles` clears the counter."""
        counter, num_tiles, draws = *self._parts[:2], check.predicate("pred", pred)
        ticket = emit("counter_next", counter, num_tiles, draws, result=tl.int32, relaxed=True)
        return kernel().binary("add", ticket, _position_in_grid()[1])

    def _fetch_for_cluster(self, turn: Any) -> tl.tensor:
        k, slot = kernel(), self._slot(turn)
        leads = k.semantic.equal(cluster.cluster_cta_rank(), check.integer("rank", 0))
        drawn = k.broadcast(self._draw(leads), (1,))
        self._await_empty(slot, leads)
        barriers.barrier_expect_bytes(slot.full, slot.tile.type.nbytes)
        for rank in range(_ctas()):
            emit("remote_store", slot.tile, drawn, check.integer("rank", rank), slot.full, leads)
        tile = self._receive(slot)
        # Rank 0 must outlive the arrivals for the earlier answers.
        ends = k.binary("and_", leads, k.semantic.greater_equal(tile, self._parts[1]))
        for ahead in range(1, self._settings.stages):
            self._await_empty(self._slot(turn, ahead), ends)
        return tile

    @primitive()
    def first_tile(self) -> tl.tensor:
        """The number of this CTA in the grid, or of its cluster, x fastest."""
        return _position_in_grid()[0]

    @primitive()
    def fetch(self, turn: Any) -> tl.tensor:
        """Draw the next tile, hand it to the consumers, and give it.

        It blocks while a consumer has not had the tile of `stages` turns ago.
        """
        if _ctas() > 1:
            return self._fetch_for_cluster(turn)
        flags.at_least("turn", turn, 0)
        tile = self._draw(None)
        if self._settings.consumers:
            slot = self._slot(turn)
            self._await_empty(slot)
            buffers.local_store(slot.tile, kernel().broadcast(tile, (1,)))
            barriers.barrier_arrive(slot.full)
        return tile

    @primitive()
    def wait(self, turn: Any) -> tl.tensor:
        """Wait for the `fetch` of this turn, and give its tile."""
        if not self._settings.consumers:
            raise ValueError("the scheduler has consumers=0; count each task copy that calls wait")
        return self._receive(self._slot(turn))


@primitive("tasks", instead="tlx.counter_next")
def tile_scheduler(
    counter: tl.tensor, num_tiles: Any, consumers: int = 0, stages: int = 2
) -> TileScheduler:
    """Hands out the tiles 0 to `num_tiles - 1`, each to whichever CTA asks next.

    `counter` is an int32 that is 0 before the first launch; each launch leaves it at 0.
    `consumers` counts the task copies of one CTA that call `wait`. The task that calls `fetch`
    may be `stages` tiles ahead of them. All CTAs of a cluster get the same tiles.
    """
    settings = _Settings(
        check.constant("stages", stages, 1), check.constant("consumers", consumers)
    )
    parts = [flags.word("counter", counter), flags.at_least("num_tiles", num_tiles, 0)]
    # In a cluster, the tasks that fetch receive their tiles too.
    if readers := consumers if _ctas() == 1 else (consumers + 1) * _ctas():
        parts.append(barriers.alloc_barriers(stages))
        parts.append(barriers.alloc_barriers(stages, readers))
        parts.append(buffers.local_alloc((1,), tl.int32, stages))
    return TileScheduler(parts, settings)
