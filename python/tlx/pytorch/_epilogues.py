"""Finds the pointwise operations after a product that would otherwise be a kernel of their own."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._graphs import aten, value
from tlx.pytorch._pointwise.translator import is_copy, name_of, translates

_MAX_MATRICES = 3  # Of the inputs, and of the results. Each takes registers.
_LIBRARY_CALLS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "_grouped_mm", "_scaled_mm")
_CONSTANTS = (aten.full.default, aten.scalar_tensor.default)
_ADAPTERS = (*_graphs.RESHAPES, _graphs.prims.convert_element_type.default)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
_HALF_STEP = 16  # Columns. TMA can address a half that starts at a multiple of them.
_FORWARD = "tlx_in_forward_pass"

Extent = tuple[bool, bool]  # Whether an input varies along the product's rows, and its columns.


@dataclass(frozen=True)
class Region:
    """What an epilogue computes."""

    products: Sequence[Node]  # One, or a pair of one shape with the same left operand.
    members: Collection[Node]  # The products, and elementwise functions of them.
    inputs: dict[Node, Extent]
    results: list[Node]  # A product is among them, if anything else still needs it.
    halves: Sequence[Node] = ()  # If the product is split by columns, these are summed as a pair.
    join: Node | None = None  # A `cat` of two members, from which the only result follows.


def mark_passes(graph: torch.fx.Graph) -> None:
    """Mark the nodes of a joint graph that must run before the gradients arrive."""
    later: set[Node] = set()
    for node in graph.nodes:
        is_tangent = node.op == "placeholder" and str(node.target).startswith("tangents")
        if is_tangent or not later.isdisjoint(node.all_input_nodes):
            later.add(node)
    ends = [*graph.output_node().all_input_nodes, *(n for n in graph.nodes if not n.users)]
    for node in _graphs.between((), (node for node in ends if node not in later)):
        node.meta[_FORWARD] = True  # A `Builder` hands it on.


def _in_one_pass(first: Node, second: Node) -> bool:
    return (_FORWARD in first.meta) == (_FORWARD in second.meta)


def _is_dense(tensor: torch.Tensor) -> bool:
    """As `is_contiguous`, which would add guards."""
    sizes, strides = _graphs.hints(tensor.shape), _graphs.hints(tensor.stride())
    return all(n == 1 or strides[d] == math.prod(sizes[d + 1 :]) for d, n in enumerate(sizes))


def _extent(operand: torch.Tensor, user: torch.Tensor, product: torch.Tensor) -> Extent | None:
    """How `operand` is broadcast in `user`, which has the product's elements in another shape."""
    shape = (1,) * (user.dim() - operand.dim()) + tuple(operand.shape)
    if not _is_dense(operand):
        return None
    if _graphs.same(shape, user.shape):
        return True, True
    if _graphs.same([operand.numel()], [1]):
        return False, False
    for cut in range(user.dim()):
        if _graphs.same([math.prod(user.shape[cut:])], product.shape[-1:]):
            if _graphs.same(shape, (1,) * cut + tuple(user.shape[cut:])):
                return False, True
            if _graphs.same(shape, tuple(user.shape[:cut]) + (1,) * (user.dim() - cut)):
                return True, False
    return None


def _is_elementwise(node: Node, product: Node) -> bool:
    """Whether `node` has an element for each of the product's, in the same order."""
    fake = value(node)
    if not torch.is_tensor(fake) or fake.device != value(product).device:
        return False
    same_count = _graphs.same([fake.numel()], [value(product).numel()])
    return same_count and translates(node) and _is_dense(fake)


def _operands(node: Node) -> list[Node]:
    return [node.args[0]] if is_copy(node) else node.all_input_nodes


def _is_stored(node: Node, in_its_pass: bool = False) -> bool:
    """Whether Inductor would write `node` to memory for a user, and not fuse the two."""
    for user in node.users:
        if user.op == "output":
            return True
        if in_its_pass and not _in_one_pass(node, user):
            continue
        is_ours = getattr(user.target, "namespace", "") in ("tlx", "higher_order")
        if is_ours or name_of(user) in _LIBRARY_CALLS or name_of(user).startswith("_scaled_dot"):
            return True
        if getattr(user.target, "is_view", False) and _is_stored(user, in_its_pass):
            return True
    return False


def _base(node: Node) -> Node:
    """The node whose memory `node` views."""
    return _base(node.args[0]) if getattr(node.target, "is_view", False) else node


