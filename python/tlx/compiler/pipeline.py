"""TLX's stages: from Triton's IR with markers to its GPU IR, and the checks on what follows."""

from __future__ import annotations

import json
from typing import Any

from tlx.compiler import opt, probes, watchdog
from tlx.compiler.report import Report, tmem_buffers, tmem_table
from tlx.errors import ResourceError, SourceLine
from tlx.targets import Target

# The pipelines of tlx-opt that give each of the dialect's stages from the one before.
DIALECT_STAGES = {"tlx": "tlx-raise", "tlx-planned": "tlx-plan"}


def lower(text: str, target: Target) -> tuple[str, dict[str, Any]]:
    """A kernel's GPU IR, and the facts for its report, in one run of `tlx-opt`."""
    passes = [*DIALECT_STAGES.values()]
    if target.backend == "cuda" and (nanoseconds := watchdog.time_limit()):
        passes.append(f"tlx-watch-waits=nanoseconds={nanoseconds}")
    probed = target.backend == "cuda" and probes.setting()
    passes += ["tlx-report-resources", *([f"tlx-insert-probes={probed}"] if probed else [])]
    output = opt.run(text, [*passes, f"tlx-lower-{target.name}"])
    *reports, lowered = output.split("\n", 2 if probed else 1)  # Each pass's JSON is one line.
    facts = json.loads(reports[0])
    if probed:
        facts["probes"] = json.loads(reports[1])
    return lowered, facts


def check_tensor_memory(facts: dict[str, Any], target: Target) -> None:
    """Refuse a kernel that does not fit, at the line of its largest array."""
    total, buffers = facts.get("tmem_columns", 0), tmem_buffers(facts)
    if total > target.tmem_columns:
        raise ResourceError(
            f"the kernel needs {total} columns of tensor memory, but {target.name} has "
            f"{target.tmem_columns}; use fewer or smaller buffers, or alias them with reuse=\n"
            f"{tmem_table(buffers, total)}",
            max(buffers, key=lambda buffer: buffer.columns).where,
            code="resource.tensor_memory",
        )


def check_shared_memory(report: Report, kernel: SourceLine | None) -> None:
    """Refuse a kernel that does not fit, at the line of its largest buffer."""
    if report.shared_bytes <= report.shared_limit:
        return
    largest = max(report.buffers, key=lambda buffer: buffer.nbytes, default=None)
    raise ResourceError(
        f"the kernel needs {report.shared_bytes:,} bytes of shared memory, but {report.target} has "
        f"{report.shared_limit:,}; use fewer stages or smaller tiles, or alias with reuse=\n"
        f"{report.memory_table()}",
        largest.where if largest else kernel,
        code="resource.shared_memory",
    )


def warn_about_assembly(facts: dict[str, Any], kernel: SourceLine | None) -> None:
    """Pass on what ptxas did that costs speed."""
    for code, message in facts["warnings"].items():
        opt.issue_warning(message, kernel, code)
