"""`kernel[grid](...)` in the simulator."""

from __future__ import annotations

import bdb
import dataclasses
import difflib
import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from triton import CompilationError

from tlx.compiler import launch_checks
from tlx.compiler.api import compile_launch
from tlx.compiler.report import Report
from tlx.errors import CompileError, KernelError, KernelWarning, ResourceError, SourceLine, warn_at
from tlx.host.backend.amd_options import TunedOptions
from tlx.host.backend.nvidia_options import (
    ClusterOptions,
    cluster_shape,
    grid_error,
    preferred_shape,
)
from tlx.host.frontend.functions import definition_line, uses_tlx
from tlx.host.interpreter import front_end, operators
from tlx.host.runtime import autotuning, diversion
from tlx.language._core import emitting_to
from tlx.language._core import kernel as current_kernel
from tlx.language.tasks import MAX_THREADS
from tlx.sim import frames, ops, reports  # noqa: F401  (`ops` registers the handlers.)
from tlx.sim.interpreter import runtime
from tlx.sim.interpreter.arguments import Arguments
from tlx.sim.interpreter.builder import Builder
from tlx.sim.interpreter.semantic import Semantic
from tlx.sim.settings import current_settings, current_stream, watcher
from tlx.sim.simulator import Simulator, Triple
from tlx.targets import Target

_OPTIONS_OF = {
    backend: {field.name for field in dataclasses.fields(options)}
    for backend, options in (("cuda", ClusterOptions), ("hip", TunedOptions))
}
# Either vendor's, as the simulator may stand in for another GPU than a launch was written for.
_OPTIONS = set().union(*_OPTIONS_OF.values())
_MAX_NVIDIA_GRID = (2**31 - 1, 65535, 65535)
_tensors_as_values = operators.for_simulation(lambda: current_kernel().semantic, runtime.callee)


def _grid(value: Any, target: Target) -> Triple:
    extents = [int(extent) for extent in value] if isinstance(value, (tuple, list)) else []
    if not 1 <= len(extents) <= 3 or min(extents) < 0:
        raise ValueError(f"the grid is {value!r}; it must be one to three integers from 0")
    x, y, z = [*extents, 1, 1][:3]
    if target.backend == "cuda" and any(map(operator.gt, extents, _MAX_NVIDIA_GRID)):
        raise ValueError(f"the grid is {value!r}; {target.name} takes up to {_MAX_NVIDIA_GRID}")
    return x, y, z


def _clusters(
    options: dict[str, Any], grid: Triple, name: str, target: Target
) -> tuple[Triple, Triple | None]:
    """The required shape, and the preferred one."""
    given = options.get("ctas_per_cga")
    shape = (1, 1, 1) if given is None else cluster_shape(given)
    preferred = preferred_shape(options.get("preferred_ctas_per_cga"), given and shape, target.name)
    if any(extent % size for extent, size in zip(grid, preferred or shape, strict=True)):
        raise grid_error(name, grid, shape, preferred)
    return shape, preferred


def _warps(count: Any, target: Target, where: SourceLine) -> int:
    if not isinstance(count, int) or count < 1 or count & (count - 1):
        reason = f"num_warps is {count}; it must be a power of two"
        raise CompileError(reason, where, code="compile.launch")
    if count * target.warp_size > MAX_THREADS:
        reason = f"num_warps is {count}; a CTA has at most {MAX_THREADS // target.warp_size}"
        raise ResourceError(reason, where, code="resource.warps")
    return count


def _check_as_compiled(sim: Simulator, kernel: Any, args: Any, kwargs: dict[str, Any]) -> None:
    foreign = sorted(kwargs.keys() - {*kernel.arg_names} - _OPTIONS_OF[sim.target.backend])
    own = {name: value for name, value in kwargs.items() if name not in foreign}
    accepted = front_end.check(sim.target, kernel, args, own)
    sim.semantic.is_tlx, said = accepted.is_tlx, list(accepted.warnings)
    if foreign:
        text = f"{sim.target.name} has no launch option {foreign[0]}; a compiled launch refuses it"
        said.append((KernelWarning(text, code="warning.simulation"), sim.frames.kernel_line))
    for warning, where in said:
        if (str(warning), where) not in sim.warned:
            sim.warned.add((str(warning), where))
            warn_at(where, str(warning), warning.code)


