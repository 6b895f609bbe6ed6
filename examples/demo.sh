#!/usr/bin/env bash
# Starts a server on free ports, and streams two answers through it over gRPC, word by word.
set -euo pipefail

spanwatch=${1:-spanwatch}
log=$(mktemp)
SPANWATCH_LOG_LEVEL=info "$spanwatch" serve --listen 127.0.0.1:0 --http-listen 127.0.0.1:0 2>"$log" &
server=$!
trap 'kill "$server" 2>/dev/null; rm -f "$log"' EXIT

echo "Loading the detector..."
until grep -q 'ready$' "$log"; do
  kill -0 "$server" 2>/dev/null || { cat "$log" >&2; exit 1; }
  sleep 0.2
done
address=$(grep -o '127\.0\.0\.1:[0-9]*' "$log" | head -n 1)

# Arguments: the context, the question, the answer.
stream() {
  local words
  printf '\nContext:  %s\nQuestion: %s\n\n' "$1" "$2"
  read -ra words <<<"$3"
  for word in "${words[@]}"; do
    printf '%s ' "$word"
    sleep 0.25
  done | "$spanwatch" check --server "$address" --text --context "$1" --prompt "$2"
}

stream "The Corvin Observatory was completed in 1931. About 14,000 people visit each year." \
  "Tell me about the observatory." \
  "It was completed in 1947 and about 14,000 people visit each year. It also houses a famous meteorite collection."

stream "Die Bahnstrecke ist 58 Kilometer lang und wurde 1912 eröffnet." \
  "Wie lang ist die Strecke?" \
  "Die Strecke ist 85 Kilometer lang. Eröffnet wurde sie 1912."
