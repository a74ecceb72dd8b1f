"""Finds MLIR, a C++ compiler and LLVM's programs, for `make`, `pip install` and lit alike.

`python scripts/toolchain.py` prints MLIR's prefix; with a program's name, that program's path.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FETCHED = ROOT / ".deps/toolchain"  # Where fetch_toolchain.py puts conda-forge's packages.
MAJORS = (22, 21)

ADVICE = """\
Install it in one of these ways:
  Debian:       apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev libzstd-dev zlib1g-dev g++
  conda-forge:  micromamba create -n mlir -c conda-forge mlir=21.1 gxx zlib, then activate it
For an MLIR that is somewhere else, set MLIR_DIR to <prefix>/lib/cmake/mlir. Without MLIR_DIR,
`make` and `pip install` fetch one from conda-forge, or from the mirror in TLX_CONDA_CHANNEL."""


class ToolchainError(Exception):
    """A tool that the build needs is missing or has failed. The message is for the user."""


def major_version(config_dir: Path) -> int | None:
    """The major version of the MLIR whose CMake files are in `config_dir`, if there is one."""
    try:
        config = (config_dir / "MLIRConfig.cmake").read_text()
    except OSError:
        return None
    match = re.search(r"set\(LLVM_VERSION (\d+)\.", config)
    return int(match[1]) if match else None


def _which(name: str, *folders: Path) -> Path | None:
    """`name` in one of `folders`, or on PATH if there are none."""
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)) or None)
    return Path(found) if found else None


def _in_prefix(name: str, prefix: Path) -> Path | None:
    # conda-forge keeps FileCheck, not and split-file in libexec.
    return _which(name, prefix / "bin", prefix / "libexec/llvm")


def compilers(config_dir: Path) -> tuple[str, str] | None:
    """The C and C++ compilers for the MLIR in `config_dir`, if there are any."""
    prefix, major = config_dir.parents[2], major_version(config_dir)
    if prefix == FETCHED:  # Its archives need the C++ library that came with them.
        return str(FETCHED / "bin/clang"), str(FETCHED / "bin/clang++")
    if cxx := os.environ.get("CXX"):
        return os.environ.get("CC", "cc"), cxx
    if _which(f"clang++-{major}"):
        return f"clang-{major}", f"clang++-{major}"
    found = _in_prefix("c++", prefix) or _which("c++")
    if found and not found.is_relative_to(FETCHED):
        return str(found.with_name("cc")), str(found)
    return None


def _usual_prefixes() -> list[Path]:
    prefixes = [
        *os.environ.get("CMAKE_PREFIX_PATH", "").split(os.pathsep),
        *(f"/usr/lib/llvm-{major}" for major in MAJORS),
        os.environ.get("CONDA_PREFIX"),
        "/usr/local",
        "/usr",
        FETCHED,
    ]
    return [Path(prefix).absolute() for prefix in prefixes if prefix]


def _missing_mlir(problem: str) -> ToolchainError:
    return ToolchainError(f"TLX needs MLIR 21 or 22 to build, and {problem}.\n{ADVICE}")


def find_mlir() -> Path | None:
    """The directory of MLIR's CMake files: `$MLIR_DIR`, or the first usual one that can build."""
    if chosen := os.environ.get("MLIR_DIR"):
        major = major_version(Path(chosen))
        if major not in MAJORS:
            holds = f"MLIR {major}" if major else "no MLIRConfig.cmake"
            raise _missing_mlir(f"MLIR_DIR ({chosen}) holds {holds}")
        return Path(chosen).absolute()
    for prefix in _usual_prefixes():
        found = prefix / "lib/cmake/mlir"
        if (
            major_version(found) in MAJORS
            and _in_prefix("mlir-tblgen", prefix)
            and compilers(found)
        ):
            return found
    return None


def mlir_dir() -> Path:
    """Like `find_mlir`, where there has to be one."""
    if found := find_mlir():
        return found
    raise _missing_mlir("none was found together with a C++ compiler")


def mlir_prefix() -> Path:
    """The prefix that MLIR is installed under."""
    return mlir_dir().parents[2]


def find_program(name: str) -> Path | None:
    """The program `name` from MLIR's prefix, else from PATH, else from the fetched toolchain."""
    mlir = find_mlir()
    beside_mlir = mlir and (
        _in_prefix(name, mlir.parents[2]) or _which(f"{name}-{major_version(mlir)}")
    )
    return beside_mlir or _which(name) or _in_prefix(name, FETCHED)


def program(name: str) -> Path:
    """Like `find_program`, for a program that has to be there."""
    if found := find_program(name):
        return found
    raise ToolchainError(f"`{name}` is not installed. In a checkout, `make setup` installs it.")


def has_python_headers() -> bool:
    """Whether this Python has Python.h, against which Triton compiles its launcher."""
    return Path(sysconfig.get_path("include"), "Python.h").is_file()


if __name__ == "__main__":
    try:
        print(*map(program, sys.argv[1:]) if sys.argv[1:] else [mlir_prefix()], sep="\n")
    except ToolchainError as error:
        sys.exit(str(error))
