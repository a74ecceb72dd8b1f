"""Without a GPU, `device` is the pretended one of `pretend_gpu`."""

import logging

import pytest
import torch
from support.cases import require_inductor
from support.tiles import assert_equal
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import fresh_cache

from pytorch.user_kernels import pretend_gpu


@pytest.fixture(autouse=True)
def nothing_is_logged():
    """PyTorch only logs that it could not analyse a kernel."""
    records, handler = [], logging.Handler(logging.WARNING)
    handler.emit = records.append
    loggers = [logging.getLogger(f"torch.{name}") for name in ("_dynamo", "_inductor")]
    for logger in loggers:
        logger.addHandler(handler)
    yield
    for logger in loggers:
        logger.removeHandler(handler)
    failures = [handler.format(record) for record in records if "assuming" in record.getMessage()]
    assert not failures, failures[0]


@pytest.fixture(scope="package")
def worker():
    with pretend_gpu.worker_pool() as pool:
        with fresh_cache(), pretend_gpu.pretending(pool):
            # The worker needs nothing of TLX for PyTorch's own kernels, and finds it for the rest.
            assert_equal(
                torch.compile(lambda x: x + 1, fullgraph=True)(torch.zeros(4)), torch.ones(4)
            )
            assert not pool.submit(pretend_gpu.worker_has_tlx).result()
        torch._dynamo.reset()
        yield pool


@pytest.fixture
def pretended_gpu(worker):
    with fresh_cache(), pretend_gpu.pretending(worker):
        yield "cpu"


@pytest.fixture
def device(request, target):
    if request.param != "gpu":
        yield request.getfixturevalue("pretended_gpu")
        return
    require_inductor()
    gpu = request.getfixturevalue("real_gpu")
    with fresh_cache(), torch._inductor.config.patch(compile_threads=2):
        AsyncCompile.wait_pool_ready()  # Until then Inductor compiles in this process.
        assert AsyncCompile.use_process_pool()
        yield gpu
