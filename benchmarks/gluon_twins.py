"""Tutorials 10, 14, 21 and 23 in Gluon, for `main_loops.py` to compile. They are never run.

Each has its tutorial's steps and tiles, and layouts like those that TLX infers for it.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna3
from triton.experimental.gluon.language.amd.cdna4 import async_copy
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma

_tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_TMEM = blackwell.tensor_memory_descriptor
_reinterpret = getattr(_TMEM, "reinterpret", None) or _TMEM._reinterpret


def direct_copy(shape: list[int], padding: int, warps: int) -> tuple[Any, Any]:
    """A padded layout, and that of its copy. Triton 3.6's Gluon cannot permute the rows."""
    shared, across = gl.PaddedSharedLayout.with_identity_for, shape[1] // 8
    copy = gl.BlockedLayout([1, 8], [64 // across, across], [warps, 1], [1, 0])
    return shared([[512, padding]], shape, [1, 0]), copy


def attention_layouts(is_direct: bool) -> tuple[Any, ...]:
    """Those of the MFMA, of K's buffer and load, and of V's."""
    if is_direct:
        keys = direct_copy([64, 128], 8, 4)
        values = direct_copy([64, 128], 32, 4)
        return gl.amd.AMDMFMALayout(4, [32, 32, 16], True, [4, 1]), *keys, *values
    columns = [[8, 1], [16, 2], [32, 4], [8, 8], [16, 16], [32, 32], [8, 64]]
    return (
        gl.amd.AMDMFMALayout(3, [32, 32, 8], True, [4, 1]),
        gl.SwizzledSharedLayout(8, 1, 8, [1, 0]),
        gl.BlockedLayout([1, 8], [4, 16], [4, 1], [1, 0]),
        gl.SharedLinearLayout([[1 << bit, 0] for bit in range(6)] + columns),
        gl.BlockedLayout([4, 8], [4, 16], [4, 1], [0, 1]),
    )


@gluon.jit
def _indices(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tuple:
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))[:, None]
    return rows, gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def _fetch(
    tile: gl.tensor, base: gl.tensor, left: gl.tensor, LAYOUT: gl.constexpr, DIRECT: gl.constexpr
) -> gl.tensor:
    keys, dims = _indices(64, 128, LAYOUT)
    if DIRECT:
        async_copy.buffer_load_to_shared(tile, base, keys * 128 + dims, keys < left)
        return left
    else:
        return cdna3.buffer_load(base, keys * 128 + dims, keys < left)


@gluon.jit
def amd_attention(
    q: gl.tensor,
    k: gl.tensor,
    v: gl.tensor,
    out: gl.tensor,
    length: gl.tensor,
    scale: gl.tensor,
    DIRECT: gl.constexpr,
    LAYOUTS: gl.tuple,
) -> None:
    MFMA: gl.constexpr = LAYOUTS[0]
    SLOTS: gl.constexpr = 2 if DIRECT else 1
    k_tiles = gl.allocate_shared_memory(gl.float16, [SLOTS, 64, 128], LAYOUTS[1])
    v_tiles = gl.allocate_shared_memory(gl.float16, [SLOTS, 64, 128], LAYOUTS[3])
    head = gl.program_id(1).to(gl.int64) * length * 128
    q, k, v, out, top = q + head, k + head, v + head, out + head, gl.program_id(0) * 128
    rows, dims = _indices(128, 128, gl.DotOperandLayout(0, MFMA, 8))
    queries = cdna3.buffer_load(q, (top + rows) * 128 + dims, top + rows < length)
    k_next = _fetch(k_tiles.index(0), k, length, LAYOUTS[2], DIRECT)
    v_next = _fetch(v_tiles.index(0), v, length, LAYOUTS[4], DIRECT)
    if DIRECT:
        async_copy.commit_group()
    else:
        k_tiles.index(0).store(k_next)
        v_tiles.index(0).store(v_next)

    row_max = gl.full([128], float("-inf"), gl.float32, gl.SliceLayout(1, MFMA))
    row_sum = gl.zeros([128], gl.float32, gl.SliceLayout(1, MFMA))
    acc, keys = gl.zeros([128, 128], gl.float32, MFMA), _indices(128, 64, MFMA)[1]
    for step in range((length + 63) // 64):
        slot, free, ahead = step % SLOTS, SLOTS - 1 - step % SLOTS, (step + 1) * 64
        k_next = _fetch(k_tiles.index(free), k + ahead * 128, length - ahead, LAYOUTS[2], DIRECT)
        v_next = _fetch(v_tiles.index(free), v + ahead * 128, length - ahead, LAYOUTS[4], DIRECT)
        if DIRECT:
            async_copy.commit_group()
            async_copy.wait_group(1)
        transposed = k_tiles.index(slot).permute([1, 0])
        right = async_copy.load_shared_relaxed(transposed, gl.DotOperandLayout(1, MFMA, 8))
        scores = cdna3.mfma(queries, right, gl.zeros([128, 64], gl.float32, MFMA))
        scores = gl.where(keys < length - step * 64, scores * scale, float("-inf"))
        new_max = gl.maximum(row_max, gl.max(scores, 1))
        weights, rescale = gl.exp2(scores - new_max[:, None]), gl.exp2(row_max - new_max)
        row_max, row_sum = new_max, row_sum * rescale + gl.sum(weights, 1)
        left = gl.convert_layout(weights.to(gl.float16), gl.DotOperandLayout(0, MFMA, 4))
        values = async_copy.load_shared_relaxed(
            v_tiles.index(slot), gl.DotOperandLayout(1, MFMA, 4)
        )
        acc = cdna3.mfma(left, values, acc * rescale[:, None])
        if not DIRECT:
            k_tiles.index(slot).store(k_next)
            v_tiles.index(slot).store(v_next)
    if DIRECT:
        async_copy.wait_group(0)
    rows, dims = _indices(128, 128, MFMA)
    result = (acc / row_sum[:, None]).to(gl.float16)
    cdna3.buffer_store(result, out, (top + rows) * 128 + dims, top + rows < length)


def matmul_layouts() -> tuple[Any, ...]:
    """Those of the MFMA, of A's buffer and copy, and of B's."""
    left = direct_copy([256, 64], 8, 8)
    right = direct_copy([64, 128], 32, 8)
    return gl.amd.AMDMFMALayout(4, [32, 32, 16], True, [4, 2]), *left, *right


@gluon.jit
def _start_copies(sources: gl.tuple, tiles: gl.tuple, k: gl.tensor, sizes: gl.tuple) -> None:
    a, a_offsets, a_ks = sources[0]
    b, b_offsets, b_ks = sources[1]
    N, K = sizes
    async_copy.buffer_load_to_shared(tiles[0], a + k, a_offsets, a_ks < K - k)
    async_copy.buffer_load_to_shared(tiles[1], b + k * N, b_offsets, b_ks < K - k)
    async_copy.commit_group()


@gluon.jit
def amd_matmul(
    a: gl.tensor,
    b: gl.tensor,
    c: gl.tensor,
    M: gl.tensor,
    N: gl.tensor,
    K: gl.tensor,
    LAYOUTS: gl.tuple,
) -> None:
    MFMA: gl.constexpr = LAYOUTS[0]
    a_tiles = gl.allocate_shared_memory(gl.float16, [3, 256, 64], LAYOUTS[1])
    b_tiles = gl.allocate_shared_memory(gl.float16, [3, 64, 128], LAYOUTS[3])
    top, first = gl.program_id(0) * 256, gl.program_id(1) * 128
    rows, a_ks = _indices(256, 64, LAYOUTS[2])
    b_ks, columns = _indices(64, 128, LAYOUTS[4])
    sources = (a, (top + rows) % M * K + a_ks, a_ks), (b, b_ks * N + (first + columns) % N, b_ks)
    for i in gl.static_range(2):
        _start_copies(sources, (a_tiles.index(i), b_tiles.index(i)), i * 64, (N, K))
    acc = gl.zeros([256, 128], gl.float32, MFMA)
    for step in range((K + 63) // 64):
        async_copy.wait_group(1)
        slot, free = step % 3, (step + 2) % 3
        _start_copies(sources, (a_tiles.index(free), b_tiles.index(free)), (step + 2) * 64, (N, K))
        left = async_copy.load_shared_relaxed(a_tiles.index(slot), gl.DotOperandLayout(0, MFMA, 8))
        right = async_copy.load_shared_relaxed(b_tiles.index(slot), gl.DotOperandLayout(1, MFMA, 8))
        acc = cdna3.mfma(left, right, acc)
    async_copy.wait_group(0)
    rows, columns = _indices(256, 128, MFMA)
    inside = (top + rows < M) & (first + columns < N)
    cdna3.buffer_store(acc.to(gl.float16), c, (top + rows) * N + first + columns, inside)


@gluon.jit
def _load(descs: gl.tuple, tiles: gl.tuple, barriers: gl.tuple, steps: gl.tensor) -> None:
    full, empty, _ = barriers
    row, column = gl.program_id(0) * 128, gl.program_id(1) * 256
    for step in range(steps):
        slot, k = step % 4, step * 64
        mbarrier.wait(empty.index(slot), (step // 4 & 1) ^ 1)
        mbarrier.expect(full.index(slot), (128 + 256) * 64 * 2)
        _tma_load(descs[0], [row, k], full.index(slot), tiles[0].index(slot))
        _tma_load(descs[1], [k, column], full.index(slot), tiles[1].index(slot))


@gluon.jit
def _multiply(tiles: gl.tuple, acc: gl.tensor, barriers: gl.tuple, steps: gl.tensor) -> None:
    full, empty, done = barriers
    for step in range(steps):
        slot = step % 4
        mbarrier.wait(full.index(slot), step // 4 & 1)
        a, b = tiles[0].index(slot), tiles[1].index(slot)
        blackwell.tcgen05_mma(a, b, acc, use_acc=step > 0, mbarriers=[empty.index(slot)])
    blackwell.tcgen05_commit(done.index(0))


@gluon.jit
def _await(done: gl.tensor) -> None:
    mbarrier.wait(done.index(0), 0)


@gluon.jit
def _barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr = 1) -> gl.tensor:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(COUNT):
        mbarrier.init(barriers.index(slot), count=ARRIVALS)
    return barriers


@gluon.jit
def blackwell_matmul(a_desc: gl.tensor, b_desc: gl.tensor, K: gl.tensor) -> None:
    """Without the epilogue, which has no loop."""
    a_tiles = gl.allocate_shared_memory(gl.float16, [4, 128, 64], a_desc.layout)
    b_tiles = gl.allocate_shared_memory(gl.float16, [4, 64, 256], b_desc.layout)
    ROWS: gl.constexpr = blackwell.TensorMemoryLayout([128, 256], 1)
    acc = blackwell.allocate_tensor_memory(gl.float32, [128, 256], ROWS)
    tiles, barriers = (a_tiles, b_tiles), (_barriers(4), _barriers(4), _barriers(1))
    steps = (K + 63) // 64
    gl.warp_specialize(
        [
            (_await, (barriers[2],)),
            (_load, ((a_desc, b_desc), tiles, barriers, steps)),
            (_multiply, (tiles, acc, barriers, steps)),
        ],
        [1, 1],
        [40, 40],
    )


@gluon.jit
def _rows(tile: gl.tensor) -> gl.tensor:
    """Loads tensor memory, with a row in each thread."""
    return tile.load(gl.BlockedLayout([1, tile.shape[1]], [32, 1], [4, 1], [0, 1]))


@gluon.jit
def _results(s: gl.tensor, TILE: gl.constexpr) -> gl.tuple:
    """A tile's P and `alpha`, which take the place of its scores."""
    HALVES: gl.constexpr = blackwell.TensorMemoryLayout([128, 256], 1)
    halves = _reinterpret(s, gl.float16, [2, 128, 256], HALVES)
    return halves.index(TILE).slice(0, 128), s.index(TILE).slice(64, 1)


@gluon.jit
def _load_keys(descs: gl.tuple, kv: gl.tensor, barriers: gl.tuple, length: gl.tensor) -> None:
    full, empty, head = barriers[0], barriers[1], gl.program_id(1) * length
    for step in range(length // 128):
        for is_v in gl.static_range(2):
            item = 2 * step + is_v
            mbarrier.wait(empty.index(item % 4), (item // 4 & 1) ^ 1)
            mbarrier.expect(full.index(item % 4), 128 * 128 * 2)
            _tma_load(descs[is_v], [head + step * 128, 0], full.index(item % 4), kv.index(item % 4))


@gluon.jit
def _attend(tiles: gl.tuple, barriers: gl.tuple, steps: gl.tensor) -> None:
    q, kv, s, o = tiles
    full, empty, s_full, _, ready = barriers
    for step in range(steps):
        v_item, k_item, more = 2 * step + 1, 2 * step + 2, step + 1 < steps
        mbarrier.wait(full.index(v_item % 4), v_item // 4 & 1)
        mbarrier.wait(full.index(k_item % 4), k_item // 4 & 1, more)
        values, keys = kv.index(v_item % 4), kv.index(k_item % 4).permute([1, 0])
        for tile in gl.static_range(2):
            mbarrier.wait(ready.index(tile), step & 1)
            scores, signals = s.index(tile), [s_full.index(tile)]
            blackwell.tcgen05_mma(_results(s, tile)[0], values, o.index(tile), use_acc=step > 0)
            blackwell.tcgen05_mma(
                q.index(tile), keys, scores, use_acc=False, pred=more, mbarriers=signals
            )
        if more:
            blackwell.tcgen05_commit(empty.index(v_item % 4))
            blackwell.tcgen05_commit(empty.index(k_item % 4))


@gluon.jit
def _softmax(
    s: gl.tensor, barriers: gl.tuple, scale: gl.tensor, steps: gl.tensor, TILE: gl.constexpr
) -> None:
    ROW: gl.constexpr = gl.BlockedLayout([1, 128], [32, 1], [4, 1], [0, 1])
    CELL: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [4, 1], [0, 1])
    _, _, s_full, alpha_full, ready = barriers
    p, alpha = _results(s, TILE)
    row_max = gl.full([128], float("-inf"), gl.float32, gl.SliceLayout(1, ROW))
    row_sum = gl.zeros([128], gl.float32, gl.SliceLayout(1, ROW))
    for step in range(steps):
        mbarrier.wait(s_full.index(TILE), step & 1)
        scores = _rows(s.index(TILE))
        new_max = gl.maximum(row_max, gl.max(scores, 1) * scale)
        rescale = gl.exp2(row_max - new_max)
        alpha.store(gl.convert_layout(rescale[:, None], CELL))
        mbarrier.arrive(alpha_full.index(TILE))
        weights = gl.exp2(scores * scale - new_max[:, None])
        row_max, row_sum = new_max, row_sum * rescale + gl.sum(weights, 1)
        p.store(weights.to(gl.float16))
        mbarrier.arrive(ready.index(TILE))
    alpha.store(gl.convert_layout(row_sum[:, None], CELL))


@gluon.jit
def _correct(s: gl.tensor, o: gl.tensor, barriers: gl.tuple, steps: gl.tensor) -> None:
    _, _, _, alpha_full, ready = barriers
    for step in range(steps):
        for tile in gl.static_range(2):
            mbarrier.wait(alpha_full.index(tile), step & 1)
            if step > 0:
                factors = _rows(_results(s, tile)[1])
                for first in gl.static_range(0, 128, 16):
                    part = o.index(tile).slice(first, 16)
                    values = _rows(part)
                    part.store(values * gl.convert_layout(factors, values.type.layout))
            mbarrier.arrive(ready.index(tile))


@gluon.jit
def blackwell_attention(
    q_desc: gl.tensor, k_desc: gl.tensor, v_desc: gl.tensor, scale: gl.tensor, length: gl.tensor
) -> None:
    """Only its loops: without the load of Q, the first scores and the epilogue."""
    ROWS: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], 1)
    q = gl.allocate_shared_memory(gl.float16, [2, 128, 128], q_desc.layout)
    kv = gl.allocate_shared_memory(gl.float16, [4, 128, 128], k_desc.layout)
    s = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 128], ROWS)
    o = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 128], ROWS)
    barriers = _barriers(4), _barriers(4), _barriers(2), _barriers(2), _barriers(2, 2)
    steps = length // 128
    gl.warp_specialize(
        [
            (_correct, (s, o, barriers, steps)),
            (_softmax, (s, barriers, scale, steps, 0)),
            (_softmax, (s, barriers, scale, steps, 1)),
            (_load_keys, ((k_desc, v_desc), kv, barriers, length)),
            (_attend, ((q, kv, s, o), barriers, steps)),
        ],
        [4, 4, 1, 1],
        [200, 200, 40, 40],
    )
