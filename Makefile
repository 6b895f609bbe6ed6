# `make demo` and `make test` do all the set-up. docs/install.md explains the variables.

PREFIX ?= $(HOME)/.local
CUDA ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),1,0)
LIBTORCH_DIR ?= .deps/libtorch
PYTHON_DIR ?= .deps/stack
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

export LIBTORCH := $(abspath $(LIBTORCH_DIR))/torch

PIP := python3 -m pip install --disable-pip-version-check --no-compile --no-warn-conflicts --upgrade
TORCH := torch==2.11.0
LIBTORCH_SET := $(LIBTORCH_DIR)/.$(if $(filter 1,$(CUDA)),cuda,cpu)-$(subst ==,-,$(TORCH))
STACK_SET := $(PYTHON_DIR)/.installed-$(firstword $(shell cksum tests/stack/requirements.txt 2>/dev/null))

.PHONY: demo test test-stack fuzz lint libtorch setup install uninstall

demo: setup
	@examples/demo.sh "$(TARGET_DIR)/debug/spanwatch"

test: setup
	cargo test --locked

test-stack: setup $(STACK_SET)
	TEST_BINARY=$(abspath $(TARGET_DIR))/debug/spanwatch "$(PYTHON_DIR)/bin/python" -m pytest tests/stack

fuzz: $(LIBTORCH_SET)
	fuzz/run

lint: $(LIBTORCH_SET) .deps/python/.installed
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs fuzz/targets/*/main.rs
	cargo clippy --locked --all-targets -- -D warnings
	.deps/python/bin/ruff check
	.deps/python/bin/ruff format --check
	PYTHONPATH=.deps/python python3 -m mypy --strict --ignore-missing-imports examples benches deploy tests/fixtures
	buf lint
	shellcheck .ci/* fuzz/run fuzz/rustc-wrapper */*.sh deploy/image/*.sh recipes/*/*.sh
	cargo deny --locked check licenses bans sources

libtorch: $(LIBTORCH_SET)

setup: $(LIBTORCH_SET) .deps/python/.installed
	cargo build --locked
	"$(TARGET_DIR)/debug/spanwatch" fetch

install: $(LIBTORCH_SET)
	cargo build --locked --release
	rm -rf "$(PREFIX)/lib/spanwatch"
	mkdir -p "$(PREFIX)/lib/spanwatch/torch"
	cp -R "$(LIBTORCH)/lib" "$(PREFIX)/lib/spanwatch/torch/"
	cp -R "$(LIBTORCH_DIR)/nvidia" "$(PREFIX)/lib/spanwatch/"
	install -D "$(TARGET_DIR)/release/spanwatch" "$(PREFIX)/bin/spanwatch"

uninstall:
	rm -rf "$(PREFIX)/bin/spanwatch" "$(PREFIX)/lib/spanwatch"

# PyTorch's wheel is a libtorch. Its CPU library links two small NVIDIA ones, even with no GPU.
$(LIBTORCH_DIR)/.cpu-%:
	$(PIP) --target "$(LIBTORCH_DIR)" --no-deps $(TORCH) nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85
	touch "$@"

# This set holds the other, which must not be installed over it later.
$(LIBTORCH_DIR)/.cuda-%:
	$(PIP) --target "$(LIBTORCH_DIR)" $(TORCH)
	touch "$@" "$(LIBTORCH_DIR)/.cpu-$*"

.deps/python/.installed: examples/requirements.txt
	$(PIP) --target .deps/python -r $< ruff==0.17.8 mypy==2.5.0
	touch $@

$(STACK_SET):
	python3 -m venv --clear "$(PYTHON_DIR)"
	"$(PYTHON_DIR)/bin/pip" install --disable-pip-version-check --quiet -r tests/stack/requirements.txt
	@# Only its web client is used, which needs no PyTorch.
	"$(PYTHON_DIR)/bin/pip" install --disable-pip-version-check --quiet --no-deps lettucedetect==0.2.3
	touch "$@"
