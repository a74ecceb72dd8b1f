"""The compiler and the simulator refuse the same programs and give the same warnings."""

import warnings

import pytest
import tlx
import torch
import triton
import triton.language as tl
from tlx.host import TRITON
from triton.tools.tensor_descriptor import TensorDescriptor

from compiler.marked_lines import mark_of


def compile_(kernel, *args, target="sm90", **meta):
    tlx.compile(kernel, *args, target=target, **meta)


def simulate(kernel, *args, target="sm90", **meta):
    with tlx.simulate(target):
        kernel[(1,)](*args, **meta)


@pytest.fixture(params=[compile_, simulate], ids=["compiled", "simulated"])
def launch(request, capfd):
    yield request.param
    assert capfd.readouterr() == ("", "")


def is_marked(file, line, mark):
    return mark_of(file, line) == mark


@triton.jit
def refused(x, n, FORM: tl.constexpr):
    """No run takes the branch, so only the code generator sees its mistake."""
    tlx.fence("gpu")
    if n == 99:
        if FORM == "break":
            for _ in range(n):
                break  # <- break
        elif FORM == "continue":
            while n > 0:
                continue  # <- continue
        elif FORM == "else":
            for _ in range(n):  # <- else
                pass
            else:
                pass
        elif FORM == "tuple":
            for _ in (1, 2):  # <- tuple
                pass
        elif FORM == "counter":
            for i in range(n):  # noqa: B007
                pass
            tl.store(x, i)  # <- counter
        elif FORM == "comprehension":
            tl.store(x, [j for j in range(n)][0])  # noqa: RUF015  # <- comprehension
        elif FORM == "lambda":
            tl.store(x, (lambda: 1)())  # <- lambda
        elif FORM == "dict":
            tl.store(x, {0: 1}[0])  # <- dict
        elif FORM == "chain":
            tl.store(x, 0 < n < 5)  # <- chain
        elif FORM == "retyped":
            total = 0
            for _ in range(n):  # <- retyped
                total += 0.5
        elif FORM == "histogram":
            tl.histogram(tl.arange(0, 32).to(tl.int8), 4)  # <- histogram
        elif FORM == "gather":
            rows = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [1, 32])
            rows.gather(tl.arange(0, 8), 0)  # <- gather
        elif FORM == "scatter":
            rows = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [1, 32])
            rows.scatter(tl.zeros((8, 32), tl.float32), tl.arange(0, 8), 0)  # <- scatter
        elif FORM == "extent":
            tl.make_tensor_descriptor(x, [0, 32], [32, 1], [8, 32])  # <- extent
        elif FORM == "stride":
            tlx.make_tensor_descriptor(None, x, [8, 32], [2**38, 1], [8, 32])  # <- stride
        elif FORM == "offset":
            tiles = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [8, 32])
            tiles.store([-1, 0], tl.zeros((8, 32), tl.float32))  # <- offset


REFUSALS = {
    "break": "no `break`",
    "continue": "no `continue`",
    "else": "no `else`",
    "tuple": "runs over range",
    "counter": "no value after",
    "comprehension": "compile-time bounds",
    "lambda": "Lambda",
    "dict": "Dict",
    **({"chain": "comparison"} if TRITON < (3, 9) else {}),  # Which 3.9 compiles.
    "retyped": "total",
    "histogram": "32-bit integer",
    "gather": "on Blackwell, not on sm90",
    "scatter": "on Blackwell, not on sm90",
    "extent": "extent 0 is 0",
    "stride": r"below 2\^40",
    "offset": "negative offset",
}


@pytest.mark.parametrize("form", REFUSALS)
def test_what_does_not_compile_is_refused_at_its_line(launch, form):
    with pytest.raises(tlx.CompileError, match=REFUSALS[form]) as caught:
        launch(refused, torch.zeros(8, 32), 2, form)
    assert is_marked(caught.value.file, caught.value.line, form)


def test_tritons_own_clusters_are_refused(launch):
    with pytest.raises(tlx.CompileError, match="num_ctas is 2"):
        launch(refused, torch.zeros(8, 32), 2, "", num_ctas=2)


@triton.jit
def takes(descriptor):
    tlx.fence("gpu")


