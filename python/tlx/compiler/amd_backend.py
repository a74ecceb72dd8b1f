"""Routes kernels with markers through TLX's stages of Triton's AMD back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tlx.compiler import amdgcn, mfma_hazards, notation, opt, pipeline, watchdog
from tlx.errors import CompileError, SourceLine, warn_at
from tlx.host.backend import amd_options, amd_passes, exchange, stages, stderr
from tlx.host.backend.stages import Stage
from tlx.host.frontend.markers import USES_TLX
from tlx.host.patching import temporarily
from tlx.host.version import TRITON
from tlx.targets import TARGETS, having

_NARROW_COPY = (
    "a copy straight to LDS moves 4 or 16 bytes a lane, and these addresses are not known to be "
    "that contiguous and aligned in the buffer's order, with a mask constant over that width; add "
    "tl.multiple_of and tl.max_contiguous hints, leave the buffer's layout to be inferred, or use "
    "tl.load and tlx.local_store"
)
_STAGED_COPY = (
    "these pointers and their mask do not allow a copy straight to LDS, of 4 or 16 aligned bytes a "
    "lane, so this async_load goes through registers and waits for its data; add tl.multiple_of "
    "and tl.max_contiguous hints where they hold"
)
_MOVING_SLICE = (
    "tlx.extract_slice: in this layout, data would have to change threads; take a block of "
    "whole tiles of all the waves, or go through a buffer"
)
_STALE_CONVERSIONS = (
    "Triton 3.6 converts FP8 as the first AMD target of the process does, and {} lacks those "
    "instructions; compile for each AMD target in its own process, or use Triton 3.7 or later"
)
# What to say in place of an error of Triton's that holds the key.
_ADVICE = {
    "ttg.async_copy_global_to_local": _NARROW_COPY,
    "amdg.buffer_load_to_local": _NARROW_COPY,
    "No source register holds": _MOVING_SLICE,
    "between source and destination layout": _MOVING_SLICE,
}


class _Lowered(Exception):
    """Ends a run of Triton's `llir` stage once `args[0]` is in the LLVM dialect."""


