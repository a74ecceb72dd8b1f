"""Records TLX operations in Triton's IR.

Triton's builder cannot make foreign ops, so each becomes a *marker*: a call to an empty
function, whose attributes describe the op. `tlx-raise-markers` turns it into the real one.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir

from tlx.errors import CompileError, SourceLine
from tlx.host.emitter import Emitter
from tlx.host.frontend import generation
from tlx.host.values import Type, as_argument, from_handles
from tlx.targets import TARGETS

# The module attribute that tells a kernel with markers from an ordinary one.
USES_TLX = "tlx.kernel"

_ELEMENTS = {
    "fp16": "f16",
    "bf16": "bf16",
    "fp32": "f32",
    "fp64": "f64",
    "fp8e4nv": "f8E4M3FN",
    "fp8e5": "f8E5M2",
    "fp8e4b8": "f8E4M3FNUZ",
    "fp8e5b16": "f8E5M2FNUZ",
}


def element_name(dtype: tl.dtype) -> str:
    """MLIR's name for an element type."""
    return "ptr" if dtype.is_ptr() else _ELEMENTS.get(dtype.name, f"i{dtype.primitive_bitwidth}")


@dataclass(frozen=True)
class TaskContext:
    """The task being generated. Triton passes it on to callees, and compiles them once for each."""

    num_warps: int
    replica: int

    def mangle(self) -> str:
        return f"_W{self.num_warps}R{self.replica}"

    def initialize_callee(self, fn: Any, builder: Any) -> None:
        pass


def current_line(generator: Any, node: Any = None) -> SourceLine:
    """The line of `node`, or of what Triton's code generator is visiting."""
    line = getattr(node or generator.cur_node, "lineno", 1)
    return SourceLine(generator.file_name, generator.begin_line + line)


def _attribute(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, (list, tuple)):
        return f"{name} = array<i64{': ' if value else ''}{', '.join(map(str, value))}>"
    return f"{name} = {json.dumps(value)}"


class MarkerEmitter(Emitter):
    """Adds markers at the position of one of Triton's code generators."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self.semantic = generator.semantic
        options = generator.builder.options
        self.cluster = getattr(options, "ctas_per_cga", None) or (1, 1, 1)
        self.preferred_cluster = getattr(options, "preferred_ctas_per_cga", None)
        generator.module.set_attr(USES_TLX, generator.builder.get_int32_attr(1))
        if current := generation.current():
            current.has_markers = True
        problem = None
        if generator.is_gluon:
            problem = "TLX works in @triton.jit functions, not in Gluon"
        elif options.arch not in TARGETS:
            problem = f"TLX cannot compile for {options.arch}; it supports {', '.join(TARGETS)}"
        elif options.num_ctas != 1:
            problem = (
                f"num_ctas is {options.num_ctas}; TLX forms clusters with ctas_per_cga=(x, y, z)"
            )
        if problem:
            raise CompileError(problem, self.where(), code="compile.unsupported")
        self.target = TARGETS[options.arch]

    @property
    def num_warps(self) -> int:
        return int((self._generator.caller_context or self._generator.builder.options).num_warps)

    @property
    def replica_id(self) -> int | None:
        return getattr(self._generator.caller_context, "replica", None)

    def where(self) -> SourceLine:
        return current_line(self._generator)

    def apply(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        generator, keywords = self._generator, {key: as_argument(x) for key, x in kwargs.items()}
        return generator.call_Function(
            generator.cur_node, function, [*map(as_argument, args)], keywords
        )

    def to_tensor(self, value: Any, dtype: tl.dtype) -> tl.tensor:
        # Most arguments need no conversion, and Triton takes long to find that out.
        if isinstance(value, tl.tensor) and value.dtype is dtype:
            return value
        if isinstance(value, int) and dtype.is_int() and 0 <= value <= dtype.get_int_max_value():
            return self.semantic.scalar_constant(value, dtype)
        return super().to_tensor(value, dtype)

    def emit(self, op: str, operands: Sequence[Any], result: Any, attrs: dict[str, Any]) -> Any:
        builder = self._generator.builder
        if current := generation.current():
            current.ops.add(op)
        groups = [
            operand if isinstance(operand, tuple) else () if operand is None else (operand,)
            for operand in operands
        ]
        handles = [value.handle for group in groups for value in group]
        result_types: list[Any] = []
        if result is not None:
            result._flatten_ir_types(builder, result_types)
        self._locate()
        call = builder.call(self._declare([h.get_type() for h in handles], result_types), handles)

        present = {
            key: value for key, value in attrs.items() if value is not None and value is not False
        }
        fields = [_attribute(key, value) for key, value in present.items()]
        fields.append(_attribute("tlx.segments", [len(group) for group in groups]))
        if isinstance(result, Type):
            fields.append(f"tlx.result = {result.ir_type()}")
        call.set_attr("tlx.op", builder.get_string_attr(op))
        call.set_attr("tlx.attrs", builder.get_string_attr(f"{{{', '.join(fields)}}}"))
        if result is None:
            return None
        return from_handles(result, [call.get_result(i) for i in range(len(result_types))])

    def _locate(self) -> None:
        """Triton leaves its builder at a call's last argument, which may be on a later line."""
        generator, where = self._generator, self.where()
        builder, variable = generator.builder, generator.name_loc_as_prefix
        here = builder.create_loc(where.file, where.line, generator.cur_node.col_offset)
        builder.set_loc(builder.create_name_loc(variable, here) if variable else here)

    def _declare(self, inputs: list[Any], outputs: list[Any]) -> Any:
        """The empty function of this signature."""
        signature = repr(([str(ty) for ty in inputs], [str(ty) for ty in outputs]))
        name = "tlx_marker_" + hashlib.sha256(signature.encode()).hexdigest()[:12]
        module = self._generator.module
        if not module.has_function(name):
            # A builder with no insertion point, or the function would land inside the kernel.
            builder = ir.builder(self._generator.context)
            function_type = builder.get_function_ty(inputs, outputs)
            module.push_back(
                builder.get_or_insert_function(module, name, function_type, "private", True)
            )
        return module.get_function(name)
