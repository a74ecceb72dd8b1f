#!/usr/bin/env bash
# Tries the ways to install TLX on a bare machine: test-install.sh PYTHON FOLDER [WAY...]
# A WAY is run, test, pip or wheel. All take what is committed, and work in FOLDER.
set -euo pipefail
python=$1 folder=$(realpath -m "$2") checkout=$(realpath "$(dirname "$0")/..")
ways=("${@:3}")
((${#ways[@]})) || ways=(run pip wheel test)

# What every Debian or Ubuntu container has, with make, git and the GPU's tools.
programs=(apt-config apt-get awk base64 basename bash cat chmod cmp comm cp cut diff dirname dpkg
  dpkg-deb echo env expr false find git gpgv grep head id ln ls make mkdir mktemp mv printf readlink
  realpath rm sed sh sleep sort tail tar touch tr true uname uniq wc nvidia-smi rocminfo)

# Runs a command as an ordinary user who has only those programs and Python. In its mount namespace
# /usr is read-only, and has no headers, no compiler's files and no LLVM.
bare() {
  local hide='
    mount --rbind /usr /usr && mount -o remount,bind,ro /usr || exit
    for each in /usr/include /usr/lib/gcc /usr/lib/llvm-* /usr/{,local/}lib/cmake; do
      [[ ! -d $each ]] || mount -t tmpfs -o ro none "$each" || exit
    done
    exec "$@"'
  local unset=(CC CXX CMAKE_PREFIX_PATH CONDA_PREFIX MAKEFLAGS MLIR_DIR PYTHONPATH TLX_OPT)
  unshare --map-root-user --mount bash -c "$hide" bare unshare --map-user=1000 --map-group=1000 \
    env "${unset[@]/#/--unset=}" PATH="$folder/bin" "$@"
}

# Runs `tlx demo` from a new environment, away from any checkout. PyTorch is lent by the clone's.
demo_in() {
  local site='import sysconfig; print(sysconfig.get_path("purelib"))'
  bare make -C clone tools
  clone/.venv/bin/python -c "$site" >"$("$1/bin/python" -c "$site")/pytorch.pth"
  bare "$1/bin/python" -c "import tlx; exit(not tlx.__file__.startswith('$PWD/$1/'))"
  bare "$1/bin/tlx" demo
}

try_run() { bare make -C clone run; }

try_test() { bare make -C clone test; }

try_pip() {
  bare clone/scripts/create-venv.sh python3 from-git
  bare from-git/bin/python -m pip install --quiet "git+file://$PWD/clone"
  demo_in from-git
}

try_wheel() {
  bare make -C clone wheel
  local wheel=(clone/dist/*manylinux_2_28*.whl)
  (($(wc -c <"$wheel") < 10000000)) || { echo "$wheel is over 10 MB" >&2 && exit 1; }
  bare clone/scripts/create-venv.sh python3 by-pip
  bare by-pip/bin/python -m pip install --quiet uv "$wheel"
  demo_in by-pip
  bare by-pip/bin/uv venv --quiet --python python3 by-uv
  bare by-pip/bin/uv pip install --quiet --python by-uv "$wheel"
  demo_in by-uv
}

for way in "${ways[@]}"; do
  declare -F "try_$way" >/dev/null || { echo "$way is not run, test, pip or wheel" >&2 && exit 2; }
done
rm -rf "$folder"/{bin,from-git,by-pip,by-uv}
mkdir -p "$folder/bin"
ln -s "$("$python" -c 'import sys; print(sys._base_executable)')" "$folder/bin/python3"
for name in "${programs[@]}"; do
  if found=$(type -P "$name"); then ln -s "$found" "$folder/bin/"; fi
done
cd "$folder"
# A later run keeps the clone's downloads and build. `make clean` removes them.
[[ -d clone ]] || git init --quiet clone
git -C clone fetch --quiet "$checkout" HEAD
git -C clone checkout --quiet --force -B main FETCH_HEAD
for way in "${ways[@]}"; do
  echo "=== Trying: $way"
  "try_$way"
done
echo "=== These work on a bare machine: ${ways[*]}"
