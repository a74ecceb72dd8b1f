"""The GPUs that TLX compiles for and simulates, from `targets.json`, which tlx-opt reads too.

Code asks what a target can do, with `Target.has` or `having`, and never compares its name.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any, NamedTuple

_TABLE = json.loads(resources.files("tlx").joinpath("targets.json").read_text())


class Chip(NamedTuple):
    """The product that the simulator models, for how many CTAs run at once."""

    name: str = "a GPU"
    sms: int = 1
    warps: int = 0  # This and the rest are for one SM.
    ctas: int = 1
    shared_bytes: int = 0
    reserved_bytes: int = 0  # Of shared memory, for each CTA.
    tensor_flops: int = 0  # In one cycle, on dense 16-bit operands. For `tlx profile`.


@dataclass(frozen=True)
class Target:
    """The facts about a GPU that the language, the passes and the simulator go by."""

    name: str
    backend: str  # Triton's name for the vendor's compiler.
    arch: int | str  # Triton's name for the chip.
    warp_size: int
    shared_bytes: int  # The most that one CTA can use.
    tmem_columns: int = 0  # Of tensor memory.
    registers: int = 0  # Of 32 bits, that one CTA can hold.
    mfma_version: int = 0
    lowering: str = ""  # Its ops are lowered by the pass `tlx-lower-to-<lowering>`.
    capabilities: frozenset[str] = frozenset()
    chip: Chip = field(default_factory=Chip)
    min_ptx: float = 0  # The version of PTX that it needs, if some Triton's ptxas is older.
    min_triton: int = 6  # The first release, 3.x, that compiles for it.
    variant_of: str = ""  # A target with the same lowering, whose tests stand for this one's.
    runs_on: str = ""  # Another GPU that has its instructions, for `TLX_RUN_AS`.
    lowered_as: str = ""  # Under `TLX_RUN_AS`, the target whose code this GPU runs.

    def has(self, capability: str) -> bool:
        """Whether it has one of the capabilities that the table describes, such as "tma"."""
        if capability not in _TABLE["capabilities"]:
            raise KeyError(f"targets.json describes no capability {capability!r}")
        return capability in self.capabilities


def _target(name: str, capabilities: list[str], chip: dict[str, Any], **fields: Any) -> Target:
    return Target(name, capabilities=frozenset(capabilities), chip=Chip(**chip), **fields)


TARGETS = {name: _target(name, **record) for name, record in _TABLE["targets"].items()}
DEFAULT_TARGET: str = _TABLE["default"]


def _run_as(name: str) -> Target:
    """The GPU that can run the code of the target `name`, cut down to what that target has."""
    if name not in (possible := [each.name for each in TARGETS.values() if each.runs_on]):
        raise ValueError(f"TLX_RUN_AS is {name!r}; it must be {' or '.join(possible)}, or unset")
    guest = TARGETS[name]
    host = TARGETS[guest.runs_on]
    common = guest.capabilities & {*host.capabilities, "mma_sync"}
    return replace(host, capabilities=common, shared_bytes=guest.shared_bytes, lowered_as=name)


if RUN_AS := os.environ.get("TLX_RUN_AS", ""):
    _host = _run_as(RUN_AS)
    TARGETS[_host.name] = _host


def having(*capabilities: str) -> frozenset[str]:
    """The names of the targets that have any of `capabilities`."""
    return frozenset(name for name, target in TARGETS.items() if any(map(target.has, capabilities)))


def target_named(name: str) -> Target:
    """The target called `name`, such as "sm90"."""
    if name not in TARGETS:
        raise ValueError(f"TLX has no target {name!r}; it supports {', '.join(TARGETS)}")
    return TARGETS[name]


# For users' code. TLX's own asks for a capability.
SM90, SM100, GFX942, GFX950 = (TARGETS[name] for name in ("sm90", "sm100", "gfx942", "gfx950"))
HOPPER, BLACKWELL, CDNA4 = having("wgmma"), having("tcgen05"), having("wide_lds_reads")
NVIDIA, AMD, EVERYWHERE = having("ptx"), having("amdgcn"), frozenset(TARGETS)
