"""Random kernels from a seed: a producer fills a ring, and a consumer reads it through views.

The seed picks the tile, its type and layout, the stages, both tasks' warps, how tiles arrive, a
chain of views and how the last view is read. Many choices break a rule of the language; such a
kernel must be refused with a `tlx.CompileError` that a user can read.
"""

import math
import random
import re
import runpy

import tlx
import torch

from conformance.common import assert_equal, blank, sample, tiles

DTYPES = {
    torch.float16: 6,  # How often each is picked.
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.float8_e4m3fn: 2,
    torch.int8: 2,
    torch.int32: 1,
    torch.int64: 1,
}
DOT_DTYPES = list(DTYPES)[:5]
ITEMS = 5  # More than any ring's stages.

SOURCE = """\
import triton
import triton.language as tl
import tlx
from conformance.common import dump, fill, read, write

@triton.jit
def kernel(x, x_desc, other, out, out_desc, items, zero):
    buffers = tlx.local_alloc({shape}, tlx.dtype_of(x), {stages}, layout={layout})
    full, empty = tlx.alloc_barriers({stages}), tlx.alloc_barriers({stages})
    with tlx.async_tasks():
        with tlx.async_task({producer}):
            for i in range(items):
                slot = i % {stages}
                tlx.barrier_wait(empty[slot], (i // {stages} & 1) ^ 1)
                {produce}
        with tlx.async_task({consumer}):
            for i in range(items):
                slot = i % {stages}
                tlx.barrier_wait(full[slot], i // {stages} & 1)
                v0 = buffers[slot]
                {consume}
                tlx.barrier_arrive(empty[slot])
"""


def _shape(rng, bits, rank):
    """`rank` powers of two whose product is `2**bits`; the last is seldom tiny."""
    cuts = sorted(rng.randint(0, max(0, bits - rng.choice([0, 3, 4, 5]))) for _ in range(rank - 1))
    return [1 << (end - start) for start, end in zip([0, *cuts], [*cuts, bits], strict=True)]


def _pointers(shape):
    """Row-major offsets in a form whose contiguity Triton can see."""
    terms = []
    for axis, extent in enumerate(shape):
        index = ", ".join(":" if other == axis else "None" for other in range(len(shape)))
        terms.append(f"tl.arange(0, {extent})[{index}] * {math.prod(shape[axis + 1 :])}")
    return " + ".join(terms)


def _first_offsets(shape):
    return f"[i * {shape[0]}{', 0' * (len(shape) - 1)}]"


