"""`attn_implementation="tlx"` for Hugging Face transformers.

transformers calls `describe_mask` once a forward pass, and gives its result to `attend` in each
layer. Together they compute what its "eager" does with a dense mask.
"""


def register_with_transformers() -> None:
    """Make `attn_implementation="tlx"` choose `tlx.ops.attention` in Hugging Face transformers."""
    from transformers import AttentionInterface, AttentionMaskInterface

    from tlx.pytorch._transformers.attention import attend
    from tlx.pytorch._transformers.rules import describe_mask

    AttentionInterface.register("tlx", attend)
    AttentionMaskInterface.register("tlx", describe_mask)
