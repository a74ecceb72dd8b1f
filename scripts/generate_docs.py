"""Writes docs/api.md from the docstrings, and docs/support.md from the primitives and the tests.

Run it after changing either: `python scripts/generate_docs.py`. A test fails while they are stale.
"""

from __future__ import annotations

import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tlx
from tlx.cli.machine import RUN_ON_HARDWARE
from tlx.ops._runtime import launch
from tlx.targets import TARGETS

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by scripts/generate_docs.py. Do not edit. -->"

# The reference's sections, by module. A module of the language that is not listed comes last.
SECTIONS = {
    "tlx.language.tasks": "Tasks",
    "tlx.language.pipes": "Pipes",
    "tlx.language.buffers": "Buffers",
    "tlx.language.barriers": "Barriers and fences",
    "tlx.language.tma": "TMA",
    "tlx.language.paging": "TMA",
    "tlx.language.copies": "Copies by pointer",
    "tlx.language.dots": "Dots",
    "tlx.language.tensor_cores": "Dots on Blackwell",
    "tlx.language.tensor_memory": "Tensor memory",
    "tlx.language.cluster": "Clusters",
    "tlx.language.flags": "Flags and counters",
    "tlx.language.tile_schedulers": "Tile schedulers",
    "tlx.language.dependent_launch": "Programmatic dependent launch",
    "tlx.language.launch_control": "Cluster launch control",
    "tlx.language.aliasing": "Aliasing",
    "tlx.language.layouts": "Layouts",
    "tlx.language.pins": "Pinned layouts",
    "tlx.language.amd": "AMD",
    "tlx.language.registers": "Registers and matrix instructions",
    "tlx.language.gfx1250": "gfx1250",
    "tlx.language.scopes": "Profiling",
    "tlx.language.utilities": "Utilities",
    "tlx.language.types": "Types",
}
# What a section is about, in the terms of the hardware's manuals.
INTRODUCTIONS = {
    "Tasks": "Warp specialization: giving a CTA's warps different code and, with `setmaxnreg`, "
    "different numbers of registers.",
    "Pipes": "Multistage producer-consumer pipelines: a ring of buffers, with a full and an empty "
    "`mbarrier` for each stage.",
    "Buffers": "Tiles in shared memory (LDS on AMD) or tensor memory, and views of them.",
    "Barriers and fences": "`mbarrier` arrivals, waits and transaction counts (`expect_tx`), named "
    "barriers (`bar.sync` and `bar.arrive`), and proxy and memory fences.",
    "TMA": "Copies of whole tiles by the Tensor Memory Accelerator (`cp.async.bulk.tensor`), and "
    "the tensor maps that describe them.",
    "Copies by pointer": "Asynchronous copies that need no descriptor: `cp.async` and "
    "`cp.async.bulk` on NVIDIA, and direct loads to LDS on AMD.",
    "Dots": "Asynchronous matrix products on the tensor cores: `wgmma` on Hopper, and "
    "`tcgen05.mma` on Blackwell.",
    "Dots on Blackwell": "`tcgen05.commit`, and block-scaled `tcgen05.mma` for the MX formats.",
    "Tensor memory": "Blackwell's TMEM, which holds the accumulators of `tcgen05.mma`.",
    "Clusters": "Thread block clusters and their distributed shared memory (DSMEM).",
    "Flags and counters": "Semaphores in global memory, for split-K, stream-K and work queues.",
    "Tile schedulers": "Handing out tiles to the CTAs of a persistent kernel.",
    "Programmatic dependent launch": "PDL: starting a kernel before the previous one has ended, "
    "with `griddepcontrol`.",
    "Cluster launch control": "CLC: Blackwell's work stealing, with `clusterlaunchcontrol`.",
}
HOST_SECTIONS = {
    "tlx.compiler": "Compiling without a GPU",
    "tlx.sim": "Simulating",
    "tlx.pictures": "Simulating",
    "tlx.errors": "Errors and warnings",
}
# Modules by the name that kernels import them under.
MODULES = {
    "tlx.ops": "Operators",
    "tlx.flash_attn": "The FlashAttention interface",
    "tlx.pytorch": "PyTorch models",
    "tlx.warp_spec": "Ring helpers",
    "tlx.mxfp8_utils": "MXFP8 conversion",
    "triton.language.extra.cuda.inline_ptx_lib": "Paired fp32 arithmetic",
    "triton.language.extra.subtile_ops": "Subtiles",
}

