"""TLX's stages: from Triton's IR with markers to its GPU IR, and the checks on what follows."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from tlx.compiler import opt, watchdog
from tlx.compiler.report import Report
from tlx.errors import ResourceError, SourceLine
from tlx.targets import Target

# The pipelines of tlx-opt that give each of the dialect's stages from the one before.
DIALECT_STAGES = {"tlx": "tlx-raise", "tlx-planned": "tlx-plan"}


def lower(text: str, target: Target) -> tuple[str, dict[str, Any]]:
    """A kernel's GPU IR, and the facts for its report, in one run of `tlx-opt`."""
    with tempfile.TemporaryDirectory(prefix="tlx-") as folder:
        facts = Path(folder, "report.json")
        passes = [*DIALECT_STAGES.values()]
        if nanoseconds := watchdog.time_limit():
            passes.append(f"tlx-watch-waits=nanoseconds={nanoseconds}")
        passes += [f"tlx-report-resources=file='{facts}'", f"tlx-lower-{target.name}"]
        lowered = opt.run(text, passes)
        return lowered, json.loads(facts.read_text(encoding="utf-8"))


def check_shared_memory(report: Report, kernel: SourceLine | None) -> None:
    """Refuse a kernel that does not fit, at the line of its largest buffer."""
    if report.shared_bytes <= report.shared_limit:
        return
    largest = max(report.buffers, key=lambda buffer: buffer.nbytes, default=None)
    raise ResourceError(
        f"the kernel needs {report.shared_bytes:,} bytes of shared memory, but {report.target} has "
        f"{report.shared_limit:,}; use fewer stages or smaller tiles, or alias buffers with reuse=\n"
        f"{report.memory_table()}",
        largest.where if largest else kernel,
    )


def warn_about_assembly(report: Report, kernel: SourceLine | None) -> None:
    """Pass on what ptxas did that costs speed."""
    for message in report.warnings:
        opt.issue_warning(message, kernel)
