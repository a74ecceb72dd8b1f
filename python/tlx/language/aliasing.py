"""Several arrays of buffers in the same bytes."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from tlx.host.values import Constant, Type, Value, kernel_callable, unwrap
from tlx.language import _arguments as check
from tlx.language._core import emit, primitive
from tlx.language.tensor_memory import check_storage
from tlx.language.types import buffered_tensor, buffered_tensor_type, mbarrier, storage_kind

_ALIGNMENT = 128  # Bytes; what a TMA copy needs of its shared-memory address.


@kernel_callable
class reuse_group_type(enum.Enum):
    """Whether the members of a `reuse_group` overlap (`shared`) or lie end to end (`distinct`)."""

    shared = "shared"
    distinct = "distinct"


class reuse_group_ir_type(Constant):
    """What a `reuse_group` is apart from its members. `reuse_group.ir_type` gives one."""

    def __init__(self, group_kind: reuse_group_type, group_size: int = 1) -> None:
        self.group_kind = unwrap(group_kind)
        self.group_size = check.constant("group_size", unwrap(group_size), 1)
        if not isinstance(self.group_kind, reuse_group_type):
            raise TypeError(f"group_type must be a tlx.reuse_group_type, not {self.group_kind!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, reuse_group_ir_type) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.group_kind, self.group_size))

    def __repr__(self) -> str:
        return f"reuse_group_ir_type({self.group_kind.value}, group_size={self.group_size})"


class reuse_group(Constant):
    """A node of the tree that `set_buffer_overlap` takes, over arrays of buffers or other groups.

    `group_size=g` puts `g` consecutive slots of each member of a `shared` group into one stride.
    """

    def __init__(
        self,
        *args: Any,
        group_type: reuse_group_type = reuse_group_type.shared,
        group_size: int = 1,
    ) -> None:
        self._args = unwrap(args)
        self._ir_type = reuse_group_ir_type(group_type, group_size)
        if not self._args:
            raise ValueError("a reuse_group needs at least one member")
        for member in self._args:
            if not isinstance(member, (buffered_tensor, reuse_group)):
                found = check.describe(member)
                raise TypeError(f"a reuse_group holds buffers and other groups, not {found}")

    @property
    def ir_type(self) -> reuse_group_ir_type:
        """Its arrangement and group size."""
        return self._ir_type

    @property
    def args(self) -> tuple[Any, ...]:
        """The members."""
        return tuple(self._args)

    @property
    def group_type(self) -> reuse_group_type:
        """How the members are arranged."""
        return reuse_group_type(self._ir_type.group_kind)

    @property
    def group_size(self) -> int:
        """Consecutive slots per stride."""
        return self._ir_type.group_size


def _slot(array: buffered_tensor) -> int:
    """The size of one of the array's buffers: bytes, or in tensor memory columns."""
    return array.type.columns if array.type.in_tmem else array.type.nbytes


def _alignment(node: Any) -> int:
    if isinstance(node, buffered_tensor):
        return _slot(node) if node.type.in_tmem else _ALIGNMENT
    return max(map(_alignment, node.args))


