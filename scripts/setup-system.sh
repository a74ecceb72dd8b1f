#!/usr/bin/env bash
# Installs what the build and the tests need besides Python packages: setup-system.sh PYTHON
# Uses the distribution's packages where it can, and otherwise conda-forge's, in .deps/llvm.
# Changes nothing on a machine that has it all.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1

apt_python=(python3 python3-venv)
# With a GPU, Triton compiles its launcher against Python.h.
apt_build=(g++ cmake ninja-build ccache python3-dev)
apt_llvm=(libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 clang-format-22 lld-22
  libzstd-dev zlib1g-dev)
conda_llvm=(mlir=22.1 clang-format-22 zlib cmake ninja)

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }
has_python() { "$python" -c 'import ensurepip, sys; exit(sys.version_info < (3, 10))' 2>/dev/null; }
check_toolchain() {
  "$python" scripts/toolchain.py c++ cmake ninja mlir-tblgen FileCheck clang-format >/dev/null
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    sudo --prompt 'Password for %p, to install packages with apt: ' "$@"
  fi
}

# Whether apt can install packages here. The first call refreshes its lists.
apt_usable() {
  if [[ -z ${apt_state-} ]]; then
    apt_state=unusable
    if has apt-get && as_root true 2>/dev/null; then
      apt_state=usable
      # One dead source fails the update, while the others' lists may be all that is needed.
      as_root apt-get update -qq || echo "warning: apt-get update failed" >&2
    fi
  fi
  [[ $apt_state == usable ]]
}

apt_offers() { apt_usable && apt-cache show "$1" 2>/dev/null | grep '^Filename:' >/dev/null; }

apt_install() {
  echo "Installing with apt: $*"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

install_from_conda_forge() {
  local conda packages=("${conda_llvm[@]}")
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  [[ -n $conda ]] || fail \
    "TLX needs MLIR 22, and apt cannot install it here (no such package, or no root)." \
    "Install micromamba, mamba or conda and run make again: MLIR then comes from conda-forge," \
    "without root. Or add LLVM's own apt repository for release 22 and run make again."
  has c++ || packages+=(gxx)
  echo "Installing from conda-forge into .deps/llvm: ${packages[*]}"
  "$conda" create --yes --prefix "$PWD/.deps/llvm" --override-channels --channel conda-forge \
    "${packages[@]}"
}

if ! has_python && apt_usable; then
  apt_install "${apt_python[@]}"
fi
has_python || fail "TLX needs Python 3.10 or later with its venv module, and $python is not that." \
  "Install one (Debian: ${apt_python[*]}), or name one: make BASE_PYTHON=python3.12"

check_toolchain 2>/dev/null && exit
if [[ -n ${MLIR_DIR-} ]]; then
  : # The user chose an MLIR, so installing another would not help. Say what it lacks.
elif apt_offers libmlir-22-dev; then
  apt_install "${apt_build[@]}" "${apt_llvm[@]}"
else
  if apt_usable; then apt_install "${apt_build[@]}"; fi
  install_from_conda_forge
fi
check_toolchain
