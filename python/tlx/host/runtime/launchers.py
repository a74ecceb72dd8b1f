"""Wraps the function that starts a compiled kernel on an NVIDIA GPU, when Triton loads it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime import driver

from tlx.host.patching import wraps_method
from tlx.host.runtime import cluster_launch, tensor_maps
from tlx.host.version import TRITON
from tlx.targets import having

# Takes the grid's three extents, the stream, the function, and what differs between releases.
Start = Callable[..., Any]


class Loaded(NamedTuple):
    """A compiled kernel that is about to get its launcher."""

    source: Any
    metadata: Any

    @property
    def facts(self) -> Mapping[str, Any]:
        """What TLX's stages have recorded."""
        return getattr(self.metadata, "tlx", {})

    @property
    def takes_descriptors(self) -> bool:
        """Whether it is a TLX kernel with descriptors among its arguments."""
        return "buffers" in self.facts and bool(self.metadata.tensordesc_meta)

    @property
    def needs_repair(self) -> bool:
        """Whether its tensor maps may need the repair that Triton makes from 3.7 on."""
        return (
            TRITON < (3, 7) and self.takes_descriptors and self.metadata.arch in having("tcgen05")
        )

    @property
    def signature(self) -> list[Any]:
        """The type of each argument: a name, or a tuple of types."""
        return list(self.source.signature.values())

    def constants(self) -> dict[str, str]:
        """Each compile-time argument's value, by its name."""
        names = self.source.fn.arg_names
        return {
            names[path[0]] + "".join(f"[{index}]" for index in path[1:]): str(value)
            for path, value in self.source.constants.items()
        }

    def arguments(self, given: Sequence[Any]) -> Sequence[Any]:
        """The kernel's own arguments among those that its `Start` is `given`."""
        return given[-1] if TRITON >= (3, 7) else given[-len(self.source.signature) :]

    def tensors(self, given: Sequence[Any]) -> list[Any]:
        """Those of its arguments that are pointers or descriptors, in the order of its IR."""
        return list(_tensors(self.signature, self.arguments(given)))


def _tensors(kinds: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _tensors(kind, argument)
        elif kind.startswith(("*", "tensordesc")):
            yield argument


def current_target() -> Any:
    """Triton's description of the GPU that a launch would run on."""
    return driver.active.get_current_target()


def device_type() -> str | None:
    """PyTorch's name for the kind of that GPU; None if there is none."""
    try:
        return str(driver.active.get_active_torch_device().type)
    except RuntimeError:
        return None


def only_checking(checked: Start, start: Start) -> Start:
    """`checked`, marked as doing nothing but check the arguments of `start`, or explain its errors.

    A caller who vouches for its arguments may skip it.
    """
    checked.unchecked = start  # type: ignore[attr-defined]
    return checked


def install(*wrappers: Callable[[Start, Loaded], Start]) -> None:
    """Apply `wrappers`, innermost first. Each gives back the `Start` of a kernel that it skips."""

    def init(stock: Callable[..., None], launcher: Any, source: Any, metadata: Any) -> None:
        kernel = Loaded(source, metadata)
        instrumented = bool(getattr(metadata, "instrumentation_mode", ""))  # It may add arguments.
        prefers = getattr(metadata, "preferred_ctas_per_cga", None)
        if prefers and instrumented:
            raise ValueError("an instrumented kernel cannot take preferred_ctas_per_cga; drop it")
        maps = []
        if prefers or (kernel.takes_descriptors and not instrumented):
            maps = [
                tensor_maps.TensorMaps(each, kernel.needs_repair)
                for each in metadata.tensordesc_meta or ()
            ]
            expanded = tensor_maps.expanded_source(kernel.signature, maps)
            stock(launcher, expanded, metadata._replace(tensordesc_meta=None))
            kinds = list(expanded.signature.values())
            bare = cluster_launch.launcher(kinds, metadata) if prefers else launcher.launch
            plain = tensor_maps.expanding(bare, kernel.signature, maps) if maps else bare
            launcher.launch = plain
        else:
            stock(launcher, source, metadata)
            bare = plain = launcher.launch
        for wrap in wrappers:
            launcher.launch = wrap(launcher.launch, kernel)
        start = launcher.launch
        while hasattr(start, "unchecked"):
            start = start.unchecked
        scratch = launcher.global_scratch_size or launcher.profile_scratch_size
        is_c = inspect.isbuiltin(bare)
        if start is plain and is_c and not scratch and not instrumented:
            launcher.tlx_bare = bare, maps

    wraps_method(CudaLauncher, "__init__", init)