COLUMNS = tuple(TARGETS)
GPU_TESTS = (
    "test/language/test_*.py",
    "test/compat/test_helpers.py",
    "test/profiler/test_runs.py",
    "tutorials/*.py",
)
# What has run on Hopper under TLX_RUN_AS.
ELSEWHERE_TESTS = (
    "test/language/test_dots.py",
    "test/language/test_pipes.py",
    "test/support/tiles.py",
)
ELSEWHERE_OPERATORS = {
    "attention",
    "attention_backward",
    "attention_varlen",
    "fused_matmul",
    "matmul",
}
ELSEWHERE = "run on Hopper"
EMULATED = "emulated"
EMULATED_OPERATORS = {"attention", "matmul"}
SCANNED_SEEDS = 150  # Of the generated kernels that have been checked for each target.
RUN, SIMULATED, ABSENT = "run on hardware", "compiled and simulated", "absent"
STATUSES = f"""\
Each table lists operators or primitives by target, and each cell says how that pair was checked.
The names are those of Meta's TLX, with [our own](from-meta-tlx.md#added) beside them.

| Status | Meaning |
|---|---|
| {RUN} | A test that uses the name runs on that GPU. |
| {SIMULATED} | It compiles for that target, and runs in the simulator. |
| {ELSEWHERE} | The same, and a test of that target's lowering has passed on an H100. |
| {EMULATED} | The same, and its machine code runs in [our emulator](amd.md#memory-ordering). |
| as `sm100`, as `sm120` | The tests of that target, which has the same lowering, stand for it. |
| {ABSENT} | Using it on that target is an error. |"""
CHECKING = """\
## Checking a GPU

Only Hopper has been tested on hardware. For each other target, at least 1,000
[generated kernels](fuzzing.md#what-has-been-run) have been compiled and simulated. On `gfx942` and
`gfx950`, the emulator agreed with the simulator on each of them.

| Targets | Chips | What checks the code |
|---|---|---|
| `sm90` | H100, H200 | The tests and benchmarks, on those GPUs |
| `sm100` | [B200, GB200](blackwell.md) | ptxas, the simulator, and a comparison with Gluon's PTX |
| `sm103`, `sm110` | B300, GB300; Jetson Thor | ptxas and the simulator |
| `sm120`, `sm121` | [RTX 50, RTX PRO; DGX Spark](sm120.md) | ptxas, the simulator, and an H100 |
| `gfx942`, `gfx950` | [MI300; MI350](amd.md) | LLVM's assembler, the simulator and an emulator |
| `gfx1250` | [gfx1250](gfx1250.md) | The assembler of Triton 3.8 and 3.9, and the simulator |

If you have one of these GPUs, run this in a checkout and send us `build/report.md`:

```sh
make report
```

The command sets everything up, and runs that GPU's tests and the GEMM and attention benchmarks. The
report lists the versions, the number of tests that passed, each failure's message, and the speeds
beside PyTorch's. It names no user or host. To run only a part, see
`python scripts/hardware_report.py --help`."""

