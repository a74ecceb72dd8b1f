"""Runs the installed GPU's tests and benchmarks, and writes a report that its owner can send.

`make report` runs this. The report is Markdown, and names no user, host or private folder.
"""

from __future__ import annotations

import argparse
import platform
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import tlx
import torch
import triton
from tlx.ops._runtime.launch import target_of
from tlx.targets import RUN_AS, TARGETS

ROOT = Path(__file__).resolve().parents[1]
SUITES = ("gemm", "attention-forward", "attention-backward")
OUTCOMES = ("passed", "failed", "skipped")
_MAX_FAILURES, _MAX_MESSAGE = 100, 300


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""


def _table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def describe_machine(target: str) -> str:
    """The GPU and the versions."""
    gpu = torch.cuda.get_device_properties(0)
    driver = _output("nvidia-smi", "--id=0", "--query-gpu=driver_version", "--format=csv,noheader")
    facts = {
        "GPU": f"{gpu.name}, {gpu.multi_processor_count} SMs, {gpu.total_memory >> 30} GiB",
        "Target": target + (f", as {RUN_AS}" if RUN_AS else ""),
        "Driver": driver,
        "CUDA or ROCm": torch.version.hip or torch.version.cuda,
        "TLX": f"{tlx.__version__} {_output('git', 'describe', '--always', '--dirty')}",
        "Triton": triton.__version__,
        "PyTorch": torch.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    }
    return _table(["Part", "Version"], [fact for fact in facts.items() if fact[1]])


def summarize_tests(junit: Path) -> tuple[str, bool]:
    """The counts by folder and each failure, from pytest's XML; and whether all is well."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    failures = []
    for case in ElementTree.parse(junit).iter("testcase"):
        module = (case.get("classname") or case.get("name", "")).removeprefix("test.")
        faults = [child for child in case if child.tag in ("failure", "error")]
        outcome = "failed" if faults else "passed" if case.find("skipped") is None else "skipped"
        counts[module.partition(".")[0]][outcome] += 1
        if faults:
            message = " ".join(faults[0].get("message", "").split())
            failures.append(
                f"- `{module}::{case.get('name')}`: {anonymous(message)[:_MAX_MESSAGE]}"
            )
    rows = [(folder, *(counts[folder][each] for each in OUTCOMES)) for folder in sorted(counts)]
    parts = [_table(["Tests", *OUTCOMES], rows) if rows else "No test ran."]
    parts += ["\n".join(failures[:_MAX_FAILURES])] * bool(failures)
    parts += [f"And {len(failures) - _MAX_FAILURES} more."] * (len(failures) > _MAX_FAILURES)
    return "\n\n".join(parts), bool(rows) and not failures


def run_tests(arguments: Sequence[str]) -> tuple[str, bool]:
    """Under xdist, a test that hangs or faults ends only its worker."""
    with tempfile.TemporaryDirectory() as folder:
        junit = Path(folder, "tests.xml")
        command = ["-m", "pytest", "--quiet", "--tb=line", "-m", "gpu", f"--junitxml={junit}"]
        status = subprocess.run([sys.executable, *command, *arguments], cwd=ROOT).returncode
        if not junit.exists():
            return f"pytest ended with status {status}, and gave no results.", False
        text, is_well = summarize_tests(junit)
    return text, is_well and not status


def run_benchmarks(arguments: Sequence[str]) -> tuple[str, bool]:
    """`tlx bench` prints Markdown."""
    command = [sys.executable, "-m", "tlx", "bench", "--quick", *arguments]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    ending = f"\n\n`tlx bench` ended with status {done.returncode}." * bool(done.returncode)
    return (done.stdout.strip() + ending).strip(), not done.returncode


def anonymous(text: str) -> str:
    """`text` without the folders of this checkout, of Python and of the user."""
    for folder, name in ((ROOT, "."), (Path(sys.prefix), "$PYTHON"), (Path.home(), "~")):
        text = text.replace(f"{folder}/", f"{name}/")
    return text


def main() -> int:
    """Gives 1 if anything failed, and 2 without a supported GPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "build/report.md", help="the report's file")
    add("--jobs", type=int, default=2, help="processes that run tests")
    add("--tests", nargs="+", default=[], metavar="PATH", help="only these files or folders")
    add("--suites", nargs="+", default=SUITES, help="of `tlx bench`")
    add("--match", default="", metavar="TEXT", help="only benchmarks whose title contains this")
    args = parser.parse_args()
    target = target_of(torch.device("cuda")) if torch.cuda.is_available() else "no GPU"
    if target not in TARGETS:
        print(f"PyTorch sees {target}; TLX supports {', '.join(TARGETS)}", file=sys.stderr)
        return 2
    args.out.parent.mkdir(parents=True, exist_ok=True)
    tests, tests_pass = run_tests([f"--numprocesses={args.jobs}", *args.tests])
    speeds, speeds_pass = run_benchmarks([*args.suites, f"--match={args.match}"])
    verdict = "everything passed" if tests_pass and speeds_pass else "something failed"
    parts = [f"# TLX on {target}: {verdict}", describe_machine(target)]
    report = anonymous("\n\n".join([*parts, "## Tests", tests, "## Benchmarks", speeds]) + "\n")
    args.out.write_text(report, encoding="utf-8")
    print(f"\n{report}\nThis report is in {args.out}. Please send it to TLX's maintainers.")
    return int(not (tests_pass and speeds_pass))


if __name__ == "__main__":
    raise SystemExit(main())