class Compilation:
    """TLX's part in compiling one kernel. A method named for a stage wraps the stock one."""

    def __init__(self, options: Any) -> None:
        self.options = options
        self.uses_tlx = False
        self.where: SourceLine | None = None
        self.context: Any = None
        self.has_direct_copies = False
        # Finishes the ttgir stage anew, with the `async_load`s of some lines through registers.
        self.restage: Callable[[list[int]], Any] | None = None
        self.refused_copies: list[SourceLine | None] = []
        self.copies: list[str] = []  # The kernel in the LLVM dialect, for other warp counts.
        self.is_lowering_a_copy = False
        self.late_passes: list[str] = []  # For the LLVM dialect.
        self.launch: dict[str, int] = {}  # What those change about the launch.

    def ttir(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        target = TARGETS.get(self.options.arch)
        if target and module.get_int_attr(USES_TLX) is not None and (3, target.min_triton) > TRITON:
            reason = f"TLX needs Triton 3.{target.min_triton} or later to compile for {target.name}"
            raise CompileError(reason, code="compile.unsupported")
        module = stock(module, metadata)
        grouped = getattr(self.options, "enable_sched_group_barrier_scheduler", False)
        if module.get_int_attr(USES_TLX) is not None:
            per_load = self.options.sched_group_barrier_mfma_per_dwordx4 if grouped else None
            size = self.options.matrix_instr_nonkdim
            exchange.set_integers(module, {"tlx.mfma_size": size, "tlx.mfma_per_load": per_load})
        elif grouped:
            warn_at(None, "enable_sched_group_barrier_scheduler is ignored: the kernel uses no TLX")
        return module

    def ttgir(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        self.uses_tlx = module.get_int_attr(USES_TLX) is not None
        if not self.uses_tlx:
            return stock(module, metadata)
        options, self.context = self.options, module.context
        marked = exchange.to_text(module, options.arch, options.num_warps, None)
        text, contents, facts = pipeline.lower(marked, TARGETS[options.arch])
        self.where = SourceLine(**facts.pop("kernel"))
        if watchdog.time_limit():
            warn_at(self.where, f"{options.arch} has no watchdog; use tlx.simulate")
        with stderr.as_compile_error(_ADVICE):
            module = exchange.from_text(text, self.context)
            pipeline_loops = not (facts["buffers"] or facts["tasks"])
            amd_passes.choose_layouts(module, options, pipeline_loops, contents.dot_k_bytes)
            if facts["buffers"] or contents.pin or contents.buffer_pointers:
                module = pipeline.through(module, "tlx-fit-buffer-accesses")
            amd_passes.remove_conversions(module)
        notation.report(module, options.arch, facts.pop("layouts"))
        self.has_direct_copies = contents.async_copies > 0
        text = exchange.generic_text(module)
        if self.has_direct_copies:
            self.restage = functools.partial(self._finish, text, contents)
        module = self._finish(text, contents)
        if contents.rejoin:
            copy = exchange.from_text(module.str(), self.context)
            amd_passes.mark_scratch(copy, options)
            opt.run(exchange.generic_text(copy), ["tlx-check-stages"])
        is_cdna = TARGETS[options.arch].has("mfma")
        self.late_passes += ["tlx-recompute-addresses"] * (contents.recompute > 0)
        self.late_passes += ["tlx-dispatch-workers"] * (contents.enter > 0)
        self.late_passes += ["tlx-pin-barrier-waits"] * (TRITON < (3, 9) and is_cdna)
        self.late_passes += ["tlx-group-registers"] * (contents.register_groups > 0)
        facts["launch_warps"] = options.num_warps
        metadata.update(tlx=facts, tensordesc_meta=module.get_tensordesc_metadata())
        return module

    def _finish(self, text: str, contents: Any, staged_lines: Sequence[int] = ()) -> Any:
        """Choose the instructions for the accesses of a module whose layouts are final."""
        staged = f"=staged-lines={','.join(map(str, staged_lines))}" * bool(staged_lines)
        with stderr.as_compile_error(_ADVICE):
            late = "tlx-erase-scaffolding", *contents.layout_repairs, "tlx-select-amd-ops" + staged
            text = opt.run(text, late)
            module = exchange.from_text(text, self.context)
            # Triton's pass that splits pointers into a base and offsets fails on these.
            unsplittable = contents.buffer_pointers or contents.casts or contents.enter
            amd_passes.finish(module, self.options, split_pointers=not unsplittable)
            if self.has_direct_copies:
                unmask = "tlx-unmask-copies" + "=counts-skipped" * (TRITON < (3, 8))
                module = pipeline.through(module, unmask)
        return module

    def llir(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> Any:
        with temporarily(stages.amd_lowering, self):
            if not self.uses_tlx:
                return stock(module, metadata)
            staged: list[SourceLine] = []
            while True:
                ttgir = module.str()  # The stage lowers the module in place.
                try:
                    with stderr.as_compile_error(_ADVICE):
                        self._lower_copies(stock, module, metadata)
                        result = stock(module, metadata)
                    break
                except CompileError as error:
                    # Only Triton's lowering knows which copies it can prove wide enough.
                    is_new = error.reason == _NARROW_COPY and error.where not in staged
                    if not (is_new and error.where and self.restage):
                        raise
                    staged.append(error.where)
                    self.refused_copies, self.copies = [], []
                    module = self.restage([where.line for where in staged])
        for where in staged:
            warn_at(where, _STAGED_COPY, "warning.synchronous")
        metadata.update(self.launch)
        pipeline.check_shared_memory(metadata, TARGETS[self.options.arch], ttgir, self.where)
        return result

    def _lower_copies(self, stock: Stage, module: Any, metadata: dict[str, Any]) -> None:
        """See lib/Conversion/AMD/MergeLowerings.cpp."""
        counts = {task["num_warps"] for task in metadata["tlx"]["tasks"]}
        self.is_lowering_a_copy = True
        for count in sorted(counts - {self.options.num_warps}) if TRITON < (3, 9) else ():
            copy = exchange.from_text(module.str(), self.context)
            exchange.set_integers(copy, {"ttg.num-warps": count})
            try:
                stock(copy, dict(metadata))
            except _Lowered as lowered:
                self.copies.append(self._without_aliases(lowered.args[0]))
        self.is_lowering_a_copy = False

    def _without_aliases(self, module: Any) -> str:
        """The text of `module`, in a form that can share a file with another."""
        return opt.run(exchange.generic_text(module, self.context), ["mlir-print-local-scope"])

    def finish_llvm_dialect(self, module: Any) -> Any:
        if self.is_lowering_a_copy:
            raise _Lowered(module)
        if self.has_direct_copies:
            module.walk(self._note_refused_copy)
        if self.refused_copies:
            raise CompileError(_NARROW_COPY, self.refused_copies[0], code="compile.lowering")
        if not self.late_passes:
            return module
        if self.copies:
            text = "\n".join([self._without_aliases(module), *self.copies])
        else:
            text = exchange.generic_text(module, self.context)
        module = exchange.from_text(opt.run(text, self.late_passes), self.context)
        self.launch["shared"] = module.get_int_attr("ttg.shared")
        if total := module.get_int_attr(stages.TOTAL_WARPS):
            self.launch["num_warps"] = total
        return module

    def _note_refused_copy(self, op: Any) -> None:
        """Triton leaves such a copy in the module, without a word."""
        if op.get_name() == "amdg.buffer_load_to_local":
            self.refused_copies.append(exchange.line_of(op.get_result(0)))

    def function_attributes(self) -> dict[str, str]:
        """Those that older Tritons do not add."""
        attributes = dict(getattr(self.options, "llvm_fn_attrs", ()))
        if total := self.launch.get("num_warps"):
            attributes["amdgpu-flat-work-group-size"] = f"1,{total * self.options.warp_size}"
        return attributes

    def _assembly(
        self, stock: Stage, llvm_ir: Any, metadata: dict[str, Any], switches: list[str]
    ) -> str:
        """LLVM ends the process over attributes that it cannot meet, so a child tries first."""
        if attributes := amd_options.risky_attributes(self.options):
            done = amd_options.generate_in_child(switches, llvm_ir, self.options)
            if done.returncode:
                lines = done.stderr.splitlines()
                said = next((x for x in lines if "error" in x.lower()), "it crashes")
                reason = f"LLVM cannot compile this kernel with {attributes} ({said}); change "
                raise CompileError(reason + "llvm_fn_attrs", self.where, "compile.launch")
            if switches:
                metadata["name"] = amd_options.kernel_name(llvm_ir)
                return done.stdout
        return str(stock(llvm_ir, metadata))

    def _with_sums_in_vgprs(self, text: str, llvm_ir: str) -> tuple[str, list[str]]:
        """The better assembly, and its switches. This LLVM puts each MFMA's result into AGPRs, from
        which all other arithmetic must copy it."""
        switches = [amd_options.SUMS_IN_VGPRS]
        other = amd_options.assembly_with(switches, llvm_ir, self.options) or text
        costs = [(amdgcn.facts(x)["spill_bytes"], amdgcn.moves_in_loops(x)) for x in (other, text)]
        return (other, switches) if costs[0] < costs[1] else (text, [])

    def amdgcn(self, stock: Stage, llvm_ir: Any, metadata: dict[str, Any]) -> Any:
        is_older = self.options.arch in having("mfma") - having("wide_lds_reads")
        if is_older and TRITON < (3, 7) and "@llvm.amdgcn.cvt.scalef32" in llvm_ir:
            reason = _STALE_CONVERSIONS.format(self.options.arch)
            raise CompileError(reason, self.where, "compile.unsupported")
        honoured = amd_options.needed_switches(self.options)
        text = self._assembly(stock, llvm_ir, metadata, honoured)
        if self.uses_tlx and TRITON < (3, 7) and not honoured and amdgcn.moves_in_loops(text):
            text, honoured = self._with_sums_in_vgprs(text, llvm_ir)
        for name, switch in amd_options.llvm_switches(self.options, self.uses_tlx).items():
            changed = amd_options.assembly_with([*honoured, switch], llvm_ir, self.options)
            if changed is None or changed == text:
                outcome = "refuses it" if changed is None else "makes the same code without it"
                warn_at(self.where, f"{name} has no effect: this Triton's LLVM {outcome}")
            else:
                text = changed
                honoured.append(switch)
        metadata["tlx"] = {**metadata.get("tlx", {}), **amdgcn.facts(text)}
        if self.uses_tlx:
            if TARGETS[self.options.arch].has("mfma"):
                text = mfma_hazards.with_wait_states(text, self.options.arch)
            pipeline.warn_about_assembly(metadata["tlx"], self.where)
        return text