# The public names of Meta's TLX, and ours. A dotted name lies under triton.language.extra.
NAMES = {
    "Tasks": "async_tasks async_task async_task_replica_id",
    "Buffers": """storage_kind local_alloc local_view local_slice local_trans local_reshape
        local_reinterpret local_load local_store local_transpose local_gather local_scatter pipe""",
    "Aliasing": "storage_alias_spec reuse_group reuse_group_type",
    "Barriers and fences": """alloc_barriers alloc_warp_barrier barrier_expect_bytes barrier_wait
        barrier_arrive named_barrier_wait named_barrier_arrive fence fence_async_shared""",
    "TMA": """async_descriptor_load async_descriptor_store async_descriptor_store_wait
        async_descriptor_prefetch_tensor allocate_tensor_descriptor make_tensor_descriptor
        reinterpret_tensor_descriptor lookup_pages""",
    "Copies by pointer": "async_load async_load_commit_group async_load_wait_group async_store",
    "Tensor cores": "async_dot async_dot_wait async_dot_scaled tcgen05_commit tmem_copy subslice",
    "Clusters": """cluster_cta_rank cluster_size_1d cluster_barrier fence_mbarrier_init_cluster
        remote_view remote_shmem_store async_remote_shmem_store async_remote_shmem_copy""",
    "Between CTAs and launches": """flag_signal flag_wait counter_next tile_scheduler gdc_wait
        gdc_launch_dependents""",
    "Cluster launch control": """clc_create_context clc_producer clc_consumer _alloc_clc_responses
        _clc_issue _clc_query""",
    "Layouts": """layout swizzled_layout swizzled_shared_layout_encoding
        padded_shared_layout_encoding shared_linear_layout_encoding nv_mma_shared_layout_encoding
        tensor_memory_layout_encoding amd_mfma_layout dot_operand_layout require_layout
        release_layout zeros assert_same_layout dump_layout""",
    "AMD": """buffer_load buffer_store buffer_atomic_add buffer_load_to_local warp_pipeline_stage
        assume_uniform amd_sched_barrier extract_slice rematerialized_range amd_register_resident
        amd_register_handoff amd_scheduled_mfma amd_mfma_commit dot_scaled""",
    "gfx1250": """update_tensor_descriptor async_amd_descriptor_load
        async_amd_descriptor_load_fused async_amd_descriptor_store async_amd_descriptor_wait
        amd_descriptor_prefetch_tensor require_amd_wmma_layout""",
    "Utilities": """dtype_of size_of get_fp8_format_name thread_id clock64 prefetch
        vote_ballot_sync task_any target_name scope stoch_round warp_redux _to_mxfp8_block""",
    "Classes": """buffered_tensor buffered_tensor_type mbarrier mbarrier_type async_token
        storage_alias_spec_type storage_alias_spec_type_class reuse_group_ir_type
        tensor_descriptor_ptr tensor_descriptor_ptr_type layout_encoding shared_layout_encoding
        DummyRegisterLayoutEncoding TMemCTAMode clc_response clc_response_type
        CLCPipelineContext Pages""",
    "Helper modules": """tlx.warp_spec.get_bufidx_phase cuda.inline_ptx_lib._mul_f32x2
        cuda.inline_ptx_lib._sub_f32x2 cuda.inline_ptx_lib._fma_f32x2
        cuda.inline_ptx_lib.tanh_approx_fp32 subtile_ops._split_n_2D subtile_ops._join_n_2D
        tlx.mxfp8_utils._cvt_e4m3x4_f32 tlx.mxfp8_utils._to_mxfp8_block_with_block_amax
        tlx.mxfp8_utils._to_mxfp8_32x32_block""",
}
# Classes whose values come from, or only go to, one primitive. They share its support.
SERVES = {
    "local_alloc": "buffered_tensor buffered_tensor_type storage_kind",
    "alloc_barriers": "mbarrier mbarrier_type",
    "async_load": "async_token",
    "lookup_pages": "Pages",
    "storage_alias_spec": "storage_alias_spec_type storage_alias_spec_type_class reuse_group "
    "reuse_group_type reuse_group_ir_type",
    "allocate_tensor_descriptor": "tensor_descriptor_ptr tensor_descriptor_ptr_type",
    "require_layout": "DummyRegisterLayoutEncoding",
    "swizzled_layout": "layout_encoding shared_layout_encoding",
    "subslice": "tensor_memory_layout_encoding TMemCTAMode",
    "amd_scheduled_mfma": "amd_mfma_layout dot_operand_layout",
    "clc_create_context": "clc_response clc_response_type CLCPipelineContext",
}


def targets_of(thing: Any) -> frozenset[str] | None:
    """The targets that a primitive, or the class that it constructs, declares."""
    return getattr(thing, "targets", getattr(thing.__init__, "targets", None))


# docs/api.md


def _default(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value).__name__ == "dtype" and type(value).__module__.startswith("triton"):
        return f"tl.{value.codegen_name()}"
    return repr(value).replace("'", '"')


