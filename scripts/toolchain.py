"""Finds MLIR 22 and the LLVM programs beside it, for `make`, `pip install` and lit alike.

`python scripts/toolchain.py` prints MLIR's prefix; with a program's name, that program's path.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAJOR = 22

ADVICE = f"""\
Install it in one of these ways:
  Debian:       apt-get install libmlir-{MAJOR}-dev mlir-{MAJOR}-tools llvm-{MAJOR}-dev \
libzstd-dev zlib1g-dev g++
  conda-forge:  micromamba create -n mlir -c conda-forge mlir={MAJOR}.1 zlib, then activate it
  a checkout:   `make build` does one of the two for you
For an MLIR that is somewhere else, set MLIR_DIR to <prefix>/lib/cmake/mlir."""


class ToolchainError(Exception):
    """A tool that the build needs is missing or has failed. The message is for the user."""


def _major_version(config_dir: Path) -> int | None:
    """The major version of the MLIR whose CMake files are in `config_dir`, if there is one."""
    try:
        config = (config_dir / "MLIRConfig.cmake").read_text()
    except OSError:
        return None
    match = re.search(r"set\(LLVM_VERSION (\d+)\.", config)
    return int(match[1]) if match else None


def _usual_prefixes() -> list[Path]:
    chosen = os.environ.get("CMAKE_PREFIX_PATH", "").split(os.pathsep)
    prefixes = [
        *chosen,
        ROOT / ".deps/llvm",  # Where setup-system.sh puts conda-forge's packages.
        f"/usr/lib/llvm-{MAJOR}",
        os.environ.get("CONDA_PREFIX"),
        "/usr/local",
        "/usr",
    ]
    return [Path(prefix) for prefix in prefixes if prefix]


def mlir_dir() -> Path:
    """The directory of MLIR's CMake files: `$MLIR_DIR` if set, else the first usual one."""
    if chosen := os.environ.get("MLIR_DIR"):
        found = _major_version(Path(chosen))
        if found == MAJOR:
            return Path(chosen).absolute()
        holds = f"MLIR {found}" if found else "no MLIRConfig.cmake"
        problem = f"MLIR_DIR ({chosen}) holds {holds}"
    else:
        for prefix in _usual_prefixes():
            if _major_version(prefix / "lib/cmake/mlir") == MAJOR:
                return prefix.absolute() / "lib/cmake/mlir"
        problem = "it was not found"
    raise ToolchainError(f"TLX needs MLIR {MAJOR} to build, and {problem}.\n{ADVICE}")


def mlir_prefix() -> Path:
    """The prefix that MLIR is installed under."""
    return mlir_dir().parents[2]


def find_program(name: str) -> Path | None:
    """The program `name` from MLIR's prefix or else from PATH, where `name-22` comes first."""
    prefix = mlir_prefix()
    # conda-forge keeps FileCheck, not and split-file in libexec.
    beside_mlir = os.pathsep.join([str(prefix / "bin"), str(prefix / "libexec/llvm")])
    found = (
        shutil.which(name, path=beside_mlir)
        or shutil.which(f"{name}-{MAJOR}", path=beside_mlir)
        or shutil.which(f"{name}-{MAJOR}")
        or shutil.which(name)
    )
    return Path(found) if found else None


def program(name: str) -> Path:
    """Like `find_program`, for a program that has to be there."""
    if found := find_program(name):
        return found
    raise ToolchainError(f"`{name}` is not installed. In a checkout, `make setup` installs it.")


if __name__ == "__main__":
    try:
        print(*map(program, sys.argv[1:]) if sys.argv[1:] else [mlir_prefix()], sep="\n")
    except ToolchainError as error:
        sys.exit(str(error))
