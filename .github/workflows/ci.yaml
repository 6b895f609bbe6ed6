name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Make room for libtorch, the models and the build
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet

      - name: Let the tests make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install the Rust that Cargo.toml names
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"

      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none

      # Apart from the build's cache, so that a new dependency does not store the models again.
      - name: Cache the models
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/huggingface
          key: models-${{ hashFiles('detectors/*/spanwatch.json') }}

      - name: Cache libtorch, the tools and the compiled dependencies
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/spanwatch-ci
            ~/.cargo/registry
          key: build-${{ hashFiles('.ci/*', 'Makefile') }}-${{ hashFiles('**/Cargo.lock') }}
          restore-keys: build-${{ hashFiles('.ci/*', 'Makefile') }}-

      - run: .ci/run
        env:
          CARGO_INCREMENTAL: "0"

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Make room for the image's stages
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet

      - run: docker build --file deploy/Dockerfile --tag spanwatch .

      - name: Check an answer with no network and a read-only root
        shell: bash
        run: |
          docker run --rm --read-only --network none --cap-drop ALL spanwatch \
            check --context "It opened in 1931." --answer "It opened in 1947." |
            jq --exit-status 'any(.spans[]; .text | contains("1947"))'