class _Verbatim(str):
    __repr__ = str.__str__


def _parameters(thing: Any) -> str:
    shown = [
        p.replace(
            annotation=p.empty,
            default=p.empty if p.default is p.empty else _Verbatim(_default(p.default)),
        )
        for p in inspect.signature(thing).parameters.values()
        if p.name not in ("self", "_generator")
    ]
    return str(inspect.Signature(shown))


def _prose(thing: Any) -> str:
    """The docstring, with its `Args:` and `Attributes:` blocks as lists."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        raise SystemExit(f"{thing} is public, so it needs a docstring")
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    entry = re.compile(r"^    (\*{0,2}\w+(?:, \w+)*): ", re.MULTILINE)
    text = entry.sub(lambda found: f"- `{found[1].replace(', ', '`, `')}`: ", text)
    return re.sub(r"(?<=\S\n) {8}(?=\S)", "  ", text)


def _members(cls: type) -> Iterator[str]:
    for name, raw in vars(cls).items():
        if name.startswith("_") or not (
            isinstance(raw, (property, classmethod)) or inspect.isfunction(raw)
        ):
            continue
        member = getattr(cls, name)
        if isinstance(raw, property) and not raw.__doc__:
            continue  # It is among the class's `Attributes:`.
        call = "" if isinstance(raw, property) else _parameters(member)
        yield f"- `.{name}{call}`: {' '.join(_prose(member).split())}"


def _entry(name: str, thing: Any) -> str:
    plain = getattr(thing, "fn", thing)  # A jit function's own.
    is_class = inspect.isclass(plain)
    # Users only receive values of the other classes.
    is_called = not is_class or (
        "__init__" in vars(plain)
        and plain.__module__.startswith("tlx.language")
        and not plain.__module__.endswith(".types")
        and "_type" not in name
    )
    parts = [f"### `{name}`"]
    if is_called:
        call = textwrap.fill(name + _parameters(plain), 100, subsequent_indent="    ")
        parts.append(f"```python\n{call}\n```")
    parts.append(_prose(plain))
    if is_class and issubclass(plain, enum.Enum):
        parts.append("Members: " + ", ".join(f"`{member.name}`" for member in plain) + ".")
    elif is_class and not name.endswith("_type"):
        parts.append("\n".join(_members(plain)))
    if (targets := targets_of(plain)) and targets != set(TARGETS):
        parts.append(f"Only on {', '.join(sorted(targets))}.")
    return "\n\n".join(filter(None, parts))


def _in_source_order(names: Iterable[str]) -> list[str]:
    def place(name: str) -> tuple[str, int]:
        thing = inspect.unwrap(getattr(tlx, name))
        thing = getattr(thing, "fn", thing)
        return thing.__module__, inspect.getsourcelines(thing)[1]

    return sorted(names, key=place)


def api_page() -> str:
    """The text of docs/api.md."""
    titles = {**SECTIONS, **HOST_SECTIONS}
    language: dict[str, list[str]] = {title: [] for title in SECTIONS.values()}
    host: dict[str, list[str]] = {title: [] for title in HOST_SECTIONS.values()}
    for name in _in_source_order(tlx.__all__):
        module = getattr(tlx, name).__module__
        unlisted = module.rpartition(".")[2].replace("_", " ").capitalize()
        title = next((t for prefix, t in titles.items() if module.startswith(prefix)), unlisted)
        sections = host if title in host else language
        sections.setdefault(title, []).append(_entry(name, getattr(tlx, name)))
    for path, title in MODULES.items():
        module = importlib.import_module(path)
        host[title] = [f"In `{path}`."]
        host[title] += [_entry(name, getattr(module, name)) for name in module.__all__]

    sections = {**language, **host}
    links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections]
    parts = [
        f"{NOTICE}\n# API reference",
        "Names are attributes of `tlx` unless their section says otherwise. After `import tlx`,\n"
        "`triton.language.extra.tlx` is the same package. Shapes, counts, flags and strings are\n"
        "compile-time values; `pred` is a runtime boolean scalar. [support.md](support.md) lists\n"
        "each name by target.",
        "`import tlx` also gives Triton the launch option and `triton.Config` keyword\n"
        "`ctas_per_cga=(x, y, z)`, which groups the grid into clusters;\n"
        "`desc.store(..., store_reduce=)`; and on Triton 3.6, `tl.cat(a, b, dim=)`.",
        " ·\n".join(links),
    ]
    for title, entries in sections.items():
        parts += filter(None, [f"## {title}", INTRODUCTIONS.get(title), *entries])
    return "\n\n".join(parts) + "\n"


# docs/support.md


@functools.cache
def names_used_in(*patterns: str) -> set[str]:
    """What the files that match `patterns` take from `tlx`, or import from Triton's extras."""
    used = set()
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "tlx":
                used.add(node.attr)
            if isinstance(node, ast.ImportFrom) and ".extra." in (node.module or ""):
                used.update(alias.name for alias in node.names)
    return used


