"""The kernels of deduplicated cross-attention on Hopper.

In the forward pass, and for the candidates' gradients, a CTA takes one head of keys for some
chunks, each of one user's candidates. A history that fits in its pipe is loaded once, and stays for
the whole chunk and its `group` of query heads, which is None for one. A longer one streams past
each round of tiles. For the histories' gradients, a CTA keeps one block of keys and sums over all
of the user's candidates, so no atomics are needed.

Tensors are [row, head, dim], with the users' rows packed. A tile must not see another user's
rows, whose NaNs would survive a zero weight. So descriptors are [row, head, tile row, dim], with
the same stride for both kinds of row, and a short tile starts at a negative tile row: TMA fills
its top with zeros.

A row's log-sum-exp is kept in two parts, its largest score and the base-2 logarithm of its weights'
sum, as one fp32 number is too coarse when scores are large: `lse` is [head, 2, candidate].
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention.softmax import online_softmax
from tlx.ops._attention.varlen import fill_unowned, first_tile, owned_rows, span
from tlx.ops._runtime.tiles import LOG2_E, ROWS

_SIZES = ("num_candidates", "num_history", "users", "heads", "group", "size", "chunks")


class Packing(NamedTuple):
    offsets: tl.tensor
    rows: tl.tensor


class Place(NamedTuple):
    """A tile of a contiguous tensor from `row`, of which the rows before `start` are left out."""

    heads: tl.tensor
    head: tl.tensor
    row: tl.tensor
    start: tl.tensor


class Blocks(NamedTuple):
    """The items of the history's pipe that a tile reads."""

    first: tl.tensor
    short: tl.tensor  # 1 if the first has `padding` rows that are not there, else 0.
    number: tl.tensor
    padding: tl.tensor
    last_use: tl.tensor


@triton.jit
def _rows_of(packing: Packing, user: tl.tensor) -> tl.tuple:
    """Where a user's rows start and end. Clamped, so that no offsets lead outside the tensor."""
    begin, length = span(packing.offsets, user, packing.rows)
    return begin.to(tl.int32), (begin + length).to(tl.int32)


