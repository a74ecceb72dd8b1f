"""Tests here need a Hopper GPU, or that of their module's `TARGET`.

One that hangs or faults takes down only its own xdist worker.
"""

import faulthandler
import os
import sys

import pytest
import torch
from conformance.common import set_allocator

# Seconds. Only the end of its process stops a kernel that hangs.
TIME_LIMIT = float(os.environ.get("TLX_TEST_TIME_LIMIT", 60))


@pytest.fixture(autouse=True)
def device(request):
    target = getattr(request.module, "TARGET", "sm90")
    if not torch.cuda.is_available():
        pytest.skip(f"needs an {target} GPU, and PyTorch sees no CUDA device")
    if "sm{}{}".format(*torch.cuda.get_device_capability()) != target:
        pytest.skip(f"needs an {target} GPU, not {torch.cuda.get_device_name()}")
    torch.manual_seed(0)
    set_allocator("cuda")
    limit = max(TIME_LIMIT, getattr(request.module, "TIME_LIMIT", 0))
    faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__)
    yield "cuda"
    try:
        torch.cuda.synchronize()
    except RuntimeError:  # After a fault every later launch of this process fails too.
        if hasattr(request.config, "workerinput"):
            os._exit(1)  # xdist reports the test, and starts another worker.
        pytest.exit(f"{request.node.nodeid} faulted on the GPU")
    finally:
        faulthandler.cancel_dump_traceback_later()
