#!/usr/bin/env bash
# Packs a tlx-opt that `make wheel` has built into a manylinux wheel: build-wheel.sh PYTHON BUILD
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 build=$2
installer=$PWD/.deps/installer

scripts/create-venv.sh "$python" "$installer"
export PATH=$installer/bin:$PATH
python -m pip install --quiet --disable-pip-version-check auditwheel build patchelf 'setuptools>=77'
rm -rf "$build/wheel"
TLX_OPT=$(realpath "$build/bin/tlx-opt") python -m build --quiet --wheel --no-isolation \
  --skip-dependency-check --outdir "$build/wheel"
# It fails if the program needs a later glibc, and otherwise adds the tags that the wheel has earned.
python -m auditwheel repair --plat "manylinux_2_28_$(uname -m)" --wheel-dir dist "$build"/wheel/*.whl