@functools.cache
def names_generated_for(target: str) -> set[str]:
    """What the fuzzer's kernels for `target` take from `tlx`."""
    sys.path.append(str(ROOT / "test"))
    generate = importlib.import_module("fuzz.program").generate
    sources = (generate(seed, target).source for seed in range(SCANNED_SEEDS))
    return set(re.findall(r"\btlx\.(\w+)", "".join(sources)))


def _find(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    try:
        owner = importlib.import_module(f"triton.language.extra.{module or 'tlx'}")
    except ModuleNotFoundError:
        return None
    return getattr(owner, attribute, None)


def tested_name(name: str) -> str:
    """The name whose use in a test exercises `name`."""
    return next((own for own, served in SERVES.items() if name in served.split()), name)


def support(name: str, target: str, on_gpu: set[str]) -> str:
    """One cell of the table. `on_gpu` holds the names that the GPU tests use."""
    tested = tested_name(name)
    if _find(name) is None or _find(tested) is None:
        return ABSENT
    declared = targets_of(_find(tested))
    if target not in (TARGETS if declared is None else declared):
        return ABSENT
    if TARGETS[target].runs_on and tested in names_used_in(*ELSEWHERE_TESTS):
        return ELSEWHERE
    if TARGETS[target].has("mfma") and tested in names_generated_for(target):
        return EMULATED
    if (original := TARGETS[target].variant_of) and tested not in names_generated_for(target):
        return f"as `{original}`"
    return RUN if target in RUN_ON_HARDWARE and tested.rpartition(".")[2] in on_gpu else SIMULATED


def operators() -> list[str]:
    """The public operators that plan launches of their own, and attention's backward pass."""
    public = {*importlib.import_module("tlx.ops").__all__, "attention_backward"}
    return sorted(public.intersection(launch._PLANNERS))


def operator_support(op: str, target: str) -> str:
    """One cell of the operators' table."""
    if not launch.planner(op, target):
        return ABSENT
    if TARGETS[target].runs_on and op in ELSEWHERE_OPERATORS:
        return ELSEWHERE
    if TARGETS[target].has("mfma") and op in EMULATED_OPERATORS:
        return EMULATED
    if original := TARGETS[target].variant_of:
        return f"as `{original}`"
    return RUN if target in RUN_ON_HARDWARE else SIMULATED


def _table(cells: dict[str, list[str]]) -> str:
    rows = [("Name", *COLUMNS), ("---",) * (1 + len(COLUMNS))]
    rows += [(name, *row) for name, row in cells.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def support_page() -> str:
    """The text of docs/support.md."""
    on_gpu = names_used_in(*GPU_TESTS)
    parts = [
        f"{NOTICE}\n# Support by target",
        STATUSES,
        CHECKING,
        "## Operators",
        _table({f"`{op}`": [operator_support(op, t) for t in COLUMNS] for op in operators()}),
    ]
    for title, names in NAMES.items():
        cells = {f"`{n}`": [support(n, t, on_gpu) for t in COLUMNS] for n in names.split()}
        parts += [f"## {title}", _table(cells)]
    return "\n\n".join(parts) + "\n"


PAGES = {"api.md": api_page, "support.md": support_page}

if __name__ == "__main__":
    for file, make in PAGES.items():
        (ROOT / "docs" / file).write_text(make(), encoding="utf-8")