@triton.jit
def _has_begun(packing: Packing, user: tl.tensor, chunk: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Whether `chunk` is `user`'s or a later user's. Chunks are numbered as `varlen`'s tiles."""
    return tl.load(packing.offsets + user) < (chunk - user + 1).to(tl.int64) * size


@triton.jit
def _find_user(packing: Packing, users: tl.tensor, chunk: tl.tensor, size: tl.tensor) -> tl.tensor:
    user, beyond = 0, users
    while beyond - user > 1:
        middle = (user + beyond) // 2
        begun = _has_begun(packing, middle, chunk, size)
        user, beyond = tl.where(begun, middle, user), tl.where(begun, beyond, middle)
    return user


@triton.jit
def _rows_of_chunk(
    packing: Packing, user: tl.tensor, chunk: tl.tensor, size: tl.tensor
) -> tl.tuple:
    start, end = _rows_of(packing, user)
    skipped = (chunk - first_tile(start, user, size)).to(tl.int64) * size
    start += tl.where(skipped < 0, end - start, tl.minimum(skipped, end - start).to(tl.int32))
    return start, start + tl.minimum(end - start, size)


@triton.jit
def _locate(
    packings: tl.tuple,
    user: tl.tensor,
    chunk: tl.tensor,
    ROUND: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tl.tuple:
    """The user of the next chunk; then for this chunk's candidates and for its keys: the start,
    where the first tile begins, and how many rounds or blocks there are."""
    candidates, histories, users, size = packings
    start, end = _rows_of_chunk(candidates, user, chunk, size)
    k_start, k_end = _rows_of(histories, user)
    next_user = tl.minimum(user + _has_begun(candidates, user + 1, chunk + 1, size), users - 1)
    rows = (start, _first_row(start, end, ROUND), tl.cdiv(end - start, ROUND))
    keys = (k_start, _first_row(k_start, k_end, BLOCK_N), tl.cdiv(k_end - k_start, BLOCK_N))
    return next_user, rows, keys


@triton.jit
def _first_row(start: tl.tensor, end: tl.tensor, HEIGHT: tl.constexpr) -> tl.tensor:
    """Where whole tiles must begin to stop at `end`; the first may be short."""
    return end - tl.cdiv(end - start, HEIGHT) * HEIGHT


@triton.jit
def _size(group: tl.tensor) -> tl.tensor:
    return 1 if group is None else group


@triton.jit
def _member(head: tl.tensor, group: tl.tensor, turn: tl.tensor) -> tl.tuple:
    """Which of the query heads of `head` has this `turn`, and how many it has had before."""
    if group is None:
        return head, turn
    else:
        return head * group + turn % group, turn // group


@triton.jit
def _load(
    pipe: tlx.Pipe,
    item: tl.tensor,
    descs: tl.tuple,
    heads: tl.tuple,
    row: tl.tensor,
    start: tl.tensor,
) -> None:
    """Load each tensor's tile of its head at `row`, with zeros for the rows before `start`."""
    first, within = tl.maximum(row, start), tl.minimum(row - start, 0)
    sources: tl.tuple = ()
    for each in tl.static_range(len(descs)):
        sources += ((descs[each], (first, heads[each], within, 0)),)
    pipe.load(item, *sources)


@triton.jit
def _store(out: tl.tensor, tile: tl.tensor, place: Place) -> None:
    heads, head, row, start = place
    DIM: tl.constexpr = tile.shape[1]
    corner, rows = out + (row.to(tl.int64) * heads + head) * DIM, tl.arange(0, ROWS)[:, None]
    within = rows * heads * DIM + tl.arange(0, DIM)[None, :]
    tl.store(corner + within, tile.to(out.dtype.element_ty), rows >= start - row)


@triton.jit
def _row_dots(a: tlx.buffered_tensor, b: tlx.buffered_tensor) -> tl.tensor:
    """Each row of `a` times the same row of `b`. The idle tensor cores beat converting both."""
    products, rows = tlx.async_dot_wait(0, tlx.async_dot(a, tlx.local_trans(b))), tl.arange(0, ROWS)
    return tl.sum(tl.where(rows[:, None] == rows[None, :], products, 0.0), 1)


@triton.jit
def _scores(
    q: tl.tensor, k: tlx.buffered_tensor, padding: tl.tensor, PADDED: tl.constexpr
) -> tl.tensor:
    """Scores against a block of keys; if `PADDED`, its first `padding` keys are not there."""
    scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(k)))
    if PADDED:
        scores = tl.where(tl.arange(0, k.shape[0])[None, :] >= padding, scores, float("-inf"))
    return scores


@triton.jit
def _attend(
    own: tlx.Pipe,
    tile: tl.tensor,
    history: tlx.Pipe,
    blocks: Blocks,
    results: tl.tuple,
    place: Place,
    scale: tl.tensor,
) -> None:
    """One tile's output and log-sum-exp. The softmax starts from the candidate's own key."""
    out, maxes, log_sums, v_desc, values, kv_head = results
    own_q, own_k = own.wait(tile)
    q, scale = tlx.local_load(own_q), scale * LOG2_E
    own_score = _row_dots(own_q, own_k)
    own.release(tile)
    _load(values, tile, (v_desc,), (kv_head,), place.row, place.start)
    row_max, row_sum = own_score, tl.full([ROWS], 1, tl.float32)
    acc = tl.zeros(q.shape, tl.float32)
    for whole in tl.static_range(2):
        for block in range(blocks.short if whole else 0, blocks.number if whole else blocks.short):
            k, v = history.wait(blocks.first + block)
            scores = _scores(q, k, blocks.padding, not whole)
            p, row_max, rescale = online_softmax(scores, row_max, scale)
            acc = tlx.async_dot(p.to(q.dtype), v, acc * rescale[:, None])
            row_sum = row_sum * rescale + tl.sum(p, 1)
            acc = tlx.async_dot_wait(0, acc)
            history.release(blocks.first + block, pred=blocks.last_use)
    own_v = values.wait(tile)
    acc += tl.exp2((own_score - row_max) * scale)[:, None] * tlx.local_load(own_v)
    # Its buffer regroups the output into whole rows, for which there is no other room.
    tlx.local_store(own_v, (acc * (1 / row_sum)[:, None]).to(q.dtype))
    _store(out, tlx.local_load(own_v), place)
    values.release(tile)
    rows = place.row + tl.arange(0, ROWS)
    tl.store(maxes + rows, row_max, rows >= place.start)
    tl.store(log_sums + rows, tl.log2(row_sum), rows >= place.start)


