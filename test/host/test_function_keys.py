"""A kernel's key in Triton's cache does not depend on what the process compiled before."""

import subprocess
import sys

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
