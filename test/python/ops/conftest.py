import pytest
import tlx
import torch


@pytest.fixture(autouse=True)
def same_inputs():
    torch.manual_seed(0)


@pytest.fixture
def simulator():
    with tlx.simulate():
        yield