def _resources(target: Target, kernel: Any, args: Any, kwargs: dict[str, Any]) -> Report | None:
    """None where this process cannot compile, or the kernel only simulates, as with a `print`."""
    if diversion.interpreter_is_on():
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile_launch(target, kernel, args, kwargs).report
    except CompilationError:
        return None


def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    """Simulate one launch. Options that only steer the compiler have no effect."""
    if warmup:
        return
    launch = functools.partial(_launch, kernel, args, kwargs, grid)
    with reports.warning_of(current_settings().warned):
        if watch := watcher.get():
            watch(launch, kernel, args, kwargs)
        else:
            launch(Simulator)


def _launch(
    kernel: Any, args: Any, kwargs: dict[str, Any], grid: Any, simulator: Callable[..., Simulator]
) -> None:
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    named = {key: value for key, value in kwargs.items() if key in kernel.arg_names}
    bound = inspect.signature(kernel.fn).bind(*args, **named)
    bound.apply_defaults()
    settings, where = current_settings(), definition_line(kernel)
    extents = _grid(grid(dict(bound.arguments)) if callable(grid) else grid, settings.target)
    cluster, preferred = _clusters(kwargs, extents, kernel.fn.__name__, settings.target)
    if unknown := sorted(kwargs.keys() - named.keys() - _OPTIONS):
        reason = (
            f"`{unknown[0]}` is neither a parameter of {kernel.fn.__name__} nor a launch option"
        )
        similar = difflib.get_close_matches(unknown[0], [*kernel.arg_names, *_OPTIONS], 1)
        hint = f"; did you mean `{similar[0]}`?" if similar else ""
        raise CompileError(reason + hint, where, code="compile.launch")
    warps = _warps(kwargs.get("num_warps", 4), settings.target, where)

    has_tma = settings.target.has("tma")
    if has_tma and (problem := launch_checks.problem_among(bound.arguments.values())):
        raise KernelError(problem, where, code="fault.descriptor")

    overlaps = bool(kwargs.get("launch_pdl")) and settings.target.has("dependent_launch")
    stream = current_stream()
    launch = stream.begin(kernel.fn.__name__, overlaps)
    sim = simulator(settings.target, settings.seed, extents, cluster, warps, launch, preferred)
    sim.semantic = Semantic(Builder(sim), runtime.callee)
    sim.frames.kernel_line = where
    arguments = Arguments(sim, stream)
    with _tensors_as_values, emitting_to(sim):
        parameters = front_end.compilable(kernel).params
        values = {p.name: arguments.convert(p, bound.arguments[p.name]) for p in parameters}
        _check_as_compiled(sim, kernel, args, kwargs)
        try:
            sim.run(functools.partial(frames.call_kernel, runtime.callee(kernel), values))
        except KernelError as error:
            error.where = error.where or frames.failing_line(error.__traceback__)
            if reports.only_warns(error.code):
                arguments.copy_back()
            raise
        except (CompilationError, bdb.BdbQuit, Warning, MemoryError):
            raise
        except Exception as error:  # Triton's typing rules raise all kinds.
            reason = str(error) or type(error).__name__
            raise CompileError(reason, frames.failing_line(error.__traceback__)) from error
    arguments.copy_back()
    sim.pollers.check_compiled_fit(lambda: _resources(sim.target, kernel, args, kwargs))


def _tensors(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif hasattr(value, "untyped_storage"):
            yield value
        elif hasattr(value, "base"):  # A descriptor, or a reinterpreted tensor.
            yield from _tensors([value.base])


def run_autotuned(tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    """Simulate one config that fits, since there are no times to compare; the seed picks it.

    The tuner's cache stays as it is, so a later launch on a GPU is tuned for real.
    """
    configs = autotuning.pruned_configs(tuner, args, kwargs)
    named = {**dict(zip(tuner.arg_names, args, strict=False)), **kwargs}
    storages = [tensor.untyped_storage() for tensor in _tensors(named.values())]
    saved = [storage.clone() for storage in storages] if len(configs) > 1 else []
    first = current_settings().seed % len(configs)
    order = [*configs[first:], *configs[:first]]
    for config in order:
        tuner.best_config = config
        if config.pre_hook is not None:
            config.pre_hook({**named, **config.all_kwargs()})
        try:
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            return
        except Exception as error:
            is_tlx = uses_tlx(front_end.compilable(autotuning.innermost(tuner)))
            if config is order[-1] or not autotuning.skips(config, error, is_tlx):
                raise
            for storage, contents in zip(storages, saved, strict=True):
                storage.copy_(contents)
