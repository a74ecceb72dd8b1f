"""Builds `tlx-opt` with CMake, for `make` and for setup.py.

`python scripts/build_tlx_opt.py BUILD_DIR` is the developer's build: warnings are errors, and the
result goes to python/tlx/bin, where the package looks for it. With `--keep` it stays in BUILD_DIR.
"""

from __future__ import annotations

import filecmp
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import FETCHED, ROOT, ToolchainError, compilers, find_program, mlir_dir, program

IN_CHECKOUT = ROOT / "python/tlx/bin/tlx-opt"


def _environment(mlir: Path) -> dict[str, str]:
    """The caller's environment, with the compilers and the fastest tools filled in.

    CMake reads these variables only when it first configures a directory.
    """
    if not (found := compilers(mlir)):
        raise ToolchainError("TLX needs a C++17 compiler to build: install g++, or set CXX.")
    env = {**os.environ, "CC": found[0], "CXX": found[1]}
    if mlir.is_relative_to(FETCHED):
        # Flags that were meant for the system's compiler could bring in the system's C library.
        for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"):
            env.pop(name, None)
        # clang's own configuration would have the program look for libraries in this checkout.
        (sysroot,) = FETCHED.glob("*/sysroot")
        env["LDFLAGS"] = shlex.join(["--no-default-config", f"--sysroot={sysroot}", "-fuse-ld=lld"])
    if "clang" in Path(env["CXX"]).name:
        env.setdefault("CXXFLAGS", "-Xclang -fno-pch-timestamp")  # For ccache.
        if find_program("ld.lld"):
            env.setdefault("LDFLAGS", "-fuse-ld=lld")
    if ccache := find_program("ccache"):
        env.setdefault("CMAKE_CXX_COMPILER_LAUNCHER", str(ccache))
        # Without this, ccache passes over every file that uses a precompiled header.
        env.setdefault("CCACHE_SLOPPINESS", "pch_defines,time_macros")
    env.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    return env


def build(build_dir: Path, *, werror: bool) -> Path:
    """Configure and build in `build_dir`, and return the path of the program."""
    mlir = mlir_dir()
    env, prefix = _environment(mlir), mlir.parents[2]
    cache = build_dir / "CMakeCache.txt"
    if cache.exists() and f"={mlir}\n" not in cache.read_text():
        cache.unlink()  # It remembers another MLIR's compilers and libraries.
    cmake = program("cmake")
    options = [
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={program('ninja')}",
        f"-DMLIR_DIR={mlir}",
        f"-DCMAKE_PREFIX_PATH={prefix}",  # conda-forge's zlib and zstd are there too.
        f"-DTLX_WERROR={'ON' if werror else 'OFF'}",
        *shlex.split(env.get("CMAKE_ARGS", "")),
    ]
    for step, arguments in {
        "Configuring": ["-S", ROOT, "-B", build_dir, *options],
        "Building": ["--build", build_dir, "--target", "tlx-opt"],
    }.items():
        print(f"{step} tlx-opt with the MLIR in {prefix}", flush=True)
        if subprocess.run([cmake, *arguments], env=env).returncode:
            raise ToolchainError(f"{step} tlx-opt with the MLIR in {prefix} failed.")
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
        built = build(Path(sys.argv[1]), werror=True)
        if "--keep" not in sys.argv:
            install(built, IN_CHECKOUT)
    except ToolchainError as error:
        sys.exit(str(error))
