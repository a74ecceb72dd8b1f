"""`tlx.ops.fused_matmul`: a product with an epilogue that the user writes."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import triton

from tlx.ops._gemm.dense import batching, op
from tlx.ops._gemm.epilogue import plan_epilogue
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.plan import Plan, TensorSpec, without_padding
from tlx.ops._runtime.pointwise import first_offence
from tlx.ops._runtime.replay import replayed

_FLOATS = (*checks.HALF_TYPES, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2)
_TYPES = (*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_EPILOGUES: dict[str, Epilogue] = {}


class Epilogue:
    """What `fused_matmul` does to a product before it is stored.

    Args:
        function: A pointwise `@triton.jit` function. It takes the product in fp32, or the two of a
            pair, and then the inputs. It returns one value for each output.
        out_dtypes: The type of each output. None is the operands' type.
        may_round: Whether the product may be rounded to the operands' type before the function
            sees it, as in eager PyTorch. On Hopper the function then overlaps the next tile's MMAs,
            unless it has an input as large as the product.

    Attributes:
        key: Its name in the op `tlx::fused_matmul`, which follows from the source and the types.
    """

    def __init__(
        self,
        function: Any,
        out_dtypes: Sequence[torch.dtype | None] = (None,),
        *,
        may_round: bool = False,
    ) -> None:
        if not isinstance(function, triton.JITFunction):
            raise TypeError(
                f"tlx.ops.Epilogue: function is {type(function).__name__}; "
                "decorate it with @triton.jit"
            )
        listed = isinstance(out_dtypes, (tuple, list)) and len(out_dtypes) > 0
        if not listed or any(dtype not in (None, *_TYPES) for dtype in out_dtypes):
            raise TypeError(
                f"tlx.ops.Epilogue: out_dtypes is {out_dtypes!r}; give a tuple that has, for each "
                f"output, None or one of {', '.join(map(str, _TYPES))}"
            )
        if offence := first_offence(function):
            place, source = offence
            raise ValueError(
                f"{place}: tlx.ops.Epilogue: {source} is not pointwise, and would see only one "
                "strip of the product; reduce the outputs afterwards, and pass positions as inputs"
            )
        self.function, self.out_dtypes, self.may_round = function, tuple(out_dtypes), may_round
        parameters = inspect.signature(function.fn).parameters.values()
        self._names = tuple([each.name for each in parameters])
        self._required = sum(each.default is each.empty for each in parameters)
        text = f"{function.cache_key}{self.out_dtypes}{'rounded' if may_round else ''}"
        digest = hashlib.sha256(text.encode()).hexdigest()
        self.key = f"{function.__name__}-{digest[:16]}"
        _EPILOGUES[self.key] = self


class ShortEpilogue(Epilogue):
    """One that needs next to no registers, and so can overlap the MMAs whatever its inputs."""


def _check_count(epilogue: Epilogue, products: int, inputs: int) -> None:
    if not epilogue._required <= products + inputs <= len(epilogue._names):
        raise TypeError(
            f"tlx.ops.fused_matmul: the epilogue takes ({', '.join(epilogue._names)}), but would "
            f"get {products} product(s) and {inputs} input(s)"
        )


def find(key: str) -> Epilogue:
    """The epilogue with that key."""
    if key not in _EPILOGUES:
        raise ValueError(
            f"tlx.ops.fused_matmul: this process has no epilogue {key}; make its tlx.ops.Epilogue, "
            "from the same source, before the graph runs"
        )
    return _EPILOGUES[key]


def _out_dtypes(key: str, a: Any) -> list[torch.dtype]:
    return [dtype or a.dtype for dtype in find(key).out_dtypes]


def _plan(
    body: Callable[..., None],
    plan: Plan,
    a: TensorSpec,
    key: str,
    products: int,
    bools: tuple[int, ...],
    numbers: tuple[float, ...],
    *tensors: TensorSpec,
) -> tuple[TensorSpec, ...]:
    bs, inputs = tensors[:products], tensors[products:]
    shape, dtypes, epilogue = op.product_shape(a, bs[0]), _out_dtypes(key, a), find(key)
    fusion = plan_epilogue(plan, epilogue.function, shape, dtypes, inputs, numbers, bools)
    is_short = isinstance(epilogue, ShortEpilogue)
    body(plan, a, bs, replace(fusion, may_round=epilogue.may_round, is_short=is_short))
    return fusion.results


launch_fused_matmul = op.launcher("fused_matmul", _plan)


def _empty_results(a: torch.Tensor, bs: Sequence[torch.Tensor], *others: Any) -> list[torch.Tensor]:
    shape = op.product_shape(a, bs[0])
    return [a.new_empty(shape, dtype=dtype) for dtype in _out_dtypes(others[-1], a)]


def run(
    a: torch.Tensor,
    bs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    numbers: Sequence[float],
    key: str,
) -> list[torch.Tensor]:
    """The op `tlx::fused_matmul`, beneath all transforms."""
    if not all(shape := op.product_shape(a, bs[0])):
        return _empty_results(a, bs, key)
    bools = tuple([place for place, given in enumerate(inputs) if given.dtype == torch.bool])
    inputs = [given.view(torch.uint8) if given.dtype == torch.bool else given for given in inputs]
    a, *bs = op.with_a_term(a, *bs)
    results = launch_fused_matmul(a, key, len(bs), bools, tuple(numbers), *bs, *inputs)
    pairs = zip(results, _out_dtypes(key, a), strict=True)
    return [without_padding(t if t.dtype == to else t.view(to), shape[-1]) for t, to in pairs]


_fused_matmul = transforms.define_op(
    "fused_matmul(Tensor a, Tensor[] b, Tensor[] inputs, float[] numbers, str epilogue) "
    "-> Tensor[]",
    run,
    _empty_results,
)


def _split_inputs(
    a: torch.Tensor, shape: Sequence[int], inputs: Sequence[Any]
) -> tuple[dict[str, torch.Tensor], list[float]]:
    """The tensors, by their names in messages, and the numbers that follow them."""
    count = len(inputs)
    while count and isinstance(inputs[count - 1], (int, float)):
        count -= 1
    tensors = {f"inputs[{place}]": given for place, given in enumerate(inputs[:count])}
    for name, given in tensors.items():
        if isinstance(given, (int, float)):
            raise TypeError(f"tlx.ops.fused_matmul: {name} is a number; put numbers after tensors")
    checks.check_companions("fused_matmul", _TYPES, a.device, **tensors)
    for name, given in tensors.items():
        sizes = zip(given.shape[::-1], shape[::-1], strict=False)
        if given.dim() > len(shape) or any(own != 1 and own != size for own, size in sizes):
            raise ValueError(
                f"tlx.ops.fused_matmul: {name} is {list(given.shape)}; it must broadcast to the "
                f"product's {list(shape)}"
            )
    return tensors, [float(number) for number in inputs[count:]]


@replayed
def _checked(key: str, products: int, a: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    a, *bs = transforms.autocast(a, *others[:products])
    named = {"b": bs[0]} if products == 1 else {"b[0]": bs[0], "b[1]": bs[1]}
    checks.check_tensors("fused_matmul", checks.HALF_TYPES, a=a, **named)
    if bs[0].shape != bs[-1].shape:
        raise checks.shape_error("fused_matmul", "they must have one shape", **named)
    shape = batching.result_shape("fused_matmul", a, bs[0])
    tensors, numbers = _split_inputs(a, shape, others[products:])
    transforms.refuse_gradients("fused_matmul", a=a, **named, **tensors)
    transforms.refuse_tangents("fused_matmul", *bs, *tensors.values())
    results = _fused_matmul(*batching.flattened(a, bs, list(tensors.values())), numbers, key)
    return tuple([batching.reshaped(result, shape) for result in results])


def fused_matmul(
    a: torch.Tensor,
    b: torch.Tensor | Sequence[torch.Tensor],
    epilogue: Epilogue,
    *inputs: torch.Tensor | float,
) -> Any:
    """`epilogue` of `a @ b` and `inputs`: one tensor, or a tuple if it has several outputs.

    It has no gradients; call it in both passes of a `torch.autograd.Function`.

    Args:
        a, b: As for `matmul`. `b` may be a pair of one shape, for two products with `a`.
        epilogue: Is applied to the fp32 sums, before they leave the kernel.
        inputs: Tensors that broadcast to the product, and then numbers. The epilogue gets floats
            and numbers as fp32, and integers and bools as they are.
    """
    if not isinstance(epilogue, Epilogue):
        raise TypeError(
            f"tlx.ops.fused_matmul: epilogue is {type(epilogue).__name__}; "
            "make one with tlx.ops.Epilogue(function)"
        )
    bs = tuple(b) if isinstance(b, (tuple, list)) else (b,)
    if len(bs) not in (1, 2):
        raise ValueError(f"tlx.ops.fused_matmul: b holds {len(bs)} tensors; give one or a pair")
    _check_count(epilogue, len(bs), len(inputs))
    results = _checked(epilogue.key, len(bs), a, *bs, *inputs)
    return results[0] if len(results) == 1 else results
