"""The record of what the back end replaced, and why it left the rest."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch

from tlx.host.patching import temporarily


@dataclass(frozen=True)
class Decision:
    """What `backend="tlx"`, or eager attention, did with one operation.

    Attributes:
        op: "attention", "matmul", "scatter" or "reduction".
        problem: Its type, shapes and options, in words.
        source: The "file:line" of the call, or "" if PyTorch kept none.
        replaced: Whether it went to `tlx.ops`, or for the last two, took a faster form.
        reason: Why, in words.
        speedup: PyTorch's time on the GPU over ours, if both were measured.
    """

    op: str
    problem: str
    source: str
    replaced: bool
    reason: str
    speedup: float | None = None


class Decisions(list[Decision]):
    """A list of `Decision`, which prints with equal ones counted."""

    def __str__(self) -> str:
        lines = [f"tlx replaced {sum(d.replaced for d in self)} of {len(self)} operations"]
        for each, count in sorted(collections.Counter(self).items(), key=_replaced_first):
            verb = "replaced" if each.replaced else "left"
            lines.append(f"{verb} {count} x {each.op} {each.problem}: {each.reason}")
            if each.source:
                lines.append(f"    {each.source}")
        return "\n".join(lines)


def _replaced_first(counted: tuple[Decision, int]) -> bool:
    return not counted[0].replaced


def type_name(tensor: torch.Tensor) -> str:
    """A tensor's type as "bfloat16"."""
    return str(tensor.dtype).removeprefix("torch.")


def shape_words(tensor: torch.Tensor) -> str:
    """A shape as "[2, s1, 64]"."""
    return f"[{', '.join(map(str, tensor.shape))}]"


def attention_problem(q: torch.Tensor, k: torch.Tensor) -> str:
    """How the `problem` of attention begins."""
    return f"{type_name(q)} {shape_words(q)} on {k.shape[2]} keys"


_open: ContextVar[tuple[Decisions, ...]] = ContextVar("tlx_decisions", default=())


@contextmanager
def decisions() -> Iterator[Decisions]:
    """Collect the back end's decisions on the graphs that this thread compiles inside the block.

    `torch.compile` compiles at a model's first call, so put that call in the block. Eager SDPA,
    after `activate_for_sdpa`, adds a decision at each call.
    """
    collected = Decisions()
    with temporarily(_open, (*_open.get(), collected)):
        yield collected


def is_collecting() -> bool:
    """Whether a `decisions` block is open."""
    return bool(_open.get())


def note(decision: Decision) -> None:
    """Add to every open block's list."""
    for collected in _open.get():
        collected.append(decision)
