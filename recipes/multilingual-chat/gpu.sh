#!/usr/bin/env bash
# Trains from-scratch.toml in four ways, and scores each on the conversations' dev split:
#   large      XLM-R-large, to ship beside the default and to teach it
#   distilled  XLM-R-base, with the large one as its teacher
#   base       XLM-R-base alone, which shows what the teacher adds
#   pair       the same in the pair layout, which shows what the incremental one costs
# Run it again after a stop: it skips what has ended, and resumes the rest.
set -euo pipefail

(($# >= 2)) || { echo "usage: $0 DATA OUT [FLAGS OF spanwatch train]" >&2; exit 2; }
data=$1 out=$2
shift 2
flags=("$@")
spanwatch=${SPANWATCH:-spanwatch}
base=${BASE:-FacebookAI/xlm-roberta-base} large=${LARGE:-FacebookAI/xlm-roberta-large}

# Arguments: a name, then changes to the recipe.
run() {
  local folder=$out/$1
  shift
  if [[ ! -f $folder/training.json || -f $folder/training-state.safetensors ]]; then
    "$spanwatch" train "$(dirname "$0")/from-scratch.toml" --data "$data" --out "$folder" \
      "${@/#/--set=}" "${flags[@]}"
  fi
  if [[ ! -s $folder.txt ]]; then
    "$spanwatch" eval "$data"/{,spanwatch/}conversations/*.txt --split dev --model "$folder" >"$folder.txt"
  fi
  printf '\n%s\n' "$folder"
  cat "$folder.txt"
}

incremental=(windows=aligned evidence_weight=0.2)
run large "base=$large" rate=2e-4 "${incremental[@]}"
run distilled "base=$base" "teacher.model=$out/large" teacher.share=0.5 "${incremental[@]}"
run base "base=$base" "${incremental[@]}"
run pair "base=$base" layout=pair
