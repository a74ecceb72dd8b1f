"""A whole program, from a seed or from a tree: a Python file that checks itself when it is run."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass

from tlx.targets import DEFAULT_TARGET, TARGETS

from fuzz import statements  # noqa: F401 (Fills the table of kinds.)
from fuzz.arena import DTYPES
from fuzz.statements.amd import warp_pipeline
from fuzz.storage import HOST_DESCRIPTORS
from fuzz.tree import Node
from fuzz.values import store_variables
from fuzz.view_chain import view_chain
from fuzz.writer import Writer, flatten

_BUDGETS = (3, 5, 6, 8, 10)
_SOURCE = """\
import tlx
import torch
import triton
import triton.language as tl
from fuzz.helpers import add_and_max, centred, offsets, offsets_3d, total_at

BYTES = tl.constexpr({nbytes})  # Of each CTA's arena, to which all the pointers point.


@triton.jit
def kernel({arguments}, zero):
{body}
{reference}

TARGET = "{target}"
OPTIONS = {options}
ENVIRONMENT = {environment}
DESCRIPTORS = {descriptors}
ARENA = {parts}

if __name__ == "__main__":
    from fuzz.check import main

    main(__file__)
"""


@dataclass(frozen=True)
class Program:
    tree: Node
    target: str
    source: str
    features: frozenset[str]


def generate(seed: int, target: str = DEFAULT_TARGET) -> Program:
    rng = random.Random(seed)
    budget = _BUDGETS[int(rng.random() * len(_BUDGETS))]
    return _write(Writer(Node("kernel"), rng, TARGETS[target], budget))


def rewrite(tree: Node, target: str) -> Program:
    """The program of an edited tree."""
    return _write(Writer(tree, None, TARGETS[target]))


def _write(k: Writer) -> Program:
    options: dict[str, object] = {"num_warps": k.main.warps}
    if k.cluster > 1:
        options["ctas_per_cga"] = tuple(k.cluster if axis == k.axis else 1 for axis in range(3))
        k.features.add("mode:cluster")
    mode = k.way("mode", ["plain"] * 5 + ["probes", *["jitter"] * 3, "watchdog"] * k.has("ptx"))
    environment = {"TLX_WATCHDOG": "1"} if mode == "watchdog" else {}
    if mode == "jitter":
        environment = {"TLX_JITTER": str(k.pick("jitter", range(1, 1000)))}
    elif mode == "probes":
        environment = {"_TLX_PROBES": "ctas=2 events=16"}

    k.main.top = k.mark()
    kind = k.way(
        "program",
        ["statements"] * 6
        + ["view chain"]
        + ["warp pipeline"] * (k.has("mfma") and k.main.warps == 8),
    )
    if kind == "statements":
        k.block([8])
    else:
        (view_chain if kind == "view chain" else warp_pipeline)(k)
    store_variables(k)
    body = "\n".join(flatten(k.at.lines, 1))
    prologue = [
        f"{dtype.name} += tl.program_id({k.axis}) * (BYTES // {dtype.size})"
        for dtype in DTYPES
        if re.search(rf"\b{dtype.name}\b", body)
    ]
    if "statement:dependent_launch" in k.features:
        options["launch_pdl"] = True
        prologue.append("tlx.gdc_wait()")
    # Without any of TLX's operations, a kernel is Triton's alone and gets none of TLX's guarantees.
    if re.search(r"\brank\b", body) or not re.search(
        r"tlx\.(?!make_tensor_descriptor\(None)", body
    ):
        rank = "tlx.cluster_cta_rank()" if k.has("clusters") else "tlx.assume_uniform(zero)"
        prologue.append(f"rank = {rank}")
    descriptors = ", ".join(HOST_DESCRIPTORS) * k.has("tma")
    if k.host_descriptors and k.chance("descriptors in a tuple", 40):
        k.features.add("descriptor:in a tuple")
        prologue.append(f"{descriptors} = host_tiles")
        descriptors = "host_tiles"
    reference = ["", "", ("def reference(tile, zero=0):", k.reference), ""] if k.reference else []
    source = _SOURCE.format(
        nbytes=k.arena.nbytes,
        arguments=", ".join(
            [*(dtype.name for dtype in DTYPES), *[descriptors] * bool(descriptors)]
        ),
        body="\n".join([*flatten(prologue, 1), body]),
        reference="\n".join(flatten(reference, 0)),
        target=k.target.name,
        options=options,
        environment=environment,
        descriptors=k.host_descriptors,
        parts=k.arena.parts,
    )
    return Program(k.chooser.node, k.target.name, source, frozenset(k.features))
