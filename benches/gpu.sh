#!/usr/bin/env bash
# Builds spanwatch, then runs every GPU check and measures every GPU figure.
set -euo pipefail
cd "$(dirname "$0")/.."

make CUDA=1 libtorch
python3 -m pip install --disable-pip-version-check -r benches/requirements.txt

# One profile serves the tests and the figures, so that everything compiles once.
cargo test --locked --release --test service -- --ignored --nocapture cuda
target=${CARGO_TARGET_DIR:-target}
python3 benches/speed/run.py "$target/release/spanwatch" cuda "$target/lag-against-load.svg"