@triton.jit
def _differentiate(
    own: tlx.Pipe,
    tile: tl.tensor,
    history: tlx.Pipe,
    blocks: Blocks,
    results: tl.tuple,
    shares: tl.tuple,
    place: Place,
    scale: tl.tensor,
) -> None:
    """One tile's gradients of q, k and v, and `delta`: each row's output times gradient.

    With `shares`, the factors of q in dk and of the output's gradient in dv go there instead.
    """
    dq, dk, dv, maxes, log_sums, delta = results
    rows, start = place.row + tl.arange(0, ROWS), place.start
    row_max = tl.load(maxes + rows, rows >= start, 0.0)
    log_sum = tl.load(log_sums + rows, rows >= start, 0.0)
    own_q, own_k, own_v, own_out, own_grad = own.wait(tile)
    row_delta = _row_dots(own_grad, own_out)
    own_p = tl.exp2((_row_dots(own_q, own_k) - row_max) * (scale * LOG2_E) - log_sum)
    own_ds = own_p * (_row_dots(own_grad, own_v) - row_delta)
    if shares is None:
        _store(dv, own_p[:, None] * tlx.local_load(own_grad), place)
        _store(dk, (own_ds * scale)[:, None] * tlx.local_load(own_q), place)
    else:
        tl.store(shares[0] + rows, own_ds * scale, rows >= start)
        tl.store(shares[1] + rows, own_p, rows >= start)
    tl.store(delta + rows, row_delta, rows >= start)
    acc = own_ds[:, None] * tlx.local_load(own_k)
    q, grad = tlx.local_load(own_q), tlx.local_load(own_grad)
    own.release(tile)
    for whole in tl.static_range(2):
        for block in range(blocks.short if whole else 0, blocks.number if whole else blocks.short):
            k, v = history.wait(blocks.first + block)
            scores = _scores(q, k, blocks.padding, not whole)
            dp = tlx.async_dot(grad, tlx.local_trans(v))
            p = tl.exp2((scores - row_max[:, None]) * (scale * LOG2_E) - log_sum[:, None])
            ds = p * (tlx.async_dot_wait(0, dp) - row_delta[:, None])
            acc = tlx.async_dot_wait(0, tlx.async_dot(ds.to(q.dtype), k, acc))
            history.release(blocks.first + block, pred=blocks.last_use)
    _store(dq, acc * scale, place)


