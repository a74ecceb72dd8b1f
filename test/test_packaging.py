"""The sdist and the wheel hold what they should, and work away from the checkout.

The wheel reuses the `tlx-opt` that is already built, and nothing is downloaded.
"""

from __future__ import annotations

import email
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
import tlx
from packaging.requirements import Requirement
from support import ROOT
from tlx.host.version import SUPPORTED

sys.path.insert(0, str(ROOT / "scripts"))

import fetch_toolchain
import toolchain

TLX_OPT = Path(os.environ.get("TLX_OPT") or ROOT / "python/tlx/bin/tlx-opt").absolute()
STEM = f"triton_tlx-{tlx.__version__}"

KERNEL = """
import triton
import triton.language as tl
import torch
import tlx

@triton.jit
def fill(first, second):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tl.store(first + tl.arange(0, 128), 1.0)
        with tlx.async_task(num_warps=4, registers=40):
            tl.store(second + tl.arange(0, 128), 2.0)

print(tlx.__file__)
print(tlx.compile(fill, torch.empty(128), torch.empty(128), target="sm90").ir["ptx"])
"""


def run(*command: str | Path, cwd: Path, **env: str) -> subprocess.CompletedProcess[str]:
    """Run `command` with `env` added and no TLX_OPT inherited. stderr is merged into stdout."""
    inherited = {name: value for name, value in os.environ.items() if name != "TLX_OPT"}
    return subprocess.run(
        command,
        cwd=cwd,
        env=inherited | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(*command: str | Path, cwd: Path, **env: str) -> str:
    result = run(*command, cwd=cwd, **env)
    assert result.returncode == 0, result.stdout
    return result.stdout


def path_with(folder: Path) -> str:
    """PYTHONPATH with `folder` first. The rest may select the Triton under test."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def build_command(kind: str, out: Path) -> list[str | Path]:
    return [sys.executable, "-m", "build", "-nx", f"--{kind}", "--outdir", out]


def build_wheel(source: Path, out: Path, **env: str) -> Path:
    output_of(*build_command("wheel", out), cwd=source, TLX_OPT=str(TLX_OPT), **env)
    (wheel,) = out.glob("*.whl")
    return wheel


def requirements(wheel: Path) -> dict[str, Requirement]:
    """What installing `wheel` without extras asks for, by name."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = email.message_from_bytes(archive.read(f"{STEM}.dist-info/METADATA"))
    parsed = map(Requirement, metadata.get_all("Requires-Dist", []))
    return {found.name: found for found in parsed if found.marker is None}


def files_in(root: Path, *folders: str) -> set[str]:
    return {
        str(path.relative_to(root))
        for folder in folders
        for path in (root / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The unpacked sdist. It is made from a copy, because building one writes to the tree."""
    scratch = tmp_path_factory.mktemp("sdist")
    ignore = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    checkout = shutil.copytree(ROOT, scratch / "checkout", ignore=ignore)
    output_of(*build_command("sdist", scratch), cwd=checkout)
    with tarfile.open(scratch / f"{STEM}.tar.gz") as archive:
        # Debian 12's Python has no filters, and later ones warn unless one is chosen.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(scratch)
    return scratch / STEM


@pytest.fixture(scope="module")
def wheel(source: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_wheel(source, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def site(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the wheel installed in it."""
    folder = tmp_path_factory.mktemp("site")
    install = ["-m", "pip", "install", "--no-index", "--no-deps", "--target", folder, wheel]
    output_of(sys.executable, *install, cwd=folder)
    return folder


def test_sdist_has_the_compiler_sources_and_no_binary(source: Path) -> None:
    folders = ("cmake", "include", "lib", "tools", "scripts")
    assert files_in(source, *folders) == files_in(ROOT, *folders)
    assert (source / "CMakeLists.txt").is_file()
    assert not (source / "python/tlx/bin").exists()


def test_wheel_is_tagged_for_any_python_on_this_platform(wheel: Path) -> None:
    platform = sysconfig.get_platform().replace("-", "_")
    assert wheel.name == f"{STEM}-py3-none-{platform}.whl"


def test_wheel_has_the_whole_package_and_nothing_else(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert f"{STEM}.dist-info/licenses/LICENSE" in names
    packaged = {name for name in names if not name.startswith(f"{STEM}.dist-info/")}
    assert packaged == files_in(ROOT / "python", "tlx") | {"tlx/bin/tlx-opt"}


def test_wheel_accepts_exactly_the_supported_tritons(wheel: Path) -> None:
    required = requirements(wheel)
    assert set(required) == {"triton", "numpy", "ml_dtypes", "tqdm"}
    accepted = [(3, minor) for minor in range(20) if f"3.{minor}.1" in required["triton"].specifier]
    assert accepted == list(SUPPORTED)


@pytest.mark.parametrize(
    ("name", "package", "requires_triton"),
    [("triton_rocm", "triton", False), ("tritonclient", "tritonclient", True)],
)
def test_source_install_leaves_a_renamed_triton_alone(
    source: Path, tmp_path: Path, name: str, package: str, requires_triton: bool
) -> None:
    other = tmp_path / "other"
    for path, text in {
        f"{name}-3.6.0.dist-info/METADATA": f"Name: {name}\nVersion: 3.6.0\n",
        f"{name}-3.6.0.dist-info/RECORD": f"{package}/__init__.py,,\n",
        f"{package}/__init__.py": "",
    }.items():
        (other / path).parent.mkdir(parents=True, exist_ok=True)
        (other / path).write_text(text)
    wheel = build_wheel(source, tmp_path, PYTHONPATH=path_with(other))
    assert ("triton" in requirements(wheel)) == requires_triton


def test_installed_tlx_opt_is_stripped_and_needs_no_llvm(site: Path) -> None:
    program = site / "tlx/bin/tlx-opt"
    assert "--tlx-" in output_of(program, "--help", cwd=site)
    readelf = toolchain.program("readelf")
    headers = output_of(readelf, "--wide", "--sections", "--dynamic", program, cwd=site)
    assert "RUNPATH" not in headers
    assert "RPATH" not in headers
    assert ".text" in headers
    assert ".symtab" not in headers
    needed = {
        line.split("[")[1].split(".so")[0] for line in headers.split("\n") if "NEEDED" in line
    }
    glibc = {"libc", "libm", "libdl", "librt", "libpthread"}
    assert {name for name in needed if not name.startswith("ld-")} <= glibc


def test_installed_package_compiles_a_kernel(site: Path, tmp_path: Path) -> None:
    (tmp_path / "kernel.py").write_text(KERNEL)
    env = {"PYTHONPATH": path_with(site), "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    output = output_of(sys.executable, "kernel.py", cwd=tmp_path, **env)
    assert str(site / "tlx/__init__.py") in output
    assert ".target sm_90a" in output
    assert "setmaxnreg" in output


def test_installed_command_runs(site: Path, tmp_path: Path) -> None:
    assert "demo" in output_of(site / "bin/tlx", "--help", cwd=tmp_path, PYTHONPATH=path_with(site))


@pytest.mark.parametrize(
    ("config", "found"), [(None, "no MLIRConfig.cmake"), ("set(LLVM_VERSION 19.1.7)", "MLIR 19")]
)
def test_missing_mlir_says_what_to_install(
    source: Path, tmp_path: Path, config: str | None, found: str
) -> None:
    if config:
        (tmp_path / "MLIRConfig.cmake").write_text(config)
    result = run(*build_command("wheel", tmp_path), cwd=source, MLIR_DIR=str(tmp_path))
    assert result.returncode != 0
    assert f"MLIR 21 or 22 to build, and MLIR_DIR ({tmp_path}) holds {found}" in result.stdout
    assert "libmlir-22-dev" in result.stdout
    assert "mlir=21.1" in result.stdout
    assert "Traceback" not in result.stdout


def test_no_fetched_package_may_be_of_any_age():
    """Unbounded, the solver took CMake 3.5 in order to have OpenSSL 4."""
    specs = fetch_toolchain._specs()
    assert [spec for spec in specs if not re.fullmatch(r"[\w-]+>?=[\d.]+", spec)] == []
    needed = re.search(r"required\(VERSION (.*)\)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert f"cmake>={needed}" in specs


@pytest.mark.parametrize("version", ["3.5.1", "3.10.0"])
def test_unsupported_triton_says_what_to_install(tmp_path: Path, version: str) -> None:
    (tmp_path / "triton.py").write_text(f"__version__ = {version!r}")
    path = os.pathsep.join([str(tmp_path), str(ROOT / "python")])
    result = run(sys.executable, "-c", "import tlx", cwd=tmp_path, PYTHONPATH=path)
    assert f"ImportError: Triton {version} is installed" in result.stdout
    assert "pip install 'triton>=3.6,<3.10'" in result.stdout


@pytest.mark.parametrize(
    ("program", "listing", "wanted"),
    [
        ("nvidia-smi", "GPU 0: NVIDIA H100", "torch==2.11.0\n"),
        ("rocminfo", "  Name: gfx942", "torch==2.11.0+rocm7.2\n"),
        ("rocminfo", "  Name: gfx1100", "torch==2.13.0+cpu\n"),
    ],
)
def test_set_up_chooses_pytorch_by_the_gpu(tmp_path, program, listing, wanted):
    scripts = {"nvidia-smi": "", "rocminfo": "", "pip": "", program: f"echo '{listing}'"}
    scripts["python"] = '[ "$1" = -m ] && echo "$@"'  # It finds no module, and installs none.
    (tmp_path / "bin").mkdir()
    for name, body in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    command = [ROOT / "scripts/setup-venv.sh", "python", tmp_path]
    done = subprocess.run(command, env=path, capture_output=True, text=True, check=True)
    installs = [line for line in done.stdout.splitlines(True) if line.startswith("-m pip install")]
    assert installs[0].endswith(wanted)
