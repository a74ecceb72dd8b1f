"""Tells the keywords that a model merely passes on from those that ask attention for something.

Ignoring one of the second kind would change the result, even if "sdpa" and "eager" do ignore it: a
layer may put it into the mask for those two alone.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import PreTrainedModel

# These leave attention alone, or are read by ours.
_KNOWN = frozenset(
    (
        *("cu_seq_lens_k", "cu_seq_lens_q", "indices", "block_indices"),
        *("max_length_k", "max_length_q", "sliding_window"),
        *("cache_position", "position_embeddings", "position_ids", "seq_idx"),
        *("past_key_values", "use_cache", "deterministic"),
        *("encoder_attention_mask", "encoder_hidden_states", "encoder_outputs"),
        *("decoder_attention_mask", "decoder_input_ids", "decoder_inputs_embeds"),
        *("decoder_position_ids", "cache_params"),
        *("input_ids", "inputs_embeds", "token_type_ids", "mm_token_type_ids"),
        *("image_sizes", "interpolate_pos_encoding", "pixel_values"),
        *("labels", "logits_to_keep", "num_items_in_batch", "shift_labels"),
        *("output_hidden_states", "output_router_logits", "return_dict"),
    )
)


def _subclasses(base: Any) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _is_named_in(function: Any, name: str) -> bool:
    """A call's keywords are among its caller's constants, alone or in a tuple."""
    constants = inspect.unwrap(function).__code__.co_consts
    return any(name in (each if isinstance(each, tuple) else (each,)) for each in constants)


@functools.cache
def _is_another_input(layer: Any, name: str) -> bool:
    """Whether `name` is an input of a model, such as its image's grid, and not of this layer."""
    signatures = (inspect.signature(model.forward) for model in _subclasses(PreTrainedModel))
    is_input = any(name in signature.parameters for signature in signatures)
    return is_input and not _is_named_in(layer.forward, name)


@torch.compiler.assume_constant_result
def _may_ignore(layer: type, name: str) -> bool:
    return _is_another_input(layer, name)


def check(layer: torch.nn.Module, keywords: Mapping[str, Any]) -> None:
    """Refuse a keyword that may change attention in a way that we do not know."""
    for name, given in keywords.items():
        if given is not None and name not in _KNOWN and not _may_ignore(type(layer), name):
            raise ValueError(
                f'attn_implementation="tlx" does not support the argument {name}, which it does '
                'not know; use attn_implementation="sdpa" or "eager"'
            )
