"""`torch.compile(backend="tlx")`: Inductor, with one more pass over the joint graph.

There both passes of training lie together as functional ATen ops, whatever the model's source
looked like, and what to save for the backward pass is not yet decided.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor
from torch._inductor import config as inductor_config
from torch._inductor.custom_graph_pass import CustomGraphPass

from tlx.compiler import cache_key
from tlx.pytorch import (
    _attention,
    _calls,
    _decisions,
    _flex,
    _linear,
    _reductions,
    _scatters,
    _slopes,
)
from tlx.pytorch._choice import Chooser
from tlx.sim.settings import current_settings, is_simulating

_POLICY = "tlx.replace"
_POLICIES = ("faster", "supported")
_HOOK = "joint_custom_post_pass"  # After Inductor has made SDPA of attention that was spelled out.


class _SendToOps(CustomGraphPass):
    """Runs the user's own passes for this hook, and then ours."""

    def __init__(self, policy: str, earlier: Any) -> None:
        self._policy = policy
        self._earlier = earlier if isinstance(earlier, (list, tuple)) else [earlier] * bool(earlier)

    def __call__(self, graph: torch.fx.Graph) -> None:
        for earlier in self._earlier:
            earlier(graph)
        graph.eliminate_dead_code()
        chooser = Chooser(only_if_faster=self._policy == "faster")
        for module in (_attention, _flex, _scatters, _linear, _reductions):
            for candidate in module.candidates(graph):
                _decisions.note(chooser.settle(candidate))
        _slopes.save_slopes(graph)

    def uuid(self) -> Any:
        """What Inductor's caches must know of this pass. None turns them off."""
        others = [each.uuid() if hasattr(each, "uuid") else None for each in self._earlier]
        if None in others:
            return None
        simulated = current_settings().target.name if is_simulating() else None
        return cache_key.key(), self._policy, simulated, *others


# Not in stock Inductor's graphs, whose cached code would outlive a release of TLX.
_calls.register(lambda: isinstance(getattr(inductor_config, _HOOK), _SendToOps))


def _inductor_options(mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name.replace("-", "_"): value for name, value in options.items()}
    policy = given.pop(_POLICY, _POLICIES[0])
    if policy not in _POLICIES:
        raise ValueError(f'the option "{_POLICY}" is {policy!r}; use "faster" or "supported"')
    if unknown := sorted(given.keys() - set(torch._inductor.list_options())):
        raise ValueError(
            f'backend="tlx" has no option {unknown[0]!r}; it takes "{_POLICY}", and those of '
            "torch._inductor.list_options()"
        )
    chosen = {**(torch._inductor.list_mode_options(mode) if mode else {}), **given}
    return {**chosen, _HOOK: _SendToOps(policy, chosen.get(_HOOK, getattr(inductor_config, _HOOK)))}


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The back end that `torch.compile(model, backend="tlx")` names.

    It is Inductor, with attention, FlexAttention and matrix products with their epilogues sent to
    `tlx.ops` where they are supported and measure faster. `torch.compile` takes Inductor's modes
    and options for it, and the option "tlx.replace": "supported" replaces without measuring, and
    "faster" is the default.
    """
    chosen = _inductor_options(mode, options or {})
    with contextlib.ExitStack() as stack:
        if _decisions.is_collecting():  # A hit in this cache would skip our pass.
            stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        compiled: Callable[..., Any] = torch._inductor.compile(graph, list(example_inputs), chosen)
    return compiled


def _reset() -> None:
    """Called by `torch.compiler.reset`, which frees Inductor's CUDA graphs."""
    from torch._inductor.cudagraph_trees import reset_cudagraph_trees

    reset_cudagraph_trees()


backend.reset = _reset  # type: ignore[attr-defined]
