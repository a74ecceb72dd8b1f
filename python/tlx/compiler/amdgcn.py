"""Reads a kernel's registers and spills from the metadata in AMD's assembly."""

from __future__ import annotations

import re
from typing import Any

_REGISTER_BYTES = 4


def moves_in_loops(assembly: str) -> int:
    """How many instructions in loops only move a value to or from an AGPR."""
    blocks = re.split(r"^(?=\.LBB|; %bb)", assembly, flags=re.M)
    return sum(block.count("v_accvgpr_") for block in blocks if re.search(r"Loop:? Header", block))


def facts(assembly: str) -> dict[str, Any]:
    """The fields of the report that the assembly gives. `registers` counts VGPRs and AGPRs."""
    fields = dict(re.findall(r"^\s+\.(vgpr_count|vgpr_spill_count):\s+(\d+)", assembly, re.M))
    spilled = int(fields.get("vgpr_spill_count", 0)) * _REGISTER_BYTES
    advice = f"{spilled} bytes of registers a thread are spilled; use smaller tiles or more waves"
    return {
        "registers": int(fields.get("vgpr_count", 0)),
        "spill_bytes": spilled,
        "warnings": {"warning.spills": advice} if spilled else {},
    }
