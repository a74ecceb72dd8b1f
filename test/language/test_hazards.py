"""Kernels that are right only through what the compiler adds, or through what it keeps ptxas from.

Most of these races are narrow, so a GPU runs each over thousands of CTAs.
"""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, dump, fetch, fill, read, sample, tiles, write


def many(device, count):
    return count if device == "cuda" else 2


@pytest.mark.parametrize("op", ["sum", "cumsum", "trans"])
def test_scratch_is_not_overwritten_by_a_regions_captures(device, op):
    @triton.jit
    def kernel(x, out, copied, OP: tl.constexpr):
        cta = tl.program_id(0)
        captured, values = tl.load(x + cta), read(x + cta * 1024, [1024])
        if OP == "sum":
            values = tl.zeros_like(values) + tl.sum(values)
        elif OP == "cumsum":
            values = tl.cumsum(values)
        else:
            values = values.reshape(32, 32).T.reshape(1024)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                write(out + cta * 1024, values)
            with tlx.async_task(num_warps=1):
                tl.store(copied + cta, captured)

    ctas = many(device, 20000)
    x = sample(device, ctas, 1024, dtype=torch.int32)
    out, copied = torch.zeros_like(x), x.new_zeros(ctas)
    kernel[(ctas,)](x, out, copied, op, num_warps=8)
    expected = {
        "sum": x.sum(1, keepdim=True).expand_as(x),
        "cumsum": x.cumsum(1),
        "trans": x.view(-1, 32, 32).mT.flatten(1),
    }
    assert (out == expected[op]).all()
    assert_equal(copied, x.flatten()[:ctas])


@triton.jit
def describe(base, slot, OWN_SLOT: tl.constexpr):
    if OWN_SLOT:
        return tl.make_tensor_descriptor(base, [64, 64], [64, 1], [64, 64])
    else:
        return tlx.make_tensor_descriptor(slot, base, [64, 64], [64, 1], [64, 64])


@pytest.mark.needs("tma")
@pytest.mark.parametrize("own_slot", [True, False], ids=["tl", "tlx"])
def test_descriptors_are_remade_while_loads_and_stores_are_in_flight(device, own_slot):
    @triton.jit
    def kernel(x, out, count, OWN_SLOT: tl.constexpr):
        first = tl.program_id(0) * count
        slots = tlx.allocate_tensor_descriptor(2)
        ring = tlx.pipe(4, ((64, 64), tl.float16))
        staged = tlx.local_alloc((64, 64), tl.float16, 4)
        with tlx.async_tasks():
            with tlx.async_task(num_warps=1):
                for i in range(count):
                    ring.load(i, (describe(x + (first + i) * 4096, slots[0], OWN_SLOT), [0, 0]))
            with tlx.async_task("default"):
                for i in range(count):
                    tlx.async_descriptor_store_wait(3)
                    tlx.local_store(staged[i % 4], tlx.local_load(ring.wait(i)))
                    ring.release(i)
                    target = describe(out + (first + i) * 4096, slots[1], OWN_SLOT)
                    tlx.async_descriptor_store(target, staged[i % 4], [0, 0])
                tlx.async_descriptor_store_wait(0)

    ctas, count = many(device, 528), many(device, 32)
    x = torch.randn(ctas * count, 4096, dtype=torch.float16, device=device)
    out = torch.zeros_like(x)
    kernel[(ctas,)](x, out, count, own_slot)
    assert torch.equal(out, x)


@triton.jit
def put(pointer, desc, staged, row, tile, HOW: tl.constexpr):
    if HOW == "threads":
        write(pointer + row * 64, tile)
    elif HOW == "tl":
        desc.store([row, 0], tile)
    else:
        tlx.local_store(staged, tile)
        tlx.async_descriptor_store(desc, staged, [row, 0])
        tlx.async_descriptor_store_wait(0)


@triton.jit
def get(pointer, desc, staged, row, HOW: tl.constexpr):
    if HOW == "threads":  # Transposed, so that other threads load than stored.
        at = tl.arange(0, 64)
        return tl.load(pointer + row * 64 + at[:, None] + at * 64).T
    elif HOW == "tl":
        return desc.load([row, 0])
    else:
        fetch(desc, staged, [row, 0])
        return tlx.local_load(staged)


