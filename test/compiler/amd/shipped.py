"""The AMD tutorials and operators: their sources, and checks of one or two workgroups."""

import inspect
import re
import runpy

import tlx
import torch
from language.amd import test_primitives as amd
from support.launches import AMD_TUTORIALS
from tlx.ops._attention import amd as _amd_attention
from tlx.ops._gemm.dense import amd as _amd_matmul
from tlx.ops._runtime import amd_tiles as _amd_tiles
from tlx.targets import having

# Each operator's module, and the kernel in it.
_OPERATORS = {
    "matmul": (_amd_matmul, "amd_matmul_kernel"),
    "attention": (_amd_attention, "amd_attention_forward"),
}
_IMPORTS = re.compile(r"from (__future__|\S+amd_tiles) import (\(.*?\)|.*?)\n", re.DOTALL)

SOURCES = {path.name[:2]: path.read_text() for path in AMD_TUTORIALS}
TARGETS = {path.name[:2]: runpy.run_path(str(path))["TARGETS"] for path in AMD_TUTORIALS}
for name, (module, _) in _OPERATORS.items():
    SOURCES[name] = inspect.getsource(_amd_tiles) + _IMPORTS.sub("", inspect.getsource(module))
    TARGETS[name] = sorted(having("mfma"))


def check(name, monkeypatch=None, edited=None):
    """Compare `name` with PyTorch; or its version in the file `edited`."""
    torch.manual_seed(0)
    if name in _OPERATORS:
        if edited:
            module, kernel = _OPERATORS[name]
            monkeypatch.setattr(module, kernel, runpy.run_path(str(edited))[kernel])
        functions = {name: getattr(tlx.ops, name)}
    else:
        path = edited or next(path for path in AMD_TUTORIALS if path.name.startswith(name))
        functions = runpy.run_path(str(path))
    if "matmul" in functions:
        a, b = amd.integers(100, 208, device="cpu"), amd.integers(208, 112, device="cpu")
        amd.equal(functions["matmul"](a, b), (a.float() @ b.float()).half())
        return
    qkv = torch.randn(3, 1, 1, 100, 128).half()
    out = functions["attention"](*(qkv if name in _OPERATORS else qkv[:, 0]))
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv.float())
    torch.testing.assert_close(out.float().view_as(expected), expected, atol=1e-3, rtol=1e-3)
