"""A user's jit function is known by a name that follows all that it computes."""

import pytest
import tlx
import triton
import triton.language as tl
from tlx.ops._runtime.jit_functions import name_of, named
from tlx.ops._runtime.static import static


def closure(factor):
    FACTOR = tl.constexpr(factor)

    @triton.jit
    def scaled(x):
        return x * FACTOR

    return scaled


def through_a_helper(factor):
    helper = closure(factor)

    @triton.jit
    def scaled(x):
        return helper(x)

    return scaled


@pytest.mark.parametrize("make", [closure, through_a_helper])
@pytest.mark.parametrize(
    "key", [name_of, lambda f: repr(static(f)), lambda f: tlx.ops.Epilogue(f).key]
)
def test_captured_constants_tell_closures_apart(make, key):
    assert key(make(2)) == key(make(2)) != key(make(3))


def test_a_name_leads_back_to_its_function():
    assert named("attention", name_of(function := closure(5))) is function
    with pytest.raises(ValueError, match="which this process has not seen"):
        named("attention", "scaled_0")
