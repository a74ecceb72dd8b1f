"""A kernel's key in Triton's cache follows its meaning, and not what was compiled before."""

import subprocess
import sys

import pytest
import triton
import triton.language as tl
from triton.language.extra import libdevice

PROGRAM = """
import sys
from tlx.ops._attention.hopper.backward import attention_backward
from tlx.ops._attention.hopper.forward import attention_forward
from tlx.ops._gemm.dense.hopper import matmul_kernel
from tlx.ops._gemm.quantized.hopper import quantized_matmul_kernel

kernels = [attention_forward, attention_backward, matmul_kernel, quantized_matmul_kernel]
print(sorted(kernel.cache_key for kernel in kernels[:: int(sys.argv[1])]))
"""


def test_the_order_of_first_use_changes_no_key():
    runs = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, step], stdout=subprocess.PIPE)
        for step in ("1", "-1")
    ]
    forwards, backwards = (run.communicate()[0] for run in runs)
    assert forwards and forwards == backwards


def key_with(dtype=tl.float16, builtin=tl.exp, library=tl):
    @triton.jit
    def function(x):
        return library.sqrt(builtin(x)).to(dtype)

    return function.cache_key


@pytest.mark.parametrize(
    "captured",
    [{"dtype": tl.int8}, {"builtin": tl.log}, {"builtin": libdevice.exp}, {"library": libdevice}],
)
def test_what_a_factory_captures_is_in_the_key(captured):
    assert key_with() == key_with() != key_with(**captured)
