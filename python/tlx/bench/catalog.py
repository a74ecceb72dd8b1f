"""The names of the suites and peers, which the command line lists without importing torch."""

# Each suite's module under `tlx.bench.suites`, and the function there that gives its cases.
SUITES = {
    "attention-forward": ("attention", "forward_cases"),
    "attention-backward": ("attention", "backward_cases"),
    "attention-head-dims": ("attention", "head_dim_cases"),
    "attention-grouped": ("attention", "grouped_cases"),
    "attention-windows": ("attention", "window_cases"),
    "attention-packed": ("packed_attention", "cases"),
    "attention-wide-scores": ("attention", "wide_score_cases"),
    "attention-fp8": ("attention", "fp8_cases"),
    "attention-random": ("random_attention", "cases"),
    "decoding": ("decoding", "cases"),
    "gemm": ("gemm", "cases"),
    "layers": ("layers", "product_cases"),
    "swiglu": ("layers", "swiglu_cases"),
    "other-shapes": ("other_shapes", "cases"),
    "fp8": ("fp8", "cases"),
    "grouped": ("grouped", "cases"),
    "int4": ("int4", "cases"),
    "dcat": ("dcat", "cases"),
    "rope": ("rope", "cases"),
    "host": ("host", "cases"),
    "memory": ("memory", "cases"),
}
SEEDED = ("attention-random", "layers")  # Their functions also take the seed.
DTYPES = {"fp16": "float16", "bf16": "bfloat16"}

OURS = "tlx"
PEERS = {
    "fa3": "FlashAttention-3",
    "fa4": "FlashAttention-4",
    "cudnn": "cuDNN SDPA",
    "flash": "Flash SDPA",
    "cublas": "cuBLAS",
    "scaled_mm": "torch._scaled_mm",
    "grouped_mm": "torch._grouped_mm",
    "int4pack_mm": "torch._weight_int4pack_mm",
    "torch": "PyTorch",
    "copy": "Device copy",
    "compiled": "torch.compile",
    "autotuned": "torch.compile, max-autotune",
    "cudnn+compiled": "cuDNN and torch.compile",
    "flash+compiled": "Flash and torch.compile",
    "flex": "FlexAttention",
    "triton": "Plain Triton",
}
# Not "cudnn+compiled": without it, DCAT would be compared with a peer several times too slow.
SLOW_TO_COMPILE = ("compiled", "autotuned", "flash+compiled", "flex", "triton")
