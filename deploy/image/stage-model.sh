#!/usr/bin/env bash
# Adds the built-in models' base to a tree that stage-program.sh laid out. The files come from the
# usual Hugging Face cache, which is filled first.
set -euo pipefail

fail() {
  echo "${0##*/}: $1" >&2
  exit 1
}

[[ $# == 1 ]] || fail "usage: $0 DESTINATION"
destination=$1
spanwatch=$destination/bin/spanwatch
[[ -x $spanwatch ]] || fail "$spanwatch is missing; run stage-program.sh first"

model=multilingual-chat
detectors=$(dirname "$0")/../../detectors
detector=$detectors/$model
field() {
  python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$2" <"$detector/$1"
}
base=$(field adapter_config.json base_model_name_or_path)
snapshot=models--${base/\//--}/snapshots/$(field spanwatch.json base_revision)
cache=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}

HF_HUB_CACHE=$cache "$spanwatch" fetch --model "$model"

# The image's user owns nothing, so everything must be readable by others.
umask 022
mkdir -p "$destination/base"
# Other tools may have put more into the cache, such as the same weights as a pickle.
for file in config.json tokenizer.json model.safetensors; do
  install -D -m 644 "$cache/$snapshot/$file" "$destination/hub/$snapshot/$file"
  ln -sf "../hub/$snapshot/$file" "$destination/base/$file"
done
for built_in in "$model" multilingual-base; do
  install -D -m 644 "$detectors/$built_in/README.md" "$destination/share/licenses/$built_in/README.md"
done

# A file that the list above lacks must fail the build, not the first start.
HF_HUB_CACHE=$destination/hub HF_HUB_OFFLINE=1 "$spanwatch" fetch --model "$model"
