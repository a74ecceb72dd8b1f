"""Builds `tlx-opt` with CMake, for `make` and for setup.py.

`python scripts/build_tlx_opt.py BUILD_DIR` is the developer's build: warnings are errors, and the
result goes to python/tlx/bin, where the package looks for it.
"""

from __future__ import annotations

import filecmp
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import MAJOR, ROOT, ToolchainError, find_program, mlir_dir, mlir_prefix, program

IN_CHECKOUT = ROOT / "python/tlx/bin/tlx-opt"


def _environment() -> dict[str, str]:
    """The caller's environment, with the fastest tools filled in where it chooses none.

    CMake reads these variables only when it first configures a directory.
    """
    env = dict(os.environ)
    if "CXX" not in env:
        if shutil.which(f"clang++-{MAJOR}"):
            env |= {"CC": f"clang-{MAJOR}", "CXX": f"clang++-{MAJOR}"}
            env.setdefault("CXXFLAGS", "-Xclang -fno-pch-timestamp")  # For ccache.
            if shutil.which(f"ld.lld-{MAJOR}"):
                env.setdefault("LDFLAGS", "-fuse-ld=lld")
        elif compiler := find_program("c++"):
            env |= {"CC": str(program("cc")), "CXX": str(compiler)}
        else:
            raise ToolchainError("TLX needs a C++17 compiler to build: install g++, or set CXX.")
    if ccache := find_program("ccache"):
        env.setdefault("CMAKE_CXX_COMPILER_LAUNCHER", str(ccache))
        # Without this, ccache passes over every file that uses a precompiled header.
        env.setdefault("CCACHE_SLOPPINESS", "pch_defines,time_macros")
    env.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    return env


def build(build_dir: Path, *, werror: bool) -> Path:
    """Configure and build in `build_dir`, and return the path of the program."""
    env = _environment()
    cmake = program("cmake")
    options = [
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={program('ninja')}",
        f"-DMLIR_DIR={mlir_dir()}",
        f"-DCMAKE_PREFIX_PATH={mlir_prefix()}",  # conda-forge's zlib and zstd are there too.
        f"-DTLX_WERROR={'ON' if werror else 'OFF'}",
        *shlex.split(env.get("CMAKE_ARGS", "")),
    ]
    for step, arguments in {
        "Configuring": ["-S", ROOT, "-B", build_dir, *options],
        "Building": ["--build", build_dir, "--target", "tlx-opt"],
    }.items():
        if subprocess.run([cmake, *arguments], env=env).returncode:
            raise ToolchainError(f"{step} tlx-opt with the MLIR in {mlir_prefix()} failed.")
    return build_dir / "bin/tlx-opt"


def install(built: Path, destination: Path) -> None:
    """Copy `built` to `destination`, which a running process may be executing."""
    if destination.exists() and filecmp.cmp(built, destination, shallow=False):
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_suffix(".partial")
    shutil.copyfile(built, partial)
    partial.chmod(0o755)
    partial.replace(destination)


if __name__ == "__main__":
    try:
        install(build(Path(sys.argv[1]), werror=True), IN_CHECKOUT)
    except ToolchainError as error:
        sys.exit(str(error))
