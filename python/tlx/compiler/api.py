"""`tlx.compile`: a kernel's IR and resources, with no GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tlx.compiler import launch_checks, opt
from tlx.compiler.pipeline import DIALECT_STAGES
from tlx.compiler.report import Report, build_report
from tlx.errors import CompileError
from tlx.host import offline
from tlx.host.frontend.functions import definition_line
from tlx.targets import DEFAULT_TARGET, Target, target_named


class _Stages(Mapping[str, str]):
    """Each stage's text. The dialect's stages and the disassembly are made when first read."""

    def __init__(self, kernel: Any, target: Target) -> None:
        self._kernel, self._target = kernel, target
        own = DIALECT_STAGES if offline.uses_tlx(kernel) else ()
        assembly = ("amdgcn",) if target.has("amdgcn") else ("ptx", "sass")
        self._names = ("ttir", *own, "ttgir", "llir", *assembly)
        self._texts: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(f"there is no stage {name!r}, only {', '.join(self._names)}")
        if name not in self._texts:
            self._texts[name] = self._make(name)
        return self._texts[name]

    def _make(self, name: str) -> str:
        if name not in DIALECT_STAGES:
            return offline.stage_text(self._kernel, name)
        passes = list(DIALECT_STAGES.values())[: list(DIALECT_STAGES).index(name) + 1]
        return opt.run(offline.marked_ir(self._kernel), passes, locations=False, warn=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True)
class Compiled:
    """What `tlx.compile` gives.

    Attributes:
        ir: Text by stage, in order: "ttir", "tlx", "tlx-planned", "ttgir", "llir", and then
            "ptx" and "sass" on NVIDIA or "amdgcn" on AMD.
        report: Shared memory by buffer, registers by task, and spills.
        binary: The GPU's object file.
        kernel: Triton's `CompiledKernel`.
    """

    ir: Mapping[str, str]
    report: Report
    binary: bytes = field(repr=False)
    kernel: Any


def compile(
    kernel: Any, /, *example_args: Any, target: str = DEFAULT_TARGET, **meta: Any
) -> Compiled:
    """Compile a `@triton.jit` kernel for `target` as a launch with these arguments would.

    Nothing runs, and no GPU is needed. Tensors may be on any device, and a dtype of torch's or
    Triton's stands for an aligned pointer. `meta` holds constexprs and launch options such as
    `num_warps`. An autotuned kernel is compiled in its first config, with `meta` taking precedence.
    """
    return compile_launch(target_named(target), kernel, example_args, meta)


def compile_launch(
    target: Target, kernel: Any, args: Sequence[Any], meta: Mapping[str, Any]
) -> Compiled:
    """The same, for keywords that may have any name."""
    launch = offline.Launch.of(target, kernel, args, meta)
    if target.has("tma") and (problem := launch_checks.problem_among([*args, *meta.values()])):
        raise CompileError(problem, definition_line(launch.source.fn), "compile.argument")
    compiled = launch.compile()
    report = build_report(offline.metadata_of(compiled), target)
    return Compiled(_Stages(compiled, target), report, compiled.kernel, compiled)
