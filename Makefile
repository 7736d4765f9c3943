# Each target gets the tools that it needs; see scripts/tools.sh.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
SHELL := /usr/bin/env bash
TARGET := $(or $(CARGO_TARGET_DIR),target)

# A cluster test waits for much of its time, so more run at once than there are cores.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 3)))

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# The processors that the image and the archives are for. Only rustup has Rust's library for arm64.
ARCHES ?= amd64 $(if $(shell command -v rustup),arm64)
# The name, without a tag, by which a release's chart and manifest refer to the image.
IMAGE ?= oarlock

.PHONY: build plugins demo playground image dist lint manifests bench
.PHONY: test test-slow test-upgrade test-toolchains test-image test-node test-dist

# With the tests, since their features would otherwise have everything built twice.
build:
	scripts/tools.sh rust
	cargo build --workspace --all-targets --locked
	cargo plugins --locked

# `make plugins PLUGINS=helm` builds only that one.
plugins:
	scripts/tools.sh rust go $(if $(PLUGINS),$(if $(filter team-quota,$(PLUGINS)),python) $(if $(filter public-route,$(PLUGINS)),node),python node)
	scripts/plugins.sh $(PLUGINS)

# `--examples` builds none, but turns on the tests' features, so that `make test` can reuse this build.
demo playground:
	scripts/tools.sh rust kubernetes kubectl
	cargo build --workspace --bin oarlock --bin oarlock-testkit --examples --locked
	$(if $(filter demo,$@),cargo build --profile plugin --target wasm32-unknown-unknown --package webapp,cargo plugins) --locked
	scripts/$@.sh

image:
	for arch in $(ARCHES); do scripts/rootfs.sh $$arch || exit; done
	python3 scripts/image.py $(TARGET)/oarlock-image.tar $(VERSION) $(addprefix $(TARGET)/rootfs/,$(ARCHES))

dist: image plugins
	scripts/tools.sh helm sbom
	scripts/dist.sh $(VERSION) $(IMAGE) $(ARCHES)

# The cluster tests come last, so that a log ends with the cause of their failures.
test: build
	scripts/tools.sh kubernetes kubectl helm postgres prometheus rabbitmq gitea registry python node go browser
	scripts/go.sh test ./...
	cargo test --workspace --locked --no-fail-fast --lib --bins -- $(TESTS)
	cargo test --workspace --locked --doc -- $(TESTS)
	cargo test --workspace --locked --no-fail-fast --test '*' -- --skip upgrade:: --skip release:: --skip node:: --skip ::slow_ $(TESTS)

# Apart from the others, since each of these takes minutes.
test-slow: build
	scripts/tools.sh kubernetes kubectl helm python node go
	cargo test --workspace --locked --test suite -- ::slow_

# Apart from the others, since it builds earlier releases and so needs the repository's history.
test-upgrade: build
	scripts/tools.sh kubernetes kubectl helm go
	cargo test --workspace --locked --test suite -- upgrade::

test-image: build image
	scripts/tools.sh kubernetes kubectl helm container
	cargo test --workspace --locked --test suite -- release::the_image

# Apart from the others, since it needs root. The commands are the release's too.
test-node: ARCHES = $(subst aarch64,arm64,$(subst x86_64,amd64,$(shell uname -m)))
test-node:
	@[ "$$(id -u)" = 0 ] || { echo "make test-node needs root, since it runs a kubelet and makes namespaces and cgroups" >&2; exit 2; }
	$(MAKE) build image ARCHES=$(ARCHES)
	scripts/tools.sh kubelet kubectl helm postgres go
	host/testkit/node/images.sh
	OARLOCK_TEST_BINARY=$(abspath $(TARGET))/rootfs/$(ARCHES)/oarlock \
		cargo test --workspace --locked --test suite -- --test-threads 1 --nocapture node::$(TESTS)

test-dist: build dist
	scripts/tools.sh kubernetes kubectl helm container
	cargo test --workspace --locked --test suite -- release::
	cargo publish --workspace --dry-run --locked --allow-dirty

test-toolchains: build
	scripts/tools.sh kubernetes kubectl
	scripts/toolchains.sh

lint:
	scripts/tools.sh rust lint node go
	scripts/lint.sh

manifests: build
	scripts/tools.sh helm
	scripts/manifests.sh $(TARGET)/debug/oarlock deploy

bench:
	scripts/tools.sh rust kubernetes kubectl helm go python node browser
	host/bench/run.sh $(BENCH)
