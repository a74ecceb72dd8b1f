"""Fetches MLIR and a C++ compiler from conda-forge into .deps/toolchain. It needs no root.

`python scripts/fetch_toolchain.py` does so, with py-rattler. With `--check` it only tells, by its
exit status, whether the machine already has all that `make test` needs.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

from toolchain import ADVICE, FETCHED, ToolchainError, find_mlir, find_program, has_python_headers

_LLVM = "21.1"
# What is built against this glibc starts on every distribution that Triton's own wheels do.
_GLIBC = "2.28"
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHON_HEADERS = FETCHED / f"include/python{_PYTHON}"
_FOR_MAKE = (
    "cmake",
    "ninja",
    "g++",
    "FileCheck",
    "not",
    "split-file",
    "llvm-objdump",
    "clang-format-22",
)
# clang builds tlx-opt, which it does much sooner. Triton, Inductor and the tests call GCC, by these
# names, from a folder that the Makefile puts last on PATH.
_COMPILERS = ("cc", "gcc", "c++", "g++")
_WRAPPER = """\
#!/bin/sh
# A library is loaded beside the system's C++ library, which is older than this compiler's.
case " $* " in *" -shared "*) set -- "$@" -static-libstdc++ -static-libgcc ;; esac
exec {} "$@"
"""


def _specs() -> list[str]:
    subdir = _SUBDIRS.get(platform.machine())
    if sys.platform != "linux" or not subdir:
        found = f"{sys.platform} on {platform.machine()}"
        raise ToolchainError(f"TLX needs Linux on {' or '.join(_SUBDIRS)}, and this is {found}.")
    specs = [f"{name}={_LLVM}" for name in ("mlir", "clangxx", "lld")]
    # Each has a lower bound, or the solver may take an ancient release of one package in order to
    # have the newest of another.
    specs += [
        f"sysroot_{subdir}={_GLIBC}",
        "gxx>=14",
        "openssl>=3",
        "zlib>=1.3",
        "cmake>=3.20",
        "ninja>=1.10",
        "clang-format-22>=22",
    ]
    return specs if has_python_headers() else [*specs, f"python={_PYTHON}"]


def _cache() -> Path:
    """Where downloads are kept for the next build: in the user's cache, if it can be written."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tlx/conda")
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    return cache if os.access(cache, os.W_OK) else FETCHED.with_name("conda")


async def _install(specs: list[str], channel: str, prefix: Path) -> None:
    import rattler

    cache = _cache()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = [(record.size or 0) / 1e6 for record in records]
    print(f"  {len(records)} packages, {sum(megabytes):.0f} MB, kept in {cache}", flush=True)

    # rattler's own bar shows only on a terminal, which pip and CI do not give it.
    class Progress(rattler.InstallerReporter):
        done = 0

        def on_link_start(self, operation: int, package_name: str) -> int:
            self.done += 1
            print(f"  [{self.done}/{len(records)}] {package_name}", flush=True)
            return 0

    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        reporter=None if sys.stdout.isatty() else Progress(),
        alternative_target_prefix=FETCHED,
    )


def _write_aliases(folder: Path) -> None:
    folder.mkdir()
    for name in ("openssl", "strip"):  # For Inductor's checksums, and for setup.py.
        (folder / name).symlink_to(f"../bin/{name}")
    for name in _COMPILERS:
        command = shlex.join([str(FETCHED / "bin" / name), f"-idirafter{_PYTHON_HEADERS}"])
        (folder / name).write_text(_WRAPPER.format(command))
        (folder / name).chmod(0o755)


def fetch() -> None:
    """Install the toolchain. An interrupted fetch leaves nothing that would pass for one."""
    specs, channel = _specs(), os.environ.get("TLX_CONDA_CHANNEL") or "conda-forge"
    partial = FETCHED.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    print(f"Fetching MLIR {_LLVM} and compilers from {channel} into {FETCHED}", flush=True)
    try:
        asyncio.run(_install(specs, channel, partial))
    except Exception as error:  # rattler's exceptions have no common base.
        reason = f"{type(error).__name__}: {str(error).strip()}"
        raise ToolchainError(
            f"TLX needs MLIR to build, and could not fetch it from {channel}.\n{reason}\n{ADVICE}"
        ) from error
    _write_aliases(partial / "aliases")
    shutil.rmtree(FETCHED, ignore_errors=True)
    partial.rename(FETCHED)


def is_complete() -> bool:
    """Whether the system's tools and the fetched ones are together all that `make test` needs."""
    has_headers = has_python_headers() or _PYTHON_HEADERS.is_dir()
    return bool(find_mlir()) and has_headers and all(map(find_program, _FOR_MAKE))


if __name__ == "__main__":
    try:
        sys.exit(not is_complete() if "--check" in sys.argv else fetch())
    except ToolchainError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
