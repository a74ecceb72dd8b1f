"""Reading, extending and running parts of a graph of ATen ops whose nodes hold fake tensors."""

from __future__ import annotations

import copy
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch._guards import detect_fake_mode, tracing
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from tlx.pytorch._calls import CALLERS
from tlx.sim.settings import is_simulating

aten, prims = torch.ops.aten, torch.ops.prims

RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent) + "/"
_OWN_META = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings")


class Unsuited(Exception):
    """An operation stays with PyTorch, for the reason in the message."""


def value(node: Node) -> Any:
    """The fake tensor, or the several, that `node` gives."""
    return node.meta.get("val")


def arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults."""
    schema = node.target._schema.arguments
    given = {param.name: arg for param, arg in zip(schema, node.args, strict=False)}
    return {param.name: param.default_value for param in schema} | given | dict(node.kwargs)


def results(node: Node) -> dict[int, list[Node]]:
    """The nodes that take each result of a call that has several."""
    found: dict[int, list[Node]] = {}
    for user in node.users:
        found.setdefault(user.args[1], []).append(user)
    return found


def source_line(node: Node) -> str:
    """The innermost "file:line" outside PyTorch that led to `node`."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return next((f"{file}:{n}" for file, n in reversed(frames) if not file.startswith(_TORCH)), "")


def is_known(condition: Any) -> bool:
    """Whether a condition on sizes holds for all that the graph may meet. It adds no guard."""
    return bool(statically_known_true(condition))


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal for every size that the graph may meet. It adds no guard."""
    return is_known(sym_eq(tuple(first), tuple(second)))


def hints(sizes: Iterable[Any]) -> tuple[int, ...]:
    """The sizes of the call that is being compiled."""
    found = tuple(size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes)
    if None in found:
        raise Unsuited("a size depends on the values in a tensor")
    return tuple(map(int, found))


@contextmanager
def unsuited_if_refused() -> Iterator[None]:
    """Makes an operator's refusal the reason to leave an operation."""
    try:
        yield
    except (TypeError, ValueError) as refusal:
        raise Unsuited(str(refusal)) from None


def require_gpu(node: Node) -> None:
    """For a replacement that calls no operator, which would have refused another device."""
    if (device := value(node).device).type != "cuda" and not is_simulating():
        raise Unsuited(f"the tensors are on {device}")


class Builder:
    """Adds nodes before a given one. They take its source line and checkpointing, or `like`'s."""

    def __init__(self, before: Node, like: Node | None = None) -> None:
        self._before, self._like = before, like or before

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A new node for `target(*args, **kwargs)`."""
        fake_args, fake_kwargs = map_arg((args, kwargs), value)
        with detect_fake_mode([value(self._like)]), torch.no_grad():
            result = target(*fake_args, **fake_kwargs)
        with self._before.graph.inserting_before(self._before):
            node = self._before.graph.call_function(target, args, kwargs)
        node.meta = {key: fact for key, fact in self._like.meta.items() if key not in _OWN_META}
        node.meta["val"] = result
        return node

    def result(self, node: Node, index: int) -> Node:
        """One of `node`'s several results."""
        return self.call(operator.getitem, node, index)

    def size(self, node: Node, dim: int) -> Node | int:
        """A size of `node`, as an argument of other nodes."""
        size = value(node).shape[dim]
        return size if isinstance(size, int) else self.call(aten.sym_size.int, node, dim)

    def laid_out(self, node: Node, like: torch.Tensor) -> Node:
        """`node`, or a copy whose dimensions lie in `like`'s order, as later views expect."""

        def order(tensor: torch.Tensor) -> list[int]:
            strides = hints(tensor.stride())
            return sorted(range(tensor.dim()), key=lambda dim: -strides[dim])

        wanted, sizes = order(like), hints(like.shape)
        found = order(value(node))
        if [d for d in wanted if sizes[d] > 1] == [d for d in found if sizes[d] > 1]:
            return node
        turned = self.call(aten.permute.default, node, wanted)
        dense = self.call(aten.clone.default, turned, memory_format=torch.contiguous_format)
        return self.call(aten.permute.default, dense, [wanted.index(d) for d in range(len(wanted))])


def _operands(node: Node) -> list[Node]:
    """A size has none here: it is known without the tensor that it was taken from."""
    return [] if isinstance(value(node), torch.SymInt) else node.all_input_nodes


def between(inputs: Collection[Node], outputs: Iterable[Node]) -> list[Node]:
    """The nodes that `outputs` need beyond `inputs`, in the graph's order."""
    found, pending = set(), list(outputs)
    while pending:
        if (node := pending.pop()) not in found and node not in inputs:
            found.add(node)
            pending += _operands(node)
    return sorted(found)


def _move_users_after(node: Node) -> None:
    for user in sorted(node.users, reverse=True):
        if user < node:
            node.append(user)
            _move_users_after(user)


def replace(old: Node, new: Node) -> None:
    """Give `new` to the users of `old`, and delay those that come before it."""
    old.replace_all_uses_with(new)
    _move_users_after(new)


def erase_unused(nodes: Iterable[Node]) -> None:
    """Erase those of `nodes` that have no use, and then what only they used."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not (node.users or node._erased or node.is_impure(impure_random=False)):
            pending += node.all_input_nodes
            node.graph.erase_node(node)


@contextmanager
def real_tensors() -> Iterator[None]:
    """Leave the compiler's fake mode and slow dispatcher, and the user's autograd and autocast."""
    with (
        _disable_current_modes(),
        torch._C._DisablePythonDispatcher(),
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def runner(inputs: dict[Node, Any], outputs: Sequence[Node]) -> Callable[[], list[Any]]:
    """A function that computes `outputs` from the real `inputs`. Call it under `real_tensors`."""
    nodes = between(inputs, outputs)
    last_use = {used: node for node in nodes for used in _operands(node)}

    def run() -> list[Any]:
        known = dict(inputs)
        for node in nodes:
            if isinstance(value(node), torch.SymInt):
                (known[node],) = hints([value(node)])
            elif node.op == "get_attr":
                known[node] = operator.attrgetter(node.target)(node.graph.owning_module)
            else:
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                known[node] = CALLERS.get(node.target, node.target)(*args, **kwargs)
            for used in _operands(node):
                if last_use[used] is node and used not in outputs:
                    del known[used]
        return [known[node] for node in outputs]

    return run


def compiled_runner(inputs: dict[Node, Any], outputs: Sequence[Node]) -> Callable[[], list[Any]]:
    """As `runner`, but with the kernels that Inductor makes of these nodes."""
    graph = torch.fx.Graph()
    known: dict[Node, Any] = {node: graph.placeholder(node.name) for node in inputs}
    for node in between(inputs, outputs):
        if isinstance(value(node), torch.SymInt):
            (known[node],) = hints([value(node)])
        else:
            known[node] = graph.node_copy(node, known.__getitem__)
            known[node].meta = {}
    graph.output([known[node] for node in outputs])
    module = torch.fx.GraphModule(outputs[0].graph.owning_module, graph)
    # The pass that calls this must not run again, and the timing captures nothing.
    options = {"joint_custom_post_pass": None, "triton.cudagraphs": False, "freezing": False}
    with tracing(None):
        compiled = torch._inductor.compile(copy.deepcopy(module), list(inputs.values()), options)
    return functools.partial(compiled, *inputs.values())
