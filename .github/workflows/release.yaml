name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The wheel needs the glibc that it is built with, and Debian 12's is older than the runner's.
    container:
      image: rust:1.95-bookworm
      # For Buildah and Podman.
      options: --privileged --volume /var/lib/containers --volume /usr/local/lib/android:/unused
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Make room for libtorch, the model and the image
        run: find /unused -mindepth 1 -delete

      - name: Check that the tag is the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

      - run: apt-get update && apt-get install --yes buildah gh podman python3-pip python3-venv runc

      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none

      - name: Build the release, and use each of its files
        run: |
          micromamba create --yes --prefix /opt/tools --channel conda-forge kubernetes-helm syft
          PATH=$PATH:/opt/tools/bin make release test-release

      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
