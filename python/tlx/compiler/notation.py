"""Writes layouts in CuTe's notation, for `tlx.dump_layout`."""

from __future__ import annotations

from collections.abc import Sequence


def _modes(bases: Sequence[int]) -> tuple[str, str]:
    """The shape and stride of the modes that `bases` form; each doubling extends a mode."""
    modes: list[list[int]] = []
    for basis in bases:
        if modes and basis == modes[-1][0] * modes[-1][1]:
            modes[-1][0] *= 2
        else:
            modes.append([2, basis])
    extents, strides = (
        ",".join(f"_{n}" for n in part) for part in zip(*(modes or [[1, 0]]), strict=True)
    )
    return (f"({extents})", f"({strides})") if len(modes) > 1 else (extents, strides)


def _layout(parts: Sequence[Sequence[int]]) -> str:
    shapes, strides = zip(*map(_modes, parts), strict=True)
    return f"({','.join(shapes)}):({','.join(strides)})"


def register_layout(threads: Sequence[int], registers: Sequence[int]) -> str:
    """(thread, value) to row-major element offset, as `tlx.layout` takes it."""
    return _layout([threads, registers])


def shared_layout(shape: Sequence[int], bases: Sequence[int], padding: Sequence[int]) -> str:
    """Coordinates to memory offset. `bases` give the row-major index of each offset bit."""
    # A basis's highest bit is where it lies unswizzled; its lower bits are the swizzle.
    seen, plain = 0, []
    for basis in bases:
        plain.append(basis & ~seen)
        seen |= basis
    if any(bit.bit_count() != 1 for bit in plain):
        return f"offset bases {list(bases)} over {list(shape)}"
    offset_of = {index: 1 << bit for bit, index in enumerate(plain)}
    parts, stride = [], 1
    for extent in reversed(shape):
        parts.append([offset_of[stride << bit] for bit in range(extent.bit_length() - 1)])
        stride *= extent
    text = _layout(parts[::-1])
    flips = [(bit, basis ^ plain[bit]) for bit, basis in enumerate(bases) if basis != plain[bit]]
    if flips:
        source, low = flips[0][0], offset_of[flips[0][1] & -flips[0][1]].bit_length() - 1
        text = f"Swizzle<{len(flips)},{low},{source - low}> o {text}"
    pads = zip(padding[::2], padding[1::2], strict=True)
    return text + "".join(f", +{pad} every {interval}" for interval, pad in pads)
