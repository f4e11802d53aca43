#!/bin/bash
# prepare-aarch64.sh FOLDER: unpack Debian's arm64 C libraries into FOLDER/root, and beside it
# conda-forge's Python 3.10, as on JetPack 6, dlatool's aarch64 dependencies and NVIDIA's libcudla.
# Needs Debian 12, qemu-user, gcc-aarch64-linux-gnu and micromamba. Nothing is installed on the
# machine.
set -euo pipefail
folder=$(realpath -m "$1")
[ "$0" -ot "$folder/ready" ] && exit

for tool in qemu-aarch64 aarch64-linux-gnu-gcc; do
  command -v $tool >/dev/null || { echo "apt install qemu-user gcc-aarch64-linux-gnu" >&2; exit 1; }
done
command -v micromamba >/dev/null || { echo "Install micromamba: it fetches Python 3.10" >&2; exit 1; }

mkdir -p "$folder"/{lists,debs}/partial "$folder/root"
: >"$folder/status"
apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
  -oDir::State::Lists="$folder/lists" -oDir::State::status="$folder/status"
  -oDir::Cache="$folder" -oDir::Cache::archives="$folder/debs")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends libstdc++6
for package in "$folder"/debs/*.deb; do dpkg -x "$package" "$folder/root"; done

micromamba create -qy -p "$folder/python" --platform linux-aarch64 -c conda-forge python=3.10

install=("${PYTHON:-python3}" -m pip install -q --upgrade --only-binary=:all: --python-version 3.10)
for glibc in 17 24 26 27 28; do install+=(--platform "manylinux_2_${glibc}_aarch64"); done
install+=(--platform manylinux2014_aarch64)
"${install[@]}" --target "$folder/site" click cuda-bindings numpy pillow pyyaml rich threadpoolctl \
  typing-extensions onnx onnxruntime==1.23.2 # the last release for Python 3.10
# The release that JetPack 7.2 ships.
"${install[@]}" --target "$folder/cudla" --no-deps nvidia-cudla==13.2.75
touch "$folder/ready"
