import functools

import pytest
import tlx
import torch
from functorch.compile import make_boxed_func
from functorch.compile import min_cut_rematerialization_partition as partition
from tlx.pytorch._backend import _SendToOps
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table


@pytest.fixture(autouse=True)
def nothing_is_compiled_yet():
    torch._dynamo.reset()


@pytest.fixture(autouse=True)
def sweeps_are_simulated(request):
    given = getattr(request.node, "callspec", None)
    if request.node.get_closest_marker("sweep") and given and given.params.get("device") == "gpu":
        pytest.skip("it varies the graph; the operators' own tests run its kernels on a GPU")


@pytest.fixture
def graphs():
    return []


@pytest.fixture
def graph_compiler(graphs):
    """Our pass on the graph that Inductor would give it, without the C++ that Inductor compiles."""

    def compile_with(function, policy="supported", **how):
        def rewrite(module):
            _SendToOps(policy, None)(module.graph)
            module.graph.lint()
            module.recompile()
            graphs.append([node.target for node in module.graph.nodes])
            return module

        backend = aot_autograd(
            fw_compiler=lambda module, _: make_boxed_func(module),
            inference_compiler=lambda module, _: make_boxed_func(rewrite(module)),
            partition_fn=lambda module, *a, **k: partition(rewrite(module), *a, **k),
            decompositions=select_decomp_table(),
        )
        return torch.compile(function, backend=backend, fullgraph=True, **how)

    return compile_with


@pytest.fixture
def compiler(device, graph_compiler):
    if device == "cpu":
        return graph_compiler
    options = {"tlx.replace": "supported"}
    backend = tlx.pytorch.backend
    return functools.partial(torch.compile, backend=backend, options=options, fullgraph=True)