@triton.jit(do_not_specialize=_SIZES)
def candidates_kernel(
    history_k_desc: tl.tensor_descriptor,
    history_v_desc: tl.tensor_descriptor,
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    out_desc: tl.tensor_descriptor | None,
    grad_desc: tl.tensor_descriptor | None,
    results: tl.tuple,
    shares: tl.tensor | None,
    lse: tl.tensor,
    delta: tl.tensor | None,
    candidate_offsets: tl.tensor,
    history_offsets: tl.tensor,
    scale: tl.float32,
    num_candidates: tl.int32,
    num_history: tl.int32,
    users: tl.int32,
    heads: tl.int32,
    group: tl.tensor,
    size: tl.int32,
    chunks: tl.int32,
    CONSUMERS: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> None:
    """The forward pass, into `results` (out,) and `lse`; or given `out_desc`, `grad_desc` and
    `lse`, the backward pass into `results` (dq, dk, dv) and `delta`.

    `delta` is [head, candidate]. With a `group`, `own_keys_kernel` makes dk and dv from `shares`,
    which is like `lse`. `heads` are the keys'. `scale` is positive. A CTA takes `chunks` of up to
    `size` candidates.
    """
    BLOCK_N: tl.constexpr = history_k_desc.block_shape[2]
    own_descs: tl.tuple = (q_desc, k_desc)
    if delta is None:  # Needed only as a tile ends, so the consumers load them.
        values = tlx.pipe(CONSUMERS, v_desc)
    else:
        own_descs += (v_desc, out_desc, grad_desc)
    history_descs = (history_k_desc, history_v_desc)
    own = tlx.pipe(CONSUMERS, *own_descs)  # A slot per consumer, emptied as a tile begins.
    history = tlx.pipe(STAGES, *history_descs, consumers=CONSUMERS)
    candidates = Packing(candidate_offsets, num_candidates)
    packings = (candidates, Packing(history_offsets, num_history), users, size)
    head, first_chunk = tl.program_id(0) % heads, tl.program_id(0) // heads * chunks
    owned = owned_rows(candidate_offsets, users, num_candidates)
    first_user = _find_user(candidates, users, first_chunk, size)
    q_heads = heads * _size(group)
    for result in tl.static_range(len(results) if group is None else 1):
        fill_unowned(results[result], 1, q_heads * q_desc.block_shape[3], owned, 0.0)
    if delta is None:
        fill_unowned(lse, 2 * q_heads, 1, owned, 0.0)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            user, tile, item = first_user, 0, 0
            for chunk in range(first_chunk, first_chunk + chunks):
                user, rows, keys = _locate(packings, user, chunk, CONSUMERS * ROWS, BLOCK_N)
                start, row, rounds = rows
                k_start, first_key, count = keys
                for turn in range(rounds * _size(group)):
                    q_head, down = _member(head, group, turn)
                    own_heads = (q_head, head, head, q_head, q_head)
                    for consumer in tl.static_range(CONSUMERS):
                        top = row + (down * CONSUMERS + consumer) * ROWS
                        _load(own, tile, own_descs, own_heads, top, start)
                        tile += 1
                    for block in range(tl.where((count > STAGES) | (turn == 0), count, 0)):
                        key = first_key + block * BLOCK_N
                        _load(history, item, history_descs, (head, head), key, k_start)
                        item += 1

        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            me: tl.constexpr = tlx.async_task_replica_id()
            user, tile, item = first_user, me, 0
            for chunk in range(first_chunk, first_chunk + chunks):
                user, rows, keys = _locate(packings, user, chunk, CONSUMERS * ROWS, BLOCK_N)
                start, row, rounds = rows
                k_start, first_key, count = keys
                padding = k_start - first_key
                turns = rounds * _size(group)
                for turn in range(turns):
                    q_head, down = _member(head, group, turn)
                    column = q_head.to(tl.int64) * num_candidates
                    logs = (lse + 2 * column, lse + 2 * column + num_candidates)
                    last_use = (count > STAGES) | (turn == turns - 1)
                    blocks = Blocks(item, tl.minimum(padding, 1), count, padding, last_use)
                    place = Place(q_heads, q_head, row + (down * CONSUMERS + me) * ROWS, start)
                    if delta is None:
                        ends = results + logs + (v_desc, values, head)
                        _attend(own, tile, history, blocks, ends, place, scale)
                    else:
                        targets = results + logs + (delta + column,)
                        pair = (
                            None
                            if group is None
                            else (shares + 2 * column, shares + 2 * column + num_candidates)
                        )
                        _differentiate(own, tile, history, blocks, targets, pair, place, scale)
                    tile, item = tile + CONSUMERS, item + tl.where(last_use, count, 0)


@triton.jit(do_not_specialize=_SIZES)
def history_kernel(
    history_k_desc: tl.tensor_descriptor,
    history_v_desc: tl.tensor_descriptor,
    q_desc: tl.tensor_descriptor,
    grad_desc: tl.tensor_descriptor,
    results: tl.tuple,
    lse: tl.tensor,
    delta: tl.tensor,
    candidate_offsets: tl.tensor,
    history_offsets: tl.tensor,
    scale: tl.float32,
    num_candidates: tl.int32,
    num_history: tl.int32,
    users: tl.int32,
    heads: tl.int32,
    group: tl.tensor,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> None:
    """The gradients of the history's keys and values, into the two `results`."""
    HEIGHT: tl.constexpr = q_desc.block_shape[2]
    DIM: tl.constexpr = q_desc.block_shape[3]
    own_descs, history_descs = (q_desc, grad_desc), (history_k_desc, history_v_desc)
    own, history = tlx.pipe(STAGES, *own_descs), tlx.pipe(1, *history_descs)
    head, chunk = tl.program_id(0) % heads, tl.program_id(0) // heads
    owned = owned_rows(history_offsets, users, num_history)
    histories = Packing(history_offsets, num_history)
    user = _find_user(histories, users, chunk, ROWS)
    for result in tl.static_range(2):
        fill_unowned(results[result], 1, heads * DIM, owned, 0.0)
    k_start, k_end = _rows_of_chunk(histories, user, chunk, ROWS)
    if k_start == k_end:
        return
    start, end = _rows_of(Packing(candidate_offsets, num_candidates), user)
    first_row, tiles = _first_row(start, end, HEIGHT), tl.cdiv(end - start, HEIGHT)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            _load(history, 0, history_descs, (head, head), k_end - ROWS, k_start)
            for tile in range(tiles * _size(group)):
                q_head, down = _member(head, group, tile)
                _load(own, tile, own_descs, (q_head, q_head), first_row + down * HEIGHT, start)

        with tlx.async_task(num_warps=4, num_regs=REGISTERS):
            dk, dv = tl.zeros([ROWS, DIM], tl.float32), tl.zeros([ROWS, DIM], tl.float32)
            k, v = history.wait(0)
            # Scores are [key, candidate]. A candidate that is not there adds zeros to both sums.
            for tile in range(tiles * _size(group)):
                q_head, down = _member(head, group, tile)
                column = q_head.to(tl.int64) * num_candidates
                rows = first_row + down * HEIGHT + tl.arange(0, HEIGHT)
                row_max = tl.load(lse + 2 * column + rows, rows >= start, 0.0)
                log_sum = tl.load(lse + 2 * column + num_candidates + rows, rows >= start, 0.0)
                row_delta = tl.load(delta + column + rows, rows >= start, 0.0)
                q, grad = own.wait(tile)
                scores = tlx.async_dot(k, tlx.local_trans(q))
                dp = tlx.async_dot(v, tlx.local_trans(grad))
                scores = tlx.async_dot_wait(1, scores) - row_max[None, :]
                p = tl.exp2(scores * (scale * LOG2_E) - log_sum[None, :])
                ds = p * (tlx.async_dot_wait(0, dp) - row_delta[None, :])
                p, ds = p.to(q.dtype), ds.to(q.dtype)
                dv, dk = tlx.async_dot(p, grad, dv), tlx.async_dot(ds, q, dk)
                dv, dk = tlx.async_dot_wait(1, dv), tlx.async_dot_wait(0, dk)
                own.release(tile)
            _store(results[0], dk * scale, Place(heads, head, k_end - ROWS, k_start))
            _store(results[1], dv, Place(heads, head, k_end - ROWS, k_start))


@triton.jit(do_not_specialize=_SIZES)
def own_keys_kernel(
    factors: tl.tuple,
    results: tl.tuple,
    shares: tl.tensor,
    candidate_offsets: tl.tensor,
    num_candidates: tl.int32,
    users: tl.int32,
    heads: tl.int32,
    group: tl.int32,
    DIM: tl.constexpr,
) -> None:
    """Sum the `factors` q and the output's gradient over each group, by their `shares`.

    Each factor is (tensor, row stride, head stride). The `results` are dk and dv.
    """
    head, first = tl.program_id(0) % heads, tl.program_id(0) // heads * ROWS
    rows, columns = first.to(tl.int64) + tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    begin, end, _ = owned_rows(candidate_offsets, users, num_candidates)
    owned = (rows >= begin) & (rows < end)
    for side in tl.static_range(2):
        factor, row_stride, head_stride = factors[side]
        acc = tl.zeros([ROWS, DIM], tl.float32)
        for member in range(group):
            q_head = (head * group + member).to(tl.int64)
            share = tl.load(shares + (2 * q_head + side) * num_candidates + rows, owned, 0.0)
            starts = tl.multiple_of(factor + rows * row_stride + q_head * head_stride, [16, 16])
            acc += share * tl.load(starts + columns, owned, 0.0)
        tl.store(results[side] + (rows * heads + head) * DIM + columns, acc, rows < num_candidates)
