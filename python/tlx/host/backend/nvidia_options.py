"""Adds `ctas_per_cga` to Triton's launch options and to `triton.Config`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.backends.nvidia.compiler import CUDABackend, CUDAOptions

from tlx.errors import warn_at
from tlx.host.patching import wraps_method
from tlx.host.runtime.launchers import Loaded, Start, only_checking
from tlx.targets import having

_MAX_CLUSTER = 8  # More needs an opt-in that Triton's launcher does not make.
_SHAPES = ("ctas_per_cga", "preferred_ctas_per_cga")


def cluster_shape(value: Any, name: str = "ctas_per_cga") -> tuple[int, int, int]:
    """The option `name`, checked."""
    valid = isinstance(value, (tuple, list)) and len(value) == 3
    if not valid or not all(isinstance(extent, int) and extent > 0 for extent in value):
        raise ValueError(f"{name} is {value!r}; it must be three positive integers (x, y, z)")
    if math.prod(value) > _MAX_CLUSTER:
        raise ValueError(f"{name} is {value!r}; a cluster has at most {_MAX_CLUSTER} CTAs")
    return value[0], value[1], value[2]


@dataclasses.dataclass(frozen=True)
class ClusterOptions(CUDAOptions):
    """The options of a launch that names one of these. Others keep Triton's own class."""

    ctas_per_cga: tuple[int, int, int] | None = None
    launch_cluster: bool = False  # The PTX itself asks for the clusters, so this changes nothing.
    preferred_ctas_per_cga: tuple[int, int, int] | None = None  # None unless it has an effect.


def preferred_shape(value: Any, cluster: Any, target: str) -> tuple[int, int, int] | None:
    """`preferred_ctas_per_cga`, checked. None if every cluster has the shape `cluster`."""
    if value is None:
        return None
    shape = cluster_shape(value, "preferred_ctas_per_cga")
    if not cluster or any(x % y for x, y in zip(shape, cluster, strict=True)):
        raise ValueError(
            f"preferred_ctas_per_cga is {value!r} and ctas_per_cga is {cluster!r}; each of its "
            "three extents must be a positive multiple of that of ctas_per_cga"
        )
    return shape if shape != cluster and target in having("preferred_clusters") else None


def _parse_options(stock: Callable[..., Any], backend: Any, given: dict[str, Any]) -> Any:
    if given.keys().isdisjoint(("launch_cluster", *_SHAPES)):
        return stock(backend, given)
    fields = {**vars(stock(backend, given))}
    if given.get("ctas_per_cga") is not None:
        fields.update(ctas_per_cga=cluster_shape(given["ctas_per_cga"]), num_ctas=1)
    wanted, cluster, arch = given.get(_SHAPES[1]), fields.get("ctas_per_cga"), fields["arch"]
    preferred = preferred_shape(wanted, cluster, arch)
    if wanted and not preferred and tuple(wanted) != cluster:
        reason = f"{arch} has no preferred clusters, so every cluster is ctas_per_cga={cluster}"
        warn_at(None, reason)
    return ClusterOptions(**fields, preferred_ctas_per_cga=preferred)


def _init_config(stock: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> None:
    cluster, preferred = (kwargs.pop(name, None) for name in _SHAPES)
    stock(config, *args, **kwargs)
    if preferred is not None:
        config.kwargs = {**config.kwargs, "preferred_ctas_per_cga": preferred}
    if cluster is not None:
        _set_config_cluster(config, cluster)


def _set_config_cluster(config: Any, cluster: Any) -> None:
    """Among the config's keywords it reaches the launch, and the autotuner's cache, unaided."""
    config.kwargs = {key: value for key, value in config.kwargs.items() if key != "ctas_per_cga"}
    if cluster is not None:
        config.kwargs["ctas_per_cga"] = cluster_shape(cluster)


def _config_cluster(config: Any) -> tuple[int, int, int] | None:
    cluster = config.kwargs.get("ctas_per_cga")
    return None if cluster is None else cluster_shape(cluster)


class GridError(ValueError):
    """A grid does not suit the kernel's clusters."""


def grid_error(name: str, grid: Sequence[int], cluster: Sequence[int], preferred: Any) -> GridError:
    """For a grid that is not whole clusters. The driver's answer is only "invalid argument"."""
    option = f"{_SHAPES[bool(preferred)]}={tuple(preferred or cluster)}"
    return GridError(
        f"the grid of {name} is {tuple(grid)}; with {option} each extent must be a multiple of the "
        "cluster's"
    )


def checking_grid(start: Start, kernel: Loaded) -> Start:
    """`start`, after a look at the grid if the kernel has clusters."""
    if not (cluster := getattr(kernel.metadata, "ctas_per_cga", None)):
        return start
    preferred = getattr(kernel.metadata, "preferred_ctas_per_cga", None)
    x, y, z = preferred or cluster

    def checked(*args: Any) -> Any:
        if args[0] % x or args[1] % y or args[2] % z:
            raise grid_error(kernel.metadata.name, args[:3], cluster, preferred)
        return start(*args)

    return only_checking(checked, start)


def install() -> None:
    """Patch the options and the config."""
    wraps_method(CUDABackend, "parse_options", _parse_options)
    wraps_method(triton.Config, "__init__", _init_config)
    triton.Config.ctas_per_cga = property(_config_cluster, _set_config_cluster)
    triton.Config.preferred_ctas_per_cga = property(lambda config: config.kwargs.get(_SHAPES[1]))
