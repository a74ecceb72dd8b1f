#!/usr/bin/env bash
# Creates a virtual environment that has pip, without root: create-venv.sh PYTHON VENV
set -euo pipefail
python=$1 venv=$2

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# Debian and Ubuntu leave ensurepip out of Python. Anyone can download their pip and unpack it.
distributions_pip() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$1" -o "Dir::Cache=$1" -o Debug::NoLocking=true
    -o "APT::Sandbox::User=$(id -un 2>/dev/null)")
  mkdir "$1/partial"
  "${apt[@]}" update >&2 || true # One dead source fails the update, though the others may do.
  (cd "$1" && "${apt[@]}" download python3-pip-whl >&2 && dpkg --extract ./*.deb .) &&
    find "$1" -name 'pip-*.whl'
}

"$venv/bin/python" -m pip --version >/dev/null 2>&1 && exit
"$python" -c 'import sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
  fail "TLX needs Python 3.10 or later, and $python is not that." \
    "Install one, or name one: make BASE_PYTHON=python3.12"

echo "Creating $venv"
if "$python" -c 'import ensurepip' 2>/dev/null; then
  exec "$python" -m venv "$venv"
fi
"$python" -m venv --without-pip "$venv"
if "$python" -m pip --version >/dev/null 2>&1; then
  packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  exec "$python" -m pip install --quiet --target "$packages" pip
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
wheel=$(distributions_pip "$scratch") ||
  fail "$python has neither ensurepip nor pip, and apt could not download one." \
    "Install pip for it, or name another Python: make BASE_PYTHON=python3.12"
"$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