@pytest.mark.needs("tma")
@pytest.mark.parametrize("writer", ["threads", "tl", "tlx"])
@pytest.mark.parametrize("reader", ["threads", "tl", "tlx"])
def test_a_task_reads_what_it_wrote_to_global_memory(device, writer, reader):
    @triton.jit
    def kernel(scratch, stored, loaded, out, rounds, WRITER: tl.constexpr, READER: tl.constexpr):
        row, staged = tl.program_id(0) * 64, tlx.local_alloc((64, 64), tl.float32, 2)
        total = tl.zeros((64, 64), tl.float32)
        for i in range(rounds):
            put(scratch, stored, staged[0], row, tl.full((64, 64), 1, tl.float32) + i, WRITER)
            total += get(scratch, loaded, staged[1], row, READER)
        write(out + row * 64, total)

    ctas, rounds = many(device, 2000), many(device, 30)
    scratch, out = torch.zeros(2, ctas * 64, 64, device=device)
    descs = tiles(scratch, 64, 64), tiles(scratch, 64, 64)
    kernel[(ctas,)](scratch, *descs, out, rounds, writer, reader)
    assert (out == rounds * (rounds + 1) / 2).all()


@pytest.mark.needs("tma")
@pytest.mark.parametrize(("writer", "reader"), [("threads", "tlx"), ("tl", "threads")])
def test_a_task_reads_what_another_wrote_to_global_memory(device, writer, reader):
    @triton.jit
    def kernel(scratch, stored, loaded, out, rounds, WRITER: tl.constexpr, READER: tl.constexpr):
        row, staged = tl.program_id(0) * 64, tlx.local_alloc((64, 64), tl.float32, 1)
        written, taken = tlx.alloc_barriers(1), tlx.alloc_barriers(1)
        with tlx.async_tasks():
            with tlx.async_task(num_warps=4):
                for i in range(rounds):
                    tlx.barrier_wait(taken[0], (i & 1) ^ 1)
                    put(scratch, stored, None, row, tl.full((64, 64), 1, tl.float32) + i, WRITER)
                    tlx.barrier_arrive(written[0])
            with tlx.async_task("default"):
                total = tl.zeros((64, 64), tl.float32)
                for i in range(rounds):
                    tlx.barrier_wait(written[0], i & 1)
                    total += get(scratch, loaded, staged[0], row, READER)
                    tlx.barrier_arrive(taken[0])
                write(out + row * 64, total)

    ctas, rounds = many(device, 2000), many(device, 30)
    scratch, out = torch.zeros(2, ctas * 64, 64, device=device)
    descs = tiles(scratch, 64, 64), tiles(scratch, 64, 64)
    kernel[(ctas,)](scratch, *descs, out, rounds, writer, reader)
    assert (out == rounds * (rounds + 1) / 2).all()


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize("form", ["async_dot", "tl.dot", "replaced"])
@pytest.mark.parametrize("depth", [16, 64])
def test_a_register_operand_survives_a_loop_with_a_branch_and_a_second_dot(device, form, depth):
    @triton.jit
    def kernel(q, k, out, trips, special, K: tl.constexpr, FORM: tl.constexpr):
        staged, keys = (
            tlx.local_alloc((64, K), tl.float16, 1),
            tlx.local_alloc((K, 64), tl.float16, 2),
        )
        fill(staged[0], q)
        queries = tlx.local_load(staged[0])
        for slot in tl.static_range(2):
            fill(keys[slot], k)
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(trips):
            if FORM == "tl.dot":
                scores = tl.dot(queries * 1, tlx.local_load(keys[i % 2]))
            else:
                scores = tlx.async_dot_wait(0, tlx.async_dot(queries, keys[i % 2]))
            if i == special:
                scores *= 2
                if FORM == "replaced":
                    queries = tlx.local_load(staged[0])
            acc += tl.dot(scores.to(tl.float16), tl.full((64, 64), 1, tl.float16))
        write(out, acc)

    q, k = (sample(device, *s, dtype=torch.float16, limit=2) for s in ((64, depth), (depth, 64)))
    out = blank(device, 64, 64)
    kernel[(1,)](q, k, out, 5, 3, depth, form)
    assert_equal(out, 6 * (q.float() @ k.float()).sum(1, keepdim=True).expand(64, 64))


