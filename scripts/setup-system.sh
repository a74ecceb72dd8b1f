#!/usr/bin/env bash
# Gets what the build and the tests need besides Python packages: setup-system.sh PYTHON [--fetch]
# Does nothing on a machine that has it all, unless --fetch asks for conda-forge's toolchain.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 asked=${2-}
installer=.deps/installer

apt_packages=(g++ cmake ninja-build python3-dev libmlir-22-dev mlir-22-tools llvm-22-dev
  llvm-22-tools clang-22 clang-format-22 lld-22 libzstd-dev zlib1g-dev)

from_conda_forge() {
  scripts/create-venv.sh "$python" $installer &&
    $installer/bin/python -m pip install --quiet --disable-pip-version-check 'py-rattler>=0.28' &&
    $installer/bin/python scripts/fetch_toolchain.py
}

from_apt() {
  ((EUID == 0)) && command -v apt-get >/dev/null || return 1
  echo "Trying apt instead: ${apt_packages[*]}"
  apt-get update -qq || true # One dead source fails the update, though the others may do.
  DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${apt_packages[@]}"
}

if [[ $asked == --fetch ]]; then
  [[ -d .deps/toolchain ]] || from_conda_forge
  exit
fi
status=0
"$python" scripts/fetch_toolchain.py --check || status=$?
((status == 1)) || exit $status
from_conda_forge || from_apt
