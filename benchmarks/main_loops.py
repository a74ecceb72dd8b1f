"""Counts the instructions in the main loops of some tutorials, beside the same kernels in Gluon.

It needs no GPU. It fails if a loop has over 1.05 times Gluon's instructions, or if ours spills.
"""

import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gluon_twins as twins
import tlx
import torch
import triton
from tlx.host.backend.disassembly import disassemble
from tlx.host.offline import Launch
from tlx.targets import TARGETS
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

TUTORIALS = Path(__file__).parents[1] / "tutorials"
MAX_RATIO = 1.05
# A label; or an instruction of either vendor, with its operands.
_LINE = re.compile(
    r"^(\.L\w+):|^(?:\t|\s+/\*\w+\*/\s+(?:@!?\w+ )?)([a-zA-Z][\w.]*)(.*)", re.MULTILINE
)


def loop_with(assembly: str, wanted: str) -> list[str]:
    """The opcodes of the shortest loop that holds one that starts with `wanted`."""
    opcodes, labels, loops = list[str](), dict[str, int](), []
    for label, opcode, operands in _LINE.findall(assembly):
        if label:
            labels[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        goal = re.search(r"\.L\w+", operands)
        # ptxas puts the retries of a wait after the kernel's end. Their jump back is no loop.
        is_return = [x.partition(".")[0] for x in opcodes[-3:]] == ["SYNCS", "BRA", "BRA"]
        if goal and goal[0] in labels and not is_return and re.match("BRA|s_c?branch", opcode):
            loops.append(opcodes[labels[goal[0]] :])
    return min((loop for loop in loops if any(x.startswith(wanted) for x in loop)), key=len)


def _tutorial(number: int, kernel: str) -> Any:
    (path,) = TUTORIALS.glob(f"{number}_*.py")
    return runpy.run_path(str(path))[kernel]


def _gluon(kernel: Any, *args: Any, target: str, **options: Any) -> str:
    """The assembly of a Gluon kernel, with its arguments specialized as in a launch."""
    launch = Launch.of(TARGETS[target], kernel, args, options)
    given = launch.source
    source = GluonASTSource(kernel, given.signature, given.constants, given.attrs)
    made = triton.compile(source, target=launch.gpu, options=vars(launch.options)).asm
    return str(made["amdgcn"]) if "amdgcn" in made else disassemble(made["cubin"])


def pairs() -> Iterator[tuple[str, tlx.Compiled, str, dict[str, str]]]:
    """A title, our kernel, Gluon's assembly, and an opcode that marks each named loop."""
    matrix = torch.empty(1024, 1024, dtype=torch.float16)
    for target in ("gfx942", "gfx950"):
        args, direct = (*[matrix] * 4, 1024, 0.1), target == "gfx950"
        ours = tlx.compile(_tutorial(23, "attention_kernel"), *args, 128, 128, 64, target=target)
        layouts = tuple(map(gl.constexpr, twins.attention_layouts(direct)))
        theirs = _gluon(twins.amd_attention, *args, direct, layouts, target=target)
        yield "Attention", ours, theirs, {"": "v_mfma"}

    args, options = (*[matrix] * 3, 1024, 1024, 1024), {"target": "gfx950", "num_warps": 8}
    ours = tlx.compile(_tutorial(21, "matmul_kernel"), *args, 256, 128, 64, 3, **options)
    theirs = _gluon(
        twins.amd_matmul, *args, tuple(map(gl.constexpr, twins.matmul_layouts())), **options
    )
    yield "GEMM", ours, theirs, {"": "v_mfma"}

    blocks = [128, 64], [64, 256], [128, 64]
    descs = [TensorDescriptor.from_tensor(matrix, block) for block in blocks]
    ours = tlx.compile(_tutorial(10, "matmul_kernel"), *descs, 1024, 4, target="sm100")
    descs = [GluonDescriptor.from_tensor(matrix, x, gl.NVMMASharedLayout(128, 16)) for x in blocks]
    theirs = _gluon(twins.blackwell_matmul, *descs[:2], 1024, target="sm100")
    yield "GEMM", ours, theirs, {", loads": "UTMALDG", ", dots": "UTCHMMA"}

    descs = [TensorDescriptor.from_tensor(matrix, [128, n]) for n in (128, 128, 128, 16)]
    ours = tlx.compile(_tutorial(14, "attention_kernel"), *descs, 0.1, 1024, target="sm100")
    desc = GluonDescriptor.from_tensor(matrix, [128, 128], gl.NVMMASharedLayout(128, 16))
    theirs = _gluon(twins.blackwell_attention, *[desc] * 3, 0.1, 1024, target="sm100", maxnreg=128)
    marks = {"loads": "UTMALDG", "dots": "UTCHMMA", "softmax": "MUFU.EX2", "correction": "STTM"}
    yield "Attention", ours, theirs, {f", {name}": mark for name, mark in marks.items()}


def main() -> int:
    """Print the table. Gives 1 if a loop misses its target."""
    print(f"| Loop, on Triton {triton.__version__} | TLX | Gluon | Ratio | Spilled bytes |")
    print("|---|--:|--:|--:|--:|")
    missed = False
    for title, ours, theirs, marks in pairs():
        texts = ours.ir["sass" if "sass" in ours.ir else "amdgcn"], theirs
        for name, mark in marks.items():
            loops = [loop_with(text, mark) for text in texts]
            work = [sum(x.startswith(mark) for x in loop) for loop in loops]
            # A compiler may unroll a loop, so each is counted for the same work.
            own, other = (len(loop) * min(work) / n for loop, n in zip(loops, work, strict=True))
            cells = f"{own:.0f} | {other:.0f} | {own / other:.2f} | {ours.report.spill_bytes}"
            print(f"| {title} on `{ours.report.target}`{name} | {cells} |")
            missed |= own > MAX_RATIO * other or ours.report.spill_bytes > 0
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
