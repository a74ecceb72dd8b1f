"""The GPUs that TLX compiles for and simulates."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The facts about a GPU that the language checks kernels against."""

    name: str
    backend: str  # Triton's name for the vendor's compiler.
    arch: int | str  # Triton's name for the chip.
    warp_size: int
    shared_bytes: int  # The most that one CTA can use.
    tmem_columns: int = 0  # Of tensor memory.


SM90 = Target("sm90", "cuda", 90, 32, 232_448)
SM100 = Target("sm100", "cuda", 100, 32, 232_448, tmem_columns=512)
GFX942 = Target("gfx942", "hip", "gfx942", 64, 65_536)
GFX950 = Target("gfx950", "hip", "gfx950", 64, 163_840)

TARGETS = {target.name: target for target in (SM90, SM100, GFX942, GFX950)}

# Sets of target names, for saying where a primitive exists.
HOPPER = frozenset({"sm90"})
BLACKWELL = frozenset({"sm100"})
NVIDIA = HOPPER | BLACKWELL
CDNA4 = frozenset({"gfx950"})
AMD = CDNA4 | {"gfx942"}
EVERYWHERE = frozenset(TARGETS)


def target_named(name: str) -> Target:
    """The target called `name`, such as "sm90"."""
    if name not in TARGETS:
        raise ValueError(f"TLX has no target {name!r}; it supports {', '.join(TARGETS)}")
    return TARGETS[name]
