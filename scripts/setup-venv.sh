#!/usr/bin/env bash
# Creates the development environment, or completes it: setup-venv.sh PYTHON VENV
set -euo pipefail
python=$1 venv=$2

# The release that TLX is run and measured with on hardware. It pins Triton 3.6.
cuda_torch=torch==2.11.0
# A CPU build brings no Triton.
cpu_torch=torch==2.13.0+cpu
cpu_index=https://download.pytorch.org/whl/cpu
# The same release for AMD. It brings its own Triton 3.6.
rocm_torch=torch==2.11.0+rocm7.2
rocm_index=${cpu_index%cpu}rocm7.2
triton=triton==3.6.0

pip_install() {
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}
has_module() { "$venv/bin/python" -c "import importlib.util as u; exit(not u.find_spec('$1'))"; }
has_gpu() { nvidia-smi --list-gpus 2>/dev/null | grep '^GPU ' >/dev/null; }
has_amd_gpu() { rocminfo 2>/dev/null | grep -E 'gfx942|gfx950' >/dev/null; }

install_torch() {
  if has_gpu; then
    echo "Installing $cuda_torch with CUDA, and its Triton"
    pip_install "$cuda_torch"
    return
  fi
  if has_amd_gpu; then
    echo "Installing $rocm_torch, and its Triton"
    pip_install --extra-index-url "$rocm_index" "$rocm_torch"
    return
  fi
  echo "No GPU: installing $cpu_torch"
  # pip's own configuration first: a mirror or a folder of wheels may have it.
  pip_install "$cpu_torch" 2>/dev/null && return
  pip_install --extra-index-url "$cpu_index" "$cpu_torch" && return
  echo "warning: found no CPU build of PyTorch; installing the CUDA build (several GB)" >&2
  pip_install "$cuda_torch"
}

"$(dirname "$0")/create-venv.sh" "$python" "$venv"
has_module torch || install_torch
has_module triton || pip_install "$triton"
echo "Installing the tools for development"
pip_install --requirement "$(dirname "$0")/requirements.txt"