@pytest.mark.needs("tma")
@pytest.mark.parametrize(("row", "column"), [(3, 0), (8, 32), (21, 7)])
def test_a_window_is_loaded_and_stored_at_any_run_time_offset(device, row, column):
    @triton.jit(do_not_specialize=["row", "column"])
    def kernel(x, windows, whole, row, column):
        buffer = tlx.local_alloc((32, 64), tl.float16, 2)[1]
        fetch(x, buffer, [0, 0])
        window = tlx.local_slice(buffer, [row, column], [8, 32])
        dump(windows, window)
        dump(windows + 256, tlx.local_slice(tlx.local_trans(window), [16, 0], [16, 8]))
        backwards = (7 - tl.arange(0, 8))[:, None].broadcast_to(8, 32)
        tlx.local_store(window, tlx.local_gather(window, backwards, 0))
        dump(whole, buffer)

    x = sample(device, 32, 64, dtype=torch.float16)
    windows, whole = blank(device, 384), blank(device, 32, 64)
    kernel[(1,)](tiles(x, 32, 64), windows, whole, row, column)
    window = x[row : row + 8, column : column + 32]
    assert_equal(windows, torch.cat([window.flatten(), window.T[16:].flatten()]))
    window.copy_(window.flip(0))
    assert_equal(whole, x)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
def test_padding_of_less_than_sixteen_bytes(device, dtype):
    @triton.jit
    def kernel(x, out, LAYOUT: tl.constexpr):
        buffer = tlx.local_alloc((2048,), tlx.dtype_of(x), 2, layout=LAYOUT)[1]
        fill(buffer, x)
        dump(out, buffer)

    x = sample(device, 2048, dtype=dtype)
    out = torch.zeros_like(x)
    kernel[(1,)](x, out, tlx.padded_shared_layout_encoding.with_identity_for([(128, 1)], [2048]))
    assert_equal(out, x)


@pytest.mark.needs("tma")
def test_allocations_in_a_loop_are_used_until_their_line_runs_again(device):
    @triton.jit
    def kernel(x, out, trips):
        last = tlx.local_alloc((16, 64), tl.float32, 1)[0]
        fetch(x, last, [0, 0])
        for i in range(trips):
            dump(out + i * 1024, last)
            last = tlx.local_alloc((16, 64), tl.float32, 1)[0]
            fetch(x, last, [i * 16 + 16, 0])  # Its barrier is initialized again on each trip.

    x, out = sample(device, 80, 64), blank(device, 64, 64)
    kernel[(1,)](tiles(x, 16, 64), out, 4)
    assert_equal(out, x[:64])


@pytest.mark.needs("ptx")
@pytest.mark.parametrize(
    ("source", "fp8", "size"),
    [
        (torch.float32, torch.float8_e4m3fn, 1024),
        (torch.float16, torch.float8_e5m2, 1024),
        (torch.bfloat16, torch.float8_e4m3fn, 256),  # Two elements for each thread.
        (torch.float16, torch.float8_e4m3fn, 32),
        (torch.float32, torch.float8_e5m2, 2),
    ],
)
def test_rounded_fp8_is_both_packed_and_taken_apart(device, source, fp8, size):
    @triton.jit
    def kernel(x, other, rounded, joined, N: tl.constexpr):
        tlx.thread_id(0)  # Ordinary Triton is compiled as it always was.
        values = read(x, [N]).to(rounded.dtype.element_ty)
        write(rounded, values)
        tl.store(rounded + N, tl.load(x + 1).to(values.dtype))
        write(joined, tl.join(read(other, [N]), values).T.reshape(2 * N).to(tl.float32))

    x = (torch.linspace(-9, 20, size, device=device) ** 2).to(source)
    other, rounded = (-x).to(fp8), torch.zeros(size + 1, device=device).to(fp8)
    joined = torch.zeros(2 * size, device=device)
    kernel[(1,)](x, other, rounded, joined, size)
    expected = x.to(fp8).float()
    assert_equal(rounded.float(), torch.cat([expected, expected[1:2]]))
    assert_equal(joined, torch.cat([-expected, expected]))