def described(**changes):
    """Triton's constructor checks some fields, and not the same ones in each release."""
    made = TensorDescriptor.from_tensor(torch.zeros(8, 32), [8, 32])
    vars(made).update(changes)
    return made


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"shape": [0, 32]}, "extent 0 is 0"),
        ({"shape": [8, -4]}, "extent 1 is -4"),
        ({"strides": [2**38, 1]}, r"below 2\^40"),
        ({"strides": [-32, 1]}, "not negative"),
        ({"block_shape": [8, 2]}, "at least 16 bytes"),
    ],
)
def test_host_descriptors_that_the_driver_forbids(launch, changes, pattern):
    with pytest.raises((tlx.CompileError, tlx.KernelError), match=pattern):
        launch(takes, described(**changes))


def test_a_ragged_descriptor_is_accepted(launch):
    huge = 0x7FFF0000
    ragged = {"shape": [huge, huge, 2**30, 32], "strides": [2**34 - 32, 32, 32, 1]}
    launch(takes, described(**ragged, block_shape=[1, 1, 8, 32]))


@triton.jit
def ignoring(x, n, FORM: tl.constexpr):
    at = tl.arange(0, 128)
    row = tlx.local_alloc((128,), tl.float32, 1)[0]
    tlx.local_store(row, tl.zeros((128,), tl.float32))
    if FORM == "eviction_policy":
        tlx.async_load(x + at, row, eviction_policy="evict_last")  # <- eviction_policy
    elif FORM == "volatile":
        tlx.async_load(x + at, row, is_volatile=True)  # <- volatile
    elif FORM == "token":
        tlx.local_load(row, n)  # <- token
    elif FORM == "rematerialize_coordinates":
        tlx.local_load(row, rematerialize_coordinates=True)  # <- rematerialize_coordinates
    elif FORM == "mask":
        tlx.prefetch(x, mask=n > 0, tensormap=True)  # <- mask
    elif FORM == "out_dtype":
        tile = tlx.local_alloc((64, 64), tl.bfloat16, 1)[0]
        tlx.local_store(tile, tl.zeros((64, 64), tl.bfloat16))
        tlx.async_dot_wait(0, tlx.async_dot(tile, tile, out_dtype=tl.float16))  # <- out_dtype
    elif FORM == "num_stages":
        for _ in tl.range(n, num_stages=3):  # <- num_stages
            tl.store(x, 1)
    elif FORM == "replicate":
        with tlx.async_tasks():  # noqa: SIM117
            with tlx.async_task("default", replicate=2):  # <- replicate
                pass
    elif FORM == "registers":
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=4, num_regs=40, registers=48):  # <- registers
                pass
    elif FORM == "bar.sync":
        with tlx.async_tasks():
            with tlx.async_task("default"):
                if n == 99:
                    asm: tl.constexpr = "bar.sync 0; mov.b32 $0, 0;"
                    tl.inline_asm_elementwise(asm, "=r", [], tl.int32, False, 1)  # <- bar.sync
            with tlx.async_task(num_warps=1):
                pass
    tlx.async_load_commit_group()
    tlx.async_load_wait_group(0)


@pytest.mark.parametrize(
    "form",
    [
        "eviction_policy",
        "volatile",
        "token",
        "rematerialize_coordinates",
        "mask",
        "out_dtype",
        "num_stages",
        "replicate",
        "registers",
        "bar.sync",
    ],
)
def test_what_is_not_done_as_asked_warns_at_its_line(launch, form):
    with pytest.warns(tlx.KernelWarning, match=form) as caught:
        launch(ignoring, torch.zeros(128), 2, form)
    assert all(is_marked(w.filename, w.lineno, form) for w in caught if form in str(w.message))


def test_without_those_nothing_warns(launch):
    with warnings.catch_warnings():
        warnings.simplefilter("error", tlx.KernelWarning)
        launch(ignoring, torch.zeros(128), 2, "")


@triton.jit
def adds_a_small_constant(x):
    tl.store(x, tl.load(x) + 1e-7)


def test_a_small_bf16_constant_is_kept_in_a_tlx_kernel_and_named_in_another(launch):
    @triton.jit
    def kernel(x):
        tlx.fence("gpu")
        adds_a_small_constant(x)

    x = torch.zeros(1, dtype=torch.bfloat16)
    assert "33D7" in tlx.compile(kernel, x).ir["ptx"]
    with pytest.warns(tlx.KernelWarning, match="1e-07 as 0.000000"):
        launch(adds_a_small_constant, x)


def test_a_copy_that_tritons_loop_would_not_carry_is_named(launch):
    @triton.jit
    def kernel(x, trips):
        position = tl.program_id(0)
        previous = position
        for _ in range(trips):
            tl.store(x + position, previous)
            previous = position
            position += 1

    with pytest.warns(tlx.KernelWarning, match="keeps the first value of `previous`"):
        launch(kernel, torch.zeros(4, dtype=torch.int32), 4)
