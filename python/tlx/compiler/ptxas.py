"""Reads ptxas's log."""

from __future__ import annotations

import re
from typing import Any

_SERIALIZED = re.compile(
    r"wgmma\.mma_async instructions are serialized due to (.*?)(?: (?:in|for) the function|$)", re.M
)
_WAIT_ADDED = re.compile(r"(warpgroup\.wait|wgmma\.wait_group) is injected")
_SPLIT_DROPPED = re.compile(r"'setmaxnreg' ignored;? (.*?)\.?$", re.M)


def _number(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def facts(log: str) -> dict[str, Any]:
    """Registers, spills, and by its code a warning for each thing in `log` that costs speed."""
    spilled = _number(r"(\d+) bytes spill stores", log)
    warnings = {}
    if spilled:
        warnings["warning.spills"] = (
            f"ptxas spills {spilled} bytes of registers to memory; give the task with the largest "
            "tensors more registers (num_regs=), split them over more warps, or use smaller tiles"
        )
    if match := _SPLIT_DROPPED.search(log):
        warnings["warning.split_dropped"] = (
            f"ptxas dropped the register split ({match[1]}); raise num_regs of the task that asks "
            "for the fewest, and remove prints, asserts and debug=True"
        )
    if match := _SERIALIZED.search(log):
        warnings["warning.serialized"] = (
            f"ptxas serialized the dots, so none overlaps other work ({match[1]}); until its "
            "async_dot_wait, pass a result only to another dot, leave the task enough registers, "
            "and remove prints, asserts and debug=True"
        )
    elif _WAIT_ADDED.search(log):
        warnings["warning.serialized"] = (
            "ptxas serialized a dot by adding a wait, because its result is used in flight; until "
            "its async_dot_wait, pass a result only to another dot"
        )
    return {
        "registers": _number(r"Used (\d+) registers", log),
        "spill_bytes": spilled,
        "warnings": warnings,
    }
