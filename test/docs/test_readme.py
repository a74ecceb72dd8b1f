"""The README's kernel runs as it is printed."""

import re
import runpy

import pytest
import torch
from support import ROOT
from triton.tools.tensor_descriptor import TensorDescriptor

README = ROOT / "README.md"


@pytest.mark.needs("register_dots")
def test_the_example_multiplies(device, tmp_path):
    source = tmp_path / "example.py"
    source.write_text(re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[1])
    matmul = runpy.run_path(str(source))["matmul"]
    a, b = torch.randn(128, 400).half().to(device), torch.randn(400, 256).half().to(device)
    c = a.new_zeros(128, 256)
    tiles = ((a, [64, 64]), (b, [64, 128]), (c, [64, 128]))
    descriptors = [TensorDescriptor.from_tensor(*tile) for tile in tiles]
    matmul[2, 2](*descriptors, 400)
    torch.testing.assert_close(c, (a.float() @ b.float()).half(), atol=1e-2, rtol=2e-3)
