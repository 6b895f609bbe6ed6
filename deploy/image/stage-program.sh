#!/usr/bin/env bash
# Lays out a built binary, its libraries and their licences as the image has them.
set -euo pipefail

fail() {
  echo "${0##*/}: $1" >&2
  exit 1
}

[[ $# == 3 ]] || fail "usage: [CUDA=1] $0 BINARY LIBTORCH DESTINATION"
binary=$1 libtorch=$2 destination=$3 cuda=${CUDA:-0}
[[ $cuda == [01] ]] || fail "CUDA is '$cuda', but must be 0 or 1"
[[ -f $binary && -x $binary ]] || fail "$binary is not a program"
[[ -f $libtorch/lib/libtorch_cpu.so ]] || fail "$libtorch has no lib/libtorch_cpu.so"
[[ ! -e $destination/lib ]] || fail "$destination is already staged"

repository=$(dirname "$0")/../..
# libtorch finds NVIDIA's libraries by a path relative to its own, so both keep their places.
wheels=$(realpath "$libtorch/..")

# The libraries under $wheels that a file loads. The rest are the base image's.
linked_by() {
  local listing missing
  listing=$(LD_LIBRARY_PATH=$wheels/torch/lib ldd "$1") || fail "ldd cannot read $1"
  missing=$(sed -n 's/^\s*\(.*\) => not found$/\1/p' <<<"$listing" | sort -u | xargs)
  [[ -z $missing ]] || fail "$1 needs $missing; run: make libtorch CUDA=$cuda"
  sed -n 's/.* => \(.*\) (0x.*/\1/p' <<<"$listing" |
    xargs -d '\n' realpath --no-symlinks --relative-base="$wheels" | sed '\|^/|d'
}

libraries=$(linked_by "$binary")
if [[ $cuda == 1 ]]; then
  libraries+=$'\n'$(linked_by "$wheels/torch/lib/libtorch_cuda.so")
  # CUDA opens more of them by name as it runs, which ldd cannot see.
  libraries+=$'\n'$(cd "$wheels" && find torch/lib nvidia -name '*.so*' ! -name '*python*')
fi

# The image's user owns nothing, so everything must be readable by others.
umask 022
install -D "$binary" "$destination/bin/spanwatch"
sort -u <<<"$libraries" | while read -r library; do
  install -D -m 644 "$wheels/$library" "$destination/lib/spanwatch/$library"
done

licences=$destination/share/licenses
install -D -m 644 -t "$licences/spanwatch" "$repository/LICENSE"
for wheel in "$wheels"/{torch,nvidia_*}-*.dist-info; do
  find "$wheel" -type f \( -iname 'license*' -o -name NOTICE \) \
    -exec install -D -m 644 -t "$licences/$(basename "$wheel" .dist-info)" {} +
done
