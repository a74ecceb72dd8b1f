"""Loads, stores, atomics, direct copies and waits."""

import re

import numpy as np
import torch

from compiler.amd.emulator.wave import LANES, M0, WORD, Operand

BYTE = torch.uint8
_NOWHERE = 2**31 - 1  # The LDS address by which Triton has the GPU drop a redundant wave's copy.
_SIZES = {"byte": 1, "short": 2, "dword": 4, "8": 1, "16": 2, "32": 4, "64": 8, "96": 12, "128": 16}
# Atomics: the type of the elements, where {} is their size, and the new value from the old one.
_ATOMICS = {
    "add": ("u{}", np.add),
    "sub": ("u{}", np.subtract),
    "xor": ("u{}", np.bitwise_xor),
    "or": ("u{}", np.bitwise_or),
    "smax": ("i{}", np.maximum),
    "umax": ("u{}", np.maximum),
    "swap": ("u{}", lambda old, given: given),
    "cmpswap": ("u{}", lambda old, given: np.where(old == given[1], given[:1], old)),
    "add_f32": ("f4", np.add),
    "pk_add_f16": ("f2", np.add),
}


class Global:
    def __init__(self, spaces):
        self.spaces = spaces

    def parts(self, wave, addresses, size, lanes):
        """For each allocation that `lanes` access: its bytes, those lanes, and their indices."""
        for start, data in self.spaces.items():
            inside = lanes & (addresses >= start) & (addresses + size <= start + data.size)
            if inside.any():
                yield data, inside, (addresses[inside] - start)[:, None] + np.arange(size)
                lanes = lanes & ~inside
        if lanes.any():
            wave.fail("the address is in no tensor")

    def read(self, wave, addresses, size, lanes):
        values = np.zeros((len(addresses), size), np.uint8)
        for data, inside, at in self.parts(wave, addresses, size, lanes):
            values[inside] = data[at]
        return values


class Lds:
    def __init__(self, size):
        self.data = np.full(size, 0xFF, np.uint8)  # NaN in every format.
        self.copies = np.zeros(size, np.int32)  # How many are on their way to each byte.
        self.atomics = 0

    def at(self, wave, addresses, size):
        indices = addresses[wave.active][:, None] + np.arange(size)
        if indices.size and indices.max() >= self.data.size:
            wave.fail("the address is outside the kernel's LDS")
        if not wave.op.source.is_direct_copy and self.copies[indices].any():
            wave.fail("a copy to these bytes is in flight")
        return indices


def _size(name):
    unit, times = re.search(r"_[ubis]?(byte|short|dword|\d+)(?:x(\d+))?(_|$)", name).groups()[:2]
    return _SIZES[unit] * int(times or 1)


def _bytes(wave, operand, size):
    """What each lane stores."""
    start = 2 * wave.op.name.endswith("d16_hi")
    return wave.rows(operand).T.copy().view(np.uint8)[:, start : start + size]


def _fill(wave, counter, operand, values):
    padded = np.zeros((LANES, 4 * operand.count), np.uint8)
    if re.search(r"_(sbyte|sshort|i8|i16)$", wave.op.name):
        padded[values[:, -1] > 127] = 0xFF
    padded[:, : values.shape[1]] = values
    wave.set_rows(operand, padded.view(np.uint32).T)
    wave.issue(counter, operand)


def _global_addresses(wave, op, operands):
    """Each lane's address, and whether it is in range."""
    if op.name.startswith("buffer"):
        offsets, descriptor, extra = operands
        descriptor = wave.scalar(descriptor)
        # LLVM counts on this sum wrapping: it puts a negative part of an offset in the register.
        offsets = wave.rows(offsets)[0].astype(np.int64) + op.number("offset") & WORD
        base, extent = descriptor % 2**48 + wave.scalar(extra), descriptor >> 64 & WORD
        return base + offsets, wave.active & (offsets < extent)
    offsets, base = operands
    words = wave.rows(offsets).astype(np.int64)
    offsets = words[0] | words[1] << 32 if len(words) > 1 else words[0]
    return offsets + wave.scalar(base) + op.number("offset"), wave.active