class _Search:
    """Follows products through their pass, in the graph's order."""

    def __init__(self, products: Sequence[Node]) -> None:
        self._products, self._product, self._out = products, products[0], value(products[0])
        self._extents: dict[Node, Extent | None] = {}
        # Each node that the epilogue could compute, with the inputs that it needs.
        self._members: dict[Node, dict[Node, Extent]] = {product: {} for product in products}
        self._sources: dict[Node, dict[Node, Extent] | None] = {}
        self._grow()

    def _inputs_of(self, node: Node) -> dict[Node, Extent] | None:
        inputs: dict[Node, Extent] = {}
        for operand in _operands(node):
            fake = value(operand)
            if operand in self._members:
                inputs |= self._members[operand]
            elif operand.target in _CONSTANTS and not isinstance(operand.args[-1], Node):
                continue
            elif not torch.is_tensor(fake) or fake.device != value(node).device:
                return None
            else:
                extent = _extent(fake, fake if is_copy(node) else value(node), self._out)
                if not extent or self._extents.setdefault(operand, extent) != extent:
                    return None
                inputs |= self._source(operand) if all(extent) else {operand: extent}
        return inputs

    def _source(self, matrix: Node) -> dict[Node, Extent]:
        """What to load for `matrix`: the one matrix from which Inductor too would compute it."""
        if matrix not in self._sources:
            computed = _is_elementwise(matrix, self._product) and not _is_stored(matrix)
            self._sources[matrix] = self._inputs_of(matrix) if computed else None
        inputs = self._sources[matrix] or {}
        found = [value(node) for node, extent in inputs.items() if all(extent)]
        # The forward pass may overwrite its own inputs, after it has computed `matrix` from them.
        lasts = _in_one_pass(matrix, self._product) or all(
            _base(n).op != "placeholder" for n in inputs
        )
        if len(found) == 1 and found[0].itemsize <= value(matrix).itemsize and lasts:
            return inputs
        return {matrix: (True, True)}

    def _is_in_memory(self, matrix: Node) -> bool:
        """Whether reading `matrix` takes no kernel that Inductor would have fused away."""
        base = _base(matrix)
        is_fused = torch.Tag.pointwise in getattr(base.target, "tags", ()) and not _is_stored(base)
        return not (is_fused and _in_one_pass(base, self._product))

    def _grow(self) -> None:
        """One call will give every result, so its inputs must precede the first other use."""
        first_use, pending = None, {user for each in self._products for user in each.users}
        while pending:
            pending.remove(node := min(pending))
            fits = _in_one_pass(node, self._product) and _is_elementwise(node, self._product)
            inputs = self._inputs_of(node) if fits else None
            if inputs is None or not all(
                (not first_use or each < first_use)
                and (not all(extent) or self._is_in_memory(each))
                for each, extent in inputs.items()
            ):
                first_use = first_use or node
            else:
                self._members[node] = inputs
                pending |= node.users.keys()

    def _needed_products(self, results: list[Node]) -> list[Node]:
        """Those that are still used once `results` are given. Other members are recomputed."""
        used: set[Node] = set()
        for node in (node for node in reversed(self._members) if node not in results):
            if any(user not in self._members or user in used for user in node.users):
                used.add(node)
        return [product for product in self._products if product in used]

    def _first_operation(self) -> list[Node]:
        """The product's only use, if that is better stored in its place.

        After a residual sum, later kernels read one matrix less. A masked product that the backward
        pass reads may be saved by a kernel of its own, if the mask had an earlier use.
        """
        node = next((n for n in self._members if n not in self._products and not is_copy(n)), None)
        if not node or value(node).dtype != self._out.dtype or self._needed_products([node]):
            return []
        adds_matrix = node.target is aten.add.Tensor and any(map(all, self._members[node].values()))
        is_saved = not all(_in_one_pass(node, user) for user in node.users)
        return [node] if adds_matrix or (node.target is aten.where.self and is_saved) else []

    def region(self) -> Region | None:
        """The members that Inductor would store."""
        computed = [node for node in self._members if node not in self._products]
        results = [node for node in computed if not is_copy(node) and _is_stored(node, True)]
        results = results or self._first_operation()
        inputs = {k: extent for node in results for k, extent in self._members[node].items()}
        results += self._needed_products(results) if results else []
        if not results or max(len(results), sum(map(all, inputs.values()))) > _MAX_MATRICES:
            return None
        return Region(self._products, self._members, inputs, results)

    def _leads_only_to(self, user: Node) -> bool:
        """Whether nothing but `user` needs the product."""
        operands = user.all_input_nodes
        alone = all(each in self._members and [*each.users] == [user] for each in operands)
        return alone and not self._needed_products(operands)

    def _only_user(self, targets: Collection[object]) -> Node | None:
        users = (user for node in self._members for user in node.users if user.target in targets)
        return next(filter(self._leads_only_to, users), None)

    def _are_halves(self, parts: Sequence[Node], whole: Node) -> bool:
        """Whether `parts` are the left and the right half of `whole`'s columns."""
        *rows, columns = value(whole).shape
        if len(parts) != 2 or not isinstance(columns, int) or columns % (2 * _HALF_STEP):
            return False
        return all(_graphs.same(value(part).shape, [*rows, columns // 2]) for part in parts)

    def split_region(self) -> Region | None:
        """What follows the product's split into two halves, as of one weight for gate and up."""
        if not (split := self._only_user(_SPLITS)):
            return None
        whole, halves = split.args[0], sorted(split.users, key=lambda half: half.args[1])
        before = self._members[whole]
        fits = len(value(split)) == 2 and self._are_halves(halves, whole)
        if not (fits and _has_columns(whole, self._out) and _same_along_rows(before)):
            return None
        if not (after := _Search(halves).region()):
            return None
        members, inputs = [*self._members, *after.members], before | after.inputs
        return Region(self._products, members, inputs, after.results, halves)

    def joined_region(self) -> Region | None:
        """Up to a `cat` of two halves and beyond, as in the backward pass of such a split."""
        if not (join := self._only_user([aten.cat.default])):
            return None
        parts = join.args[0]
        if not (self._are_halves(parts, join) and _has_columns(parts[0], self._out)):
            return None
        stored = Region([join], [join], {}, [join] * _is_stored(join, True))
        after = _Search([join]).region() or stored
        before = self._members[parts[0]] | self._members[parts[1]]
        if len(after.results) != 1 or sum(map(all, before.values())) > _MAX_MATRICES:
            return None
        if not (_same_along_rows(after.inputs) and _is_dense(value(join))):
            return None
        members, inputs = [*self._members, *after.members], before | after.inputs
        return Region(self._products, members, inputs, after.results, join=join)


def _has_columns(node: Node, product: torch.Tensor) -> bool:
    """Whether a member's last dimension is still the product's."""
    return _graphs.same(value(node).shape[-1:], product.shape[-1:])


def _same_along_rows(inputs: dict[Node, Extent]) -> bool:
    """Whether both halves of the columns would read the same of `inputs`."""
    return not any(by_column for _, by_column in inputs.values())


def whole_of(half: Node) -> Node:
    """What was split to give `half`."""
    return half.args[0].args[0]


def _are_equal(first: Node, second: Node) -> bool:
    """Each linear layer reshapes its input anew, and under autocast casts it too."""
    if first is second or first.target is not second.target or first.target not in _ADAPTERS:
        return first is second
    x, y = value(first), value(second)
    alike = x.dtype == y.dtype and _graphs.same(x.shape, y.shape)
    return alike and _are_equal(first.args[0], second.args[0])


def _pairs_with(product: Node, other: Node) -> bool:
    """Whether one kernel can sum both, as it does the gate and up projections of a SwiGLU."""
    if not (other.target is product.target is aten.mm.default and _in_one_pass(product, other)):
        return False
    layouts = ([*b.shape, *b.stride()] for b in (value(n.args[1]) for n in (product, other)))
    if not (_are_equal(product.args[0], other.args[0]) and _graphs.same(*layouts)):
        return False
    first, second = sorted((product, other))
    return first not in _graphs.between((), [second])


def after(product: Node, may_join: bool = False) -> list[Region]:
    """The ways to fuse operations into `product` that are worth a try, the largest first."""
    search = _Search([product])
    if alone := search.region():
        other = next((n for n in map(_base, alone.inputs) if _pairs_with(product, n)), None)
        paired = other and _Search([product, other]).region()
        return [paired, alone] if paired else [alone]
    found = search.split_region() if product.target is not aten.addmm.default else None
    found = found or (search.joined_region() if may_join else None)
    return [found] if found else []


def operations(region: Region) -> Iterator[str]:
    """The names of what `region` computes."""
    for node in _graphs.between([*region.products, *region.inputs], region.results):
        is_aten = getattr(node.target, "namespace", "") == "aten"  # A cast is a primitive.
        if is_aten and torch.Tag.pointwise in node.target.tags and not is_copy(node):
            yield name_of(node)
