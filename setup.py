"""What pyproject.toml cannot say: how `tlx-opt` gets into the wheel, and when to require Triton."""

from __future__ import annotations

import os
import shutil
import site
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.errors import SetupError

sys.path.insert(0, str(Path(__file__).resolve().parent / "scripts"))

import build_tlx_opt
import fetch_toolchain
import toolchain


def has_renamed_triton() -> bool:
    """Whether `import triton` is served by a distribution such as pytorch-triton or triton-rocm."""
    # pip's build isolation takes the environment's packages off sys.path, so name their folders.
    folders = [*sys.path, *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return any(
        "triton/__init__.py" in map(str, found.files or ())
        for found in metadata.distributions(path=folders)
        if (name := found.metadata.get("Name", "")) != "triton" and "triton" in name
    )


def requirements() -> list[str]:
    # pip cannot tell that a renamed Triton meets the requirement, and would write `triton` over
    # its files. `import tlx` checks the version either way.
    triton = [] if has_renamed_triton() else ["triton>=3.6,<3.10"]
    return [*triton, "numpy", "ml_dtypes", "tqdm"]


class PlatformDistribution(Distribution):
    """Holds native code, though no extension module."""

    def has_ext_modules(self) -> bool:
        return True


class CleanBuild(build):
    """Starts empty, so that a module deleted since the last build stays out of the wheel."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "tlx"), ignore_errors=True)
        super().run()


class BuildTlxOpt(build_ext):
    """Puts `tlx-opt` in the package: the one that `$TLX_OPT` names, or else a new build."""

    def run(self) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="tlx-build-") as scratch:
                self._package(self._prebuilt() or self._build(Path(scratch)))
        except (toolchain.ToolchainError, subprocess.CalledProcessError) as error:
            raise SetupError(str(error)) from error

    def _prebuilt(self) -> Path | None:
        chosen = os.environ.get("TLX_OPT")
        if chosen and not Path(chosen).is_file():
            raise SetupError(f"TLX_OPT ({chosen}) is not a file. Unset it to build tlx-opt.")
        return Path(chosen) if chosen else None

    def _build(self, folder: Path) -> Path:
        if not toolchain.find_mlir():
            fetch_toolchain.fetch()
        return build_tlx_opt.build(folder, werror=False)

    def _package(self, program: Path) -> None:
        if self.editable_mode:
            build_tlx_opt.install(program, build_tlx_opt.IN_CHECKOUT)
            return
        packaged = Path(self.build_lib, "tlx/bin/tlx-opt")
        build_tlx_opt.install(program, packaged)
        if strip := toolchain.find_program("strip"):  # Every toolchain has it; TLX_OPT needs none.
            subprocess.run([strip, packaged], check=True)


class AnyPythonWheel(bdist_wheel):
    """`tlx-opt` is a program, not an extension module, so one wheel serves every Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    install_requires=requirements(),
    distclass=PlatformDistribution,
    cmdclass={"build": CleanBuild, "build_ext": BuildTlxOpt, "bdist_wheel": AnyPythonWheel},
    options={"build": {"build_base": "build/setuptools"}},
)