def _copy(wave, op):
    if wave.scalar(Operand(M0, 1)) == _NOWHERE:
        return wave.issue("vmcnt")
    size = _size(op.name)
    addresses, lanes = _global_addresses(wave, op, op.operands)
    values = wave.space.read(wave, addresses, size, lanes)
    start = wave.scalar(Operand(M0, 1)) % 2**18 + op.number("offset")
    at = wave.lds.at(wave, start + np.arange(LANES) * size, size)
    wave.lds.data[at] = values[wave.active]
    wave.lds.copies[at] += 1
    wave.issue("vmcnt", finish=lambda: np.subtract.at(wave.lds.copies, at, 1))


def _load(wave, op):
    addresses, lanes = _global_addresses(wave, op, op.operands[1:])
    _fill(wave, "vmcnt", op.operands[0], wave.space.read(wave, addresses, _size(op.name), lanes))


def _store(wave, op):
    operands, size = list(op.operands), _size(op.name)
    values = _bytes(wave, operands.pop(op.name.startswith("global")), size)
    addresses, lanes = _global_addresses(wave, op, operands)
    for data, inside, at in wave.space.parts(wave, addresses, size, lanes):
        data[at] = values[inside]
    wave.issue("vmcnt")


def _atomic(wave, op):
    name, returns = op.name.partition("_atomic_")[2], "sc0" in op.flags
    size, (dtype, update) = 8 if name.endswith("_x2") else 4, _ATOMICS[name.removesuffix("_x2")]
    dtype, (result, *_) = dtype.format(size), op.operands
    operands = op.operands[op.name.startswith("global") and returns :]
    source = operands.pop(op.name.startswith("global"))
    given, old = _bytes(wave, source, 16).view(dtype), np.zeros((LANES, size), np.uint8)
    addresses, lanes = _global_addresses(wave, op, operands)
    for data, inside, at in wave.space.parts(wave, addresses, size, lanes):
        for lane, where in zip(np.flatnonzero(inside), at, strict=True):
            old[lane] = data[where]
            data[where] = update(old[lane].view(dtype), given[lane]).view(np.uint8)
    wave.lds.atomics += 1
    _fill(wave, "vmcnt", result._replace(count=size // 4), old) if returns else wave.issue("vmcnt")


def _spill(wave, op):
    operands, size, loads = list(op.operands), _size(op.name), "load" in op.name
    register = operands.pop(not loads)
    start = wave.rows(operands[0])[0] + wave.scalar(operands[1]) + op.number("offset")
    at = np.arange(LANES)[:, None], start[:, None] + np.arange(size)
    if loads:
        return _fill(wave, "vmcnt", register, wave.scratch[at])
    wave.scratch[at] = np.where(
        wave.active[:, None], _bytes(wave, register, size), wave.scratch[at]
    )
    return wave.issue("vmcnt")


def _scalar_load(wave, op):
    result, *terms = op.operands
    address = np.array([sum(map(wave.scalar, terms)) + op.number("offset")])
    values = wave.space.read(wave, address, _size(op.name), np.array([True]))
    wave.set_scalar(result, int.from_bytes(values.tobytes(), "little"))
    wave.issue("lgkmcnt", result)


def _lds_places(wave, op, address):
    size, base = _size(op.name), wave.rows(address)[0].astype(np.int64)
    offsets = [op.number("offset")]
    if re.match("ds_(read|write)2", op.name):
        offsets = [
            op.number(f"offset{i}") * size * (64 if "st64" in op.name else 1) for i in (0, 1)
        ]
    return [wave.lds.at(wave, base + offset & WORD, size) for offset in offsets]


def _lds_read(wave, op):
    at = np.hstack(_lds_places(wave, op, op.operands[1]))
    values = np.zeros((LANES, at.shape[1]), np.uint8)
    values[wave.active] = wave.lds.data[at]
    if "_tr_" in op.name:  # Each 16 lanes read rows of 16 elements, and keep a column each.
        if not wave.active.all():
            wave.fail("some lanes are off")
        values = (
            values.reshape(4, -1, 16, 2 if "b16" in op.name else 1).swapaxes(1, 2).reshape(LANES, 8)
        )
    _fill(wave, "lgkmcnt", op.operands[0], values)


def _lds_write(wave, op):
    for at, source in zip(_lds_places(wave, op, op.operands[0]), op.operands[1:], strict=True):
        wave.lds.data[at] = _bytes(wave, source, at.shape[1])[wave.active]
    wave.issue("lgkmcnt")


def _lds_atomic(wave, op):
    if op.name != "ds_add_u32":  # That only counts, as in a histogram, and signals nothing.
        wave.release()
    *result, address, operand = op.operands
    (at,), given, old = _lds_places(wave, op, address), wave.rows(operand)[0], np.zeros(LANES, "u4")
    for lane, where in zip(np.flatnonzero(wave.active), at, strict=True):
        word = wave.lds.data[where[0] :][:4].view(np.uint32)
        old[lane] = word[0]
        word[:] = (word + 1) * (word < given[lane]) if "inc" in op.name else word + given[lane]
        wave.lds.atomics += 1
    _fill(wave, "lgkmcnt", *result, old[:, None].view(np.uint8)) if result else wave.issue(
        "lgkmcnt"
    )


def _permute(wave, op):
    result, address, source = op.operands
    picked = (wave.rows(source)[0] * wave.active)[
        (wave.rows(address)[0] + op.number("offset")) // 4 % LANES
    ]
    _fill(wave, "lgkmcnt", result, picked[:, None].view(np.uint8))


def _swizzle(wave, op):
    mode, *numbers = re.search(r"swizzle\((.*)\)", op.source.operands)[1].split(",")
    lanes = np.arange(LANES)
    if mode == "BITMASK_PERM":  # Each bit of the lane is 0, 1, preserved or inverted.
        letters = numbers[0].strip('"')
        kept, flipped = (int("".join("01"[x in on] for x in letters), 2) for on in ("pi", "1i"))
        source = lanes & (32 | kept) ^ flipped
    elif mode == "QUAD_PERM":
        source = lanes // 4 * 4 + np.array(numbers, int)[lanes % 4]
    elif mode == "BROADCAST":
        source = lanes - lanes % int(numbers[0]) + int(numbers[1])
    else:
        source = lanes ^ int(numbers[0]) - {"SWAP": 0, "REVERSE": 1}[mode]
    picked = (wave.rows(op.operands[1])[0] * wave.active)[source]
    _fill(wave, "lgkmcnt", op.operands[0], picked[:, None].view(np.uint8))


def _wait(wave, op):
    for counter in op.flags.keys() & wave.queues.keys():
        wave.wait(counter, op.number(counter))


_MEANINGS = {
    r"(buffer|global)_load_([us]byte|[us]short|dword(x\d)?)": _load,
    r"(buffer|global)_store_\w+": _store,
    r"(buffer|global)_atomic_\w+": _atomic,
    r"scratch_\w+": _spill,
    r"buffer_(inv|wbl2)": lambda wave, op: None,
    r"s_load_\w+": _scalar_load,
    r"ds_read(2|2st64)?_[bui]\d+(_tr_b(8|16))?": _lds_read,
    r"ds_write\w+": _lds_write,
    r"ds_(inc|add|add_rtn)_u32": _lds_atomic,
    r"ds_bpermute_b32": _permute,
    r"ds_swizzle_b32": _swizzle,
    r"s_waitcnt": _wait,
}


def meaning(op):
    """The function that runs `op`, if it is one of these."""
    if op.source.is_direct_copy:
        return _copy
    return next((run for name, run in _MEANINGS.items() if re.fullmatch(name, op.name)), None)
