"""TLX's stages: from Triton's IR with markers to its GPU IR, and the checks on what follows."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from tlx.compiler import jitter, opt, probes, scratch, watchdog
from tlx.compiler.report import build_report, tmem_buffers, tmem_table
from tlx.errors import ResourceError, SourceLine, warn_at
from tlx.host.backend import exchange
from tlx.host.version import TRITON
from tlx.targets import Target

# The pipelines of tlx-opt that give each of the dialect's stages from the one before.
DIALECT_STAGES = {"tlx": "tlx-raise", "tlx-planned": "tlx-plan"}
_NAMED_SCRATCH = 4  # Lines, in the error for too much shared memory.


class Contents(NamedTuple):
    """What a kernel's GPU IR holds, from `tlx-report-lowered`: first, how many ops of each kind."""

    dots: int
    dot_operands: int  # Tensors in the layout of one.
    linear_layouts: int  # Ops that give one or may come to, such as pins and reshapes.
    anchors: int  # Reshapes that only hold a layout in place.
    reductions: int
    async_copies: int
    looping_workers: int  # That wait for another region after their task.
    casts: int
    pin: int  # This and the next four have a mark of TLX's, such as `tlx.pin`.
    buffer_pointers: int
    enter: int
    rejoin: int
    recompute: int
    register_groups: int
    dot_k_bytes: list[int]  # Of each `tl.dot`; 0 if it has under 16 rows or columns.
    allocations: list[dict[str, Any]]  # Once Triton's allocator has run.

    @property
    def layout_repairs(self) -> list[str]:
        """The passes that mend the outcome of this Triton's layout passes."""
        is_exposed = self.linear_layouts and self.reductions and TRITON < (3, 8)
        return ["tlx-regroup-reductions"] * bool(is_exposed)


def lower(text: str, target: Target) -> tuple[str, Contents, dict[str, Any]]:
    """A kernel's GPU IR, what that holds, and the facts for its report, in one run of `tlx-opt`."""
    passes, reporters = [*DIALECT_STAGES.values()], ["resources"]
    ptx = target.has("ptx")
    if ptx and (nanoseconds := watchdog.time_limit()):
        passes += ["tlx-watch-values", f"tlx-watch-waits=nanoseconds={nanoseconds}"]
        reporters.insert(0, "checks")
    passes.append("tlx-report-resources")
    if ptx and (room := probes.setting()):
        passes.append(f"tlx-insert-probes={room}")
        reporters.append("probes")
    if ptx and (seed := jitter.seed()) is not None:
        passes.append(f"tlx-insert-jitter=seed={seed}")
    output = opt.run(text, [*passes, f"tlx-lower-{target.name}", "tlx-report-lowered"])
    *lines, contents, lowered = output.split("\n", len(reporters) + 1)  # A report is one line.
    reports = dict(zip(reporters, map(json.loads, lines), strict=True))
    facts = reports.pop("resources")
    checks = reports.pop("checks", {})
    if facts["watchdog"]:
        facts["watchdog"].update(checks)
    return lowered, Contents(**json.loads(contents)), facts | reports


def contents_of(text: str) -> Contents:
    """What the GPU IR `text` holds."""
    output = opt.run(text, ["tlx-report-lowered"], warn=False)
    return Contents(**json.loads(output.partition("\n")[0]))


def through(module: Any, *passes: str) -> Any:
    """A new module: `module` after these passes of tlx-opt. The old one is unusable afterwards."""
    return exchange.from_text(opt.run(exchange.generic_text(module), passes), module.context)


def is_instrumented(facts: dict[str, Any]) -> bool:
    """Whether the kernel holds code for debugging, which takes registers and time."""
    return bool(facts["watchdog"] or probes.setting() or jitter.seed() is not None)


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


def check_shared_memory(
    metadata: dict[str, Any], target: Target, ttgir: str, kernel: SourceLine | None
) -> None:
    """Refuse a kernel that does not fit: at its largest scratch, unless buffers alone overflow."""
    report = build_report(metadata, target)
    if (excess := report.shared_bytes - report.shared_limit) <= 0:
        return
    largest = max(report.buffers, key=lambda buffer: buffer.nbytes, default=None)
    where, advice = largest.where if largest else kernel, "use fewer stages or smaller tiles"
    storages = {b.storage: b.nbytes for b in sorted(report.buffers, key=lambda b: b.nbytes)}
    users, notes = scratch.users(ttgir, metadata), ""
    if users and (sum(storages.values()) <= report.shared_limit or users[0].nbytes >= excess):
        where = users[0].where or where
        advice = (
            f"this line takes {users[0].nbytes:,} bytes of scratch for {users[0].purpose}; "
            f"work on a smaller tile here, {advice}"
        )
        notes = "".join(
            "\n" + each.where.annotate(f"{each.nbytes:,} bytes of scratch for {each.purpose}")
            for each in users[1:_NAMED_SCRATCH]
            if each.where
        )
    raise ResourceError(
        f"the kernel needs {report.shared_bytes:,} bytes of shared memory, but {report.target} has "
        f"{report.shared_limit:,}; {advice}, or alias with reuse=\n{report.memory_table()}{notes}",
        where,
        code="resource.shared_memory",
    )


def refuse_lasting_spills(facts: dict[str, Any], kernel: SourceLine | None) -> None:
    """ptxas has corrupted such spills. Where debugging code may be their cause, only warn."""
    reason = (
        "ptxas spills values that the workers keep from one region of tasks to the next, and can "
        "corrupt those; give the workers more registers (num_regs=), use smaller tiles, or do the "
        "work in one region that no loop surrounds"
    )
    if not is_instrumented(facts):
        raise ResourceError(reason, kernel, code="resource.registers")
    warn_at(kernel, reason, "warning.spills")


def warn_about_assembly(facts: dict[str, Any], kernel: SourceLine | None) -> None:
    """Pass on what ptxas did that costs speed."""
    for code, message in facts["warnings"].items():
        warn_at(kernel, message, code)
