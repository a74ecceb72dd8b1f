"""`tlx.ops` in whole models: a `torch.compile` back end, and attention for transformers."""

from tlx.pytorch._backend import backend
from tlx.pytorch._decisions import Decision, Decisions, decisions
from tlx.pytorch._transformers import register_with_transformers

__all__ = ["Decision", "Decisions", "backend", "decisions", "register_with_transformers"]