def _aligned(offset: int, node: Any) -> int:
    """The first place from `offset` where `node` can start."""
    return -(-offset // _alignment(node)) * _alignment(node)


def _size(node: Any) -> int:
    if isinstance(node, buffered_tensor):
        return _slot(node)
    if node.group_type is reuse_group_type.shared:
        return int(max(map(_size, node.args)) * node.group_size)
    end = 0
    for member in node.args:
        end = _aligned(end, member) + _size(member)
    return end


def _leaves(node: Any, offset: int, group: int) -> Iterator[tuple[buffered_tensor, int, int]]:
    """Each array under `node`, with its offset and its slots per stride."""
    if isinstance(node, buffered_tensor):
        yield node, offset, group
        return
    shared = node.group_type is reuse_group_type.shared
    if not shared and node.group_size != 1:
        raise ValueError("group_size applies to shared groups only; this group is distinct")
    for member in node.args:
        offset = _aligned(offset, member)
        yield from _leaves(member, offset, group * node.group_size)
        if not shared:
            offset += _size(member)


class storage_alias_spec_type(Type):
    """The type of a `storage_alias_spec`."""

    def __init__(self, storage: storage_kind, buffer_size_bytes: int | None = None) -> None:
        if storage is storage_kind.smemCluster:
            raise ValueError("storage_kind.smemCluster cannot be aliased; use smem or tmem")
        self._storage, self._buffer_size_bytes = storage, buffer_size_bytes

    @property
    def storage(self) -> storage_kind:
        """Where the bytes live."""
        return self._storage

    @property
    def buffer_size_bytes(self) -> int | None:
        """The size asked for, or None to fit the arrays."""
        return self._buffer_size_bytes

    def ir_type(self) -> str:
        return "!tlx.storage"

    def wrap(self, handle: Any) -> storage_alias_spec_type_class:
        return storage_alias_spec_type_class(handle, self.storage, self.buffer_size_bytes)

    def __repr__(self) -> str:
        size = "" if self.buffer_size_bytes is None else f", size={self.buffer_size_bytes}"
        return f"storage_alias_spec({self.storage.value}{size})"


class storage_alias_spec_type_class(Value):
    """Bytes that several `local_alloc(reuse=...)` calls share. Made by `storage_alias_spec`."""

    def __init__(
        self, handle: Any, storage: storage_kind, buffer_size_bytes: int | None = None
    ) -> None:
        self.handle = handle
        self.type = storage_alias_spec_type(storage, buffer_size_bytes)

    @property
    def storage(self) -> storage_kind:
        """Where the bytes live."""
        return self.type.storage

    @property
    def buffer_size_bytes(self) -> int | None:
        """The size asked for, or None to fit the arrays."""
        return self.type.buffer_size_bytes

    @primitive("ptx", instead="tlx.local_alloc(reuse=buffer)")
    def set_buffer_overlap(self, overlap_def: reuse_group) -> None:
        """Interleave the arrays' slots as the tree `overlap_def` says. Call it once, before use.

        Slot `i` of an array lies at `offset + (i // g) * stride + (i % g) * size`, where
        `stride` is the size of the whole tree and `g` the array's `group_size`.
        """
        if not isinstance(overlap_def, reuse_group):
            raise TypeError(f"overlap_def must be a reuse_group, not {check.describe(overlap_def)}")
        stride = _aligned(_size(overlap_def), overlap_def)
        arrays, offsets, groups = zip(*_leaves(overlap_def, 0, 1), strict=True)
        for array, offset in zip(arrays, offsets, strict=True):
            if not array.type.num or isinstance(array, mbarrier):
                raise TypeError(f"a leaf must be a whole local_alloc, not {array.type}")
            if array.type.is_pieced:
                raise ValueError(
                    f"a leaf is {array.type}, but in a tree extents must be powers of two; "
                    "alias it with reuse= alone"
                )
            if array.type.storage is not self.storage:
                raise ValueError(f"a leaf is {array.type}, but the spec is in {self.storage}")
            if offset % _slot(array) or stride % _slot(array):
                unit = "columns" if array.type.in_tmem else "bytes"
                raise ValueError(
                    f"{array.type} would lie at offset {offset} with stride {stride}; both must "
                    f"be multiples of its {_slot(array)} {unit}, so put larger members first"
                )
        op = "tmem_overlap" if self.storage is storage_kind.tmem else "overlap"
        emit(op, self, arrays, offsets=offsets, groups=groups, stride=stride)


@primitive("ptx", instead="tlx.local_alloc(reuse=buffer)")
def storage_alias_spec(
    storage: storage_kind = storage_kind.smem, buffer_size_bytes: int | None = None
) -> storage_alias_spec_type_class:
    """Backing bytes for `local_alloc(reuse=...)`, as large as its arrays need unless sized here."""
    if buffer_size_bytes is not None:
        check.shared_bytes("the spec", check.constant("buffer_size_bytes", buffer_size_bytes, 1))
    result = storage_alias_spec_type(storage, buffer_size_bytes)
    check_storage(storage)
    op = "tmem_storage" if storage is storage_kind.tmem else "storage"
    return emit(op, result=result, size=buffer_size_bytes)


def tensor_or_spec(reuse: Any, array: buffered_tensor_type) -> Any:
    """The `reuse` argument for a new `array`, checked."""
    whole_array = (
        isinstance(reuse, buffered_tensor) and not isinstance(reuse, mbarrier) and reuse.type.num
    )
    if not whole_array and not isinstance(reuse, storage_alias_spec_type_class):
        raise TypeError(
            f"reuse takes a whole local_alloc or a storage_alias_spec, not {check.describe(reuse)}"
        )
    if reuse.type.storage is not array.storage:
        raise ValueError(f"reuse lives in {reuse.type.storage}, but this array in {array.storage}")
    return reuse
