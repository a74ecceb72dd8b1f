"""Routes kernels with markers through TLX's stages of Triton's NVIDIA back end."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from tlx.compiler import notation, pipeline, ptxas, sass
from tlx.errors import CompileError, SourceLine
from tlx.host.backend import exchange, stages, stderr
from tlx.host.backend.disassembly import disassemble
from tlx.host.backend.nvidia_passes import optimize_for_nvidia, stock_ttgir_as
from tlx.host.backend.stages import Stage
from tlx.host.frontend.markers import USES_TLX
from tlx.host.patching import temporarily
from tlx.targets import TARGETS

_REGISTER_OPERAND = re.compile(r"wgmma\.mma_async[^;]*\}, \{")


class Compilation:
    """TLX's part in compiling one kernel. Each method wraps the stock stage of its name."""

    def __init__(self, options: Any) -> None:
        self.options = options
        self.uses_tlx = False
        self.may_be_refused = False
        self.may_hold_operands = False  # Whether a dot's operand may be in registers.
        self.workers_loop = False  # Whether a worker waits for another region after its task.
        self.where: SourceLine | None = None

    def ttgir(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        self.uses_tlx = module.get_int_attr(USES_TLX) is not None
        options, target = self.options, TARGETS.get(self.options.arch)
        if not self.uses_tlx and target and target.lowered_as:
            return stock_ttgir_as(module, metadata, options, TARGETS[target.lowered_as], target)
        if not (self.uses_tlx and target):
            return stock(module, metadata)
        lowered_as = TARGETS[target.lowered_as or target.name]
        marked = exchange.to_text(module, lowered_as.name, options.num_warps, options.maxnreg)
        text, contents, facts = pipeline.lower(marked, lowered_as)
        self.where = SourceLine(**facts.pop("kernel"))
        pipeline.check_tensor_memory(facts, target)
        # Only Triton's alignment analysis can tell whether such a copy is possible.
        self.may_be_refused = contents.async_copies > 0
        self.workers_loop = contents.looping_workers > 0
        module = exchange.from_text(text, module.context)
        num_stages = None if facts["buffers"] or facts["tasks"] else options.num_stages
        optimize_for_nvidia(module, target, contents.dots > 0, num_stages)
        dumps = facts.pop("layouts")
        notation.report(module, options.arch, dumps)
        late = []
        if contents.pin or contents.anchors or any("compared" in dump for dump in dumps):
            late.append("tlx-erase-scaffolding")
        late += contents.layout_repairs
        self.may_hold_operands = target.has("wgmma") and contents.dot_operands > 0
        if self.may_hold_operands:
            late.append("tlx-keep-dot-operands")
        if late:
            module = pipeline.through(module, *late)
        facts["launch_warps"] = options.num_warps  # Triton adds the workers to its own figure.
        descriptors = module.get_tensordesc_metadata()
        for descriptor, box in zip(descriptors, facts.pop("boxes", ()), strict=False):
            descriptor["block_size"] = box or descriptor["block_size"]
        metadata.update(tlx=facts, tensordesc_meta=descriptors)
        return module

    def llir(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        if not self.uses_tlx:
            return stock(module, metadata)
        ttgir = module.str()  # The stage lowers the module in place.
        are_assigned = module.get_int_attr(stages.TOTAL_WARPS) is not None
        explained = stderr.as_compile_error() if self.may_be_refused else contextlib.nullcontext()
        with temporarily(stages.warps_are_assigned, are_assigned), explained:
            result = stock(module, metadata)
            if are_assigned and not stages.dispatches_workers(module):
                # Triton erased every region, as empty or never reached, and with them the branch
                # that keeps the workers' warps from running the kernel's body a second time.
                module = exchange.from_text(ttgir, module.context)
                exchange.set_integers(module, {stages.TOTAL_WARPS: self.options.num_warps})
                result = stock(module, metadata)
        pipeline.check_shared_memory(metadata, TARGETS[self.options.arch], ttgir, self.where)
        return result

    def ptx(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        # Comments name the source file, and ptxas reads only ASCII.
        text = stock(module, metadata).encode("ascii", "backslashreplace").decode()
        if self.uses_tlx:
            self._check_ptx_version(text)
        cluster = getattr(self.options, "ctas_per_cga", None)
        if not cluster:
            return text
        # With this directive the stock launcher starts clusters. No IR of Triton's carries it.
        directive = f".reqnctapercluster {', '.join(map(str, cluster))}\n"
        if self.options.preferred_ctas_per_cga:  # It would fix their size; the launch gives both.
            directive = ".explicitcluster\n"
        return re.sub(r"^(?=\.(?:req|max)ntid)", directive, text, count=1, flags=re.MULTILINE)

    def _check_ptx_version(self, text: str) -> None:
        """Triton writes the newest that its ptxas reads."""
        target, version = TARGETS[self.options.arch], re.findall(r"\.version (\S+)", text)[0]
        if float(version) < target.min_ptx:
            raise CompileError(
                f"{target.name} needs PTX {target.min_ptx}, and this Triton's ptxas reads "
                f"{version}; install Triton 3.7 or later",
                self.where,
                "compile.unsupported",
            )

    def _check_machine_code(self, binary: bytes, facts: dict[str, Any], spills: bool) -> None:
        try:
            program = sass.Program(disassemble(binary, with_lines=True))
        except CompileError:
            if self.may_hold_operands:
                raise
            # The disassembler is older than the chip, so any spill may be a lasting one.
            pipeline.refuse_lasting_spills(facts, self.where)
            return
        sass.check_dot_operands(program)
        sass.check_dot_descriptors(program)
        if spills and sass.spills_across_regions(program):
            pipeline.refuse_lasting_spills(facts, self.where)

    def cubin(self, stock: Stage, ptx: Any, metadata: dict[str, Any]) -> Any:
        logs: list[str] = []
        with temporarily(stages.ptxas_logs, logs):
            binary = stock(ptx, metadata)
        metadata["tlx"] = {**metadata.get("tlx", {}), **ptxas.facts("".join(logs))}
        check_operands = self.may_hold_operands and _REGISTER_OPERAND.search(ptx)
        check_spills = self.workers_loop and metadata["tlx"]["spill_bytes"]
        if check_operands or check_spills:
            self._check_machine_code(binary, metadata["tlx"], bool(check_spills))
        if self.uses_tlx and not pipeline.is_instrumented(metadata["tlx"]):
            pipeline.warn_about_assembly(metadata["tlx"], self.where)
        return binary
