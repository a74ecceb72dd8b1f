"""Runs the disassembler that comes with Triton."""

from __future__ import annotations

import subprocess
import tempfile

from triton import knobs

from tlx.errors import CompileError


def disassemble(cubin: bytes, *, with_lines: bool = False) -> str:
    """The SASS of `cubin`, and on request the source line before each run of instructions."""
    flags = ["--print-code", *["--print-line-info"] * with_lines]
    with tempfile.NamedTemporaryFile(prefix="tlx-", suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.nvdisasm.path, *flags, file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:  # Triton 3.6 comes with an nvdisasm that is older than sm103 and sm121.
        raise CompileError(
            f"Triton's nvdisasm cannot read the kernel ({done.stderr.strip()}); "
            "set TRITON_NVDISASM_PATH to a newer one, or install a later Triton",
            code="compile.unsupported",
        )
    return done.stdout