class Case:
    """One kernel, its inputs, and what PyTorch says that it gives."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        self.dots = rng.random() < 0.35
        self.dtype = rng.choices(list(DTYPES), list(DTYPES.values()))[0]
        if self.dots:
            self.dtype = rng.choice([torch.float16, *DOT_DTYPES])
            self.shape = [rng.choice([64, 64, 128]), rng.choice([32, 64, 64, 128])]
        else:
            self.shape = _shape(rng, rng.randint(7, 12), rng.choice([1, 2, 2, 2, 3]))
        self.x = sample("cpu", ITEMS, *self.shape, dtype=self.dtype, limit=3 if self.dots else 100)
        self.expected, self.other = self.x.double(), None
        self.loads_by_tma = self.stores_by_tma = False

        self.num_warps = rng.choice([4, 4, 8])
        tasks = ['"default"', f"num_warps={rng.choice([1, 2, 4, 8])}"]
        if rng.random() < 0.5:
            tasks = [f"num_warps={rng.choice([4, 8] if self.dots else [1, 2, 4, 8])}", tasks[0]]
        views = [self._view(f"v{n}") for n in range(rng.choice([0, 1, 1, 2, 2, 3]))]
        consume = [f"v{n + 1} = {view}" for n, view in enumerate(views)]
        consume += self._consume(f"v{len(views)}")
        self.source = SOURCE.format(
            shape=self.shape,
            stages=rng.randint(1, 2 if self.x[0].nbytes > 32768 else 4),
            layout=self._layout(),
            consumer=tasks[0],
            producer=tasks[1],
            produce=f"\n{' ' * 16}".join(self._produce()),
            consume=f"\n{' ' * 16}".join(consume),
        )

    def _layout(self):
        rng, row = self.rng, self.shape[-1].bit_length() - 1
        if rng.random() < (0.95 if self.dots else 0.75):
            return None
        padding = f"[({rng.choice([32, 128])}, {rng.choice([4, 16])})], {self.shape}"
        return rng.choice(
            [
                "tlx.swizzled_layout(0)",
                f"tlx.swizzled_layout(0, order={list(range(len(self.shape)))})",
                f"tlx.swizzled_layout({rng.randint(1, 3)}, {rng.randint(0, 3)}, {row})",
                f"tlx.padded_shared_layout_encoding.with_identity_for({padding})",
            ]
        )

    def _produce(self):
        source = f"x + i * {math.prod(self.shape)}"
        expect = f"tlx.barrier_expect_bytes(full[slot], {self.x[0].nbytes})"
        arrive = "tlx.barrier_arrive(full[slot])"
        how = self.rng.choice(["store", "cp.async", "tma", "tma", "bulk"])
        if how == "bulk" and len(self.shape) == 1:
            return [
                expect,
                f"tlx.async_load({source}, buffers[slot], bulk=True, barrier=full[slot])",
            ]
        if how == "cp.async":
            return [
                f"tlx.async_load({source} + {_pointers(self.shape)}, buffers[slot])",
                "tlx.async_load_wait_group(0, [tlx.async_load_commit_group()])",
                arrive,
            ]
        if how == "tma" and self.shape[-1] * self.dtype.itemsize >= 16:
            self.loads_by_tma, at = True, _first_offsets(self.shape)
            return [expect, f"tlx.async_descriptor_load(x_desc, buffers[slot], {at}, full[slot])"]
        return [f"fill(buffers[slot], {source})", arrive]

    def _view(self, name):
        """The source of one more view. `expected` follows it, for all items at once."""
        rng, shape = self.rng, list(self.expected.shape[1:])
        kind = rng.choice(["slice", "slice", "trans", *([] if self.dots else ["reshape", "index"])])
        runtime = rng.choice(["", " + zero"])
        if kind == "trans":
            dims = rng.sample(range(len(shape)), len(shape))
            self.expected = self.expected.permute(0, *(dim + 1 for dim in dims))
            return f"tlx.local_trans({name}, {dims})"
        if kind == "reshape":
            shape = _shape(rng, math.prod(shape).bit_length() - 1, rng.randint(1, 3))
            self.expected = self.expected.reshape(ITEMS, *shape)
            return f"tlx.local_reshape({name}, {shape})"
        if kind == "index":
            index = rng.randrange(shape[0])
            self.expected = self.expected[:, index].reshape(ITEMS, *(shape[1:] or [1]))
            return f"{name}[{index}{runtime}]"
        window = [max(1, n >> rng.choice([0, 0, 1] if self.dots else [0, 1, 2])) for n in shape]
        starts = [rng.randrange(0, n, size) for n, size in zip(shape, window, strict=True)]
        for axis, (start, size) in enumerate(zip(starts, window, strict=True)):
            self.expected = self.expected.narrow(axis + 1, start, size)
        return f"tlx.local_slice({name}, [{', '.join(f'{n}{runtime}' for n in starts)}], {window})"

    def _consume(self, name):
        if self.dots:
            return self._multiply(name)
        shape = list(self.expected.shape[1:])
        target = f"out + i * {math.prod(shape)}"
        how = self.rng.choice(["load", "load", "update", "gather", "tma"])
        if how == "tma" and shape[-1] * self.dtype.itemsize >= 16:
            self.stores_by_tma = True
            return [
                f"tlx.async_descriptor_store(out_desc, {name}, {_first_offsets(shape)})",
                "tlx.async_descriptor_store_wait(0)",
            ]
        if how == "gather":
            axis = self.rng.randrange(len(shape))
            self.other = torch.randint(shape[axis], shape)
            self.expected = self.expected.gather(axis + 1, self.other.expand(ITEMS, *shape))
            return [f"write({target}, tlx.local_gather({name}, read(other, {shape}), {axis}))"]
        if how == "update":  # Write through the view, and read the whole buffer.
            self.other = sample("cpu", *shape, dtype=self.dtype)
            whole = self.expected._base if self.expected._is_view() else self.expected
            if whole.shape == self.x.shape and whole.equal(self.x.double()):
                self.expected.copy_(self.other)
                self.expected = whole
                return [f"fill({name}, other)", f"dump(out + i * {whole[0].numel()}, v0)"]
        return [f"dump({target}, {name})"]

    def _multiply(self, name):
        rng, (rows, columns) = self.rng, self.expected.shape[1:]
        is_left = rows >= 64 and rng.random() < 0.5
        shape = [columns, rng.choice([8, 16, 64])] if is_left else [rng.choice([64, 128]), rows]
        self.other = sample("cpu", *shape, dtype=self.dtype, limit=3)
        lines = [f"w = tlx.local_alloc({shape}, tlx.dtype_of(x), 1)[0]", "fill(w, other)"]
        if not is_left and rng.random() < 0.5:
            lines = [f"w = read(other, {shape})"]
        other = self.other.double()
        self.expected = self.expected @ other if is_left else other @ self.expected
        product = f"tlx.async_dot({name}, w)" if is_left else f"tlx.async_dot(w, {name})"
        size = self.expected[0].numel()
        return [*lines, f"write(out + i * {size}, tlx.async_dot_wait(0, {product}))"]

    def check(self, folder, device):
        """Launch the kernel and compare it with PyTorch. Gives False if TLX refuses it."""
        path = folder / "generated.py"
        path.write_text(self.source)
        x, shape = self.x.to(device), self.expected.shape
        out = blank(device, *shape, dtype=torch.float32 if self.dots else self.dtype)
        try:
            runpy.run_path(str(path))["kernel"][(1,)](
                x,
                tiles(x.flatten(0, 1), *self.shape) if self.loads_by_tma else None,
                None if self.other is None else self.other.to(device),
                out,
                tiles(out.flatten(0, 1), *shape[1:]) if self.stores_by_tma else None,
                ITEMS,
                0,
                num_warps=self.num_warps,
            )
        except tlx.CompileError as error:
            leaked = re.search(r"MLIR|bug in TLX|Error\(|[#!']t(t|tg|tng|lx)\.", error.reason)
            assert error.line and not leaked, f"{error}\n{self.source}"
            return False
        assert_equal(out, self.expected)
        return True
