# `make demo` and `make test` do all the set-up. docs/try-it.md explains the variables.

PREFIX ?= $(HOME)/.local
CUDA ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),1,0)
LIBTORCH_DIR ?= .deps/libtorch
PYTHON_DIR ?= .deps/stack
PYTHON ?= python3
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
BINARY := $(abspath $(TARGET_DIR))/release/spanwatch

export LIBTORCH := $(abspath $(LIBTORCH_DIR))/torch

PIP := $(PYTHON) -m pip install --disable-pip-version-check --no-compile --no-warn-conflicts --upgrade
TORCH := torch==2.11.0
LIBTORCH_SET := $(LIBTORCH_DIR)/.$(if $(filter 1,$(CUDA)),cuda,cpu)-$(subst ==,-,$(TORCH))
STACK_SET := $(PYTHON_DIR)/.installed-$(firstword $(shell cksum tests/stack/requirements.txt 2>/dev/null))

.PHONY: demo test test-stack fuzz lint python-stubs libtorch setup binary install uninstall wheel release test-release

demo: setup
	@examples/demo.sh "$(TARGET_DIR)/debug/spanwatch"

test: setup
	cargo test --locked

# Two files run at once, so a model's idle threads must not spin.
test-stack: setup $(STACK_SET)
	OMP_WAIT_POLICY=passive TEST_BINARY=$(abspath $(TARGET_DIR))/debug/spanwatch \
		"$(PYTHON_DIR)/bin/python" -m pytest --numprocesses 2 --dist loadfile tests/stack

fuzz: $(LIBTORCH_SET)
	fuzz/run

lint: $(LIBTORCH_SET) .deps/python/.installed .deps/protoc/.installed
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs fuzz/targets/*/main.rs
	cargo clippy --locked --all-targets -- -D warnings
	.deps/python/bin/ruff check
	.deps/python/bin/ruff format --check
	PYTHONPATH=.deps/python $(PYTHON) -m mypy examples benches deploy python tests/fixtures
	buf lint
	$(MAKE) python-stubs STUBS=.deps/stubs
	diff --exclude='__*' .deps/stubs/spanwatch/v1 python/spanwatch/v1
	shellcheck .ci/* fuzz/run fuzz/rustc-wrapper */*.sh deploy/*/*.sh recipes/*/*.sh
	cargo deny --locked check licenses bans sources

python-stubs: STUBS = python
python-stubs: .deps/protoc/.installed
	mkdir -p $(STUBS)
	PYTHONPATH=.deps/protoc $(PYTHON) -c 'import sys, grpc_tools.protoc as p; sys.exit(p.main(sys.argv))' \
		--proto_path=proto --python_out=$(STUBS) --pyi_out=$(STUBS) --grpc_python_out=$(STUBS) proto/spanwatch/v1/*.proto

libtorch: $(LIBTORCH_SET)

setup: $(LIBTORCH_SET) .deps/python/.installed
	cargo build --locked
	"$(TARGET_DIR)/debug/spanwatch" fetch

binary: $(LIBTORCH_SET)
	RELOCATABLE=1 cargo build --locked --release

install: binary
	rm -rf "$(PREFIX)/lib/spanwatch"
	mkdir -p "$(PREFIX)/lib/spanwatch/torch"
	cp -R "$(LIBTORCH)/lib" "$(PREFIX)/lib/spanwatch/torch/"
	cp -R "$(LIBTORCH_DIR)/nvidia" "$(PREFIX)/lib/spanwatch/"
	install -D "$(BINARY)" "$(PREFIX)/bin/spanwatch"

uninstall:
	rm -rf "$(PREFIX)/bin/spanwatch" "$(PREFIX)/lib/spanwatch"

wheel: binary
	WHEEL_BINARY="$(BINARY)" $(PYTHON) -m pip wheel --disable-pip-version-check --no-deps --wheel-dir dist . ./python

# A release is built once, so it can wait for Cargo's usual link-time optimisation within each crate.
release: export CARGO_PROFILE_RELEASE_LTO = false
release: wheel
	CUDA=$(CUDA) deploy/release.sh "$(BINARY)" "$(LIBTORCH)" dist

test-release: $(STACK_SET)
	"$(PYTHON_DIR)/bin/python" -m pytest tests/release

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

# Stubs from a later protoc would refuse the older protobuf that the client allows.
.deps/protoc/.installed:
	$(PIP) --target .deps/protoc --no-deps grpcio-tools==1.62.3
	touch $@

$(STACK_SET):
	$(PYTHON) -m venv --clear "$(PYTHON_DIR)"
	"$(PYTHON_DIR)/bin/pip" install --disable-pip-version-check --quiet -r tests/stack/requirements.txt
	@# Only its web client is used, which needs no PyTorch.
	"$(PYTHON_DIR)/bin/pip" install --disable-pip-version-check --quiet --no-deps lettucedetect==0.2.3
	touch "$@"
