# demo, bench and the tests install what they lack, then build and run. build needs only Go.

export GO ?= go
# Static binaries, the same with or without a C compiler on the machine.
export CGO_ENABLED := 0
# Binaries name no folder of the machine that built them, and clones share the build cache.
export GOFLAGS := $(shell $(GO) env GOFLAGS 2>/dev/null) -trimpath
LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= bin/golangci-lint-$(LINT_VERSION)
# Cached findings name files by their full path, so a cache that clones share reports another clone's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
NFPM_VERSION := v2.48.0
NFPM ?= bin/nfpm-$(NFPM_VERSION)
PREFIX ?= /usr/local
VERSION ?= $(shell deploy/version)
# The compiler and the linters spend a good part of their time collecting garbage.
ROOMY := GOGC=400 GOMEMLIMIT=3GiB
BUILD = $(ROOMY) $(GO) build -ldflags '-X main.version=$(VERSION)'
PROVIDER_VERSION := v3.4.0
PROVIDER_DIR := bin/openstack-provider-$(PROVIDER_VERSION)
TOFU := $(or $(shell command -v tofu),bin/opentofu/bin/tofu)
C_SOURCES = $(shell find . \( -name '*.c' -o -name '*.h' \) -not -path './bin/*')

# The tests leave vetting to lint-go.
TEST = $(GO) test -vet off
# The race detector needs cgo. It leaves out password hashing and SQLite's translated C, which it makes very slow.
# SQLite's driver stays in: the linker could otherwise pick an uninstrumented copy of sync.Map, and false reports follow.
RACE_FLAGS := -race -gcflags=golang.org/x/crypto/argon2=-race=false -gcflags=modernc.org/...=-race=false \
	-gcflags=modernc.org/sqlite= -gcflags=modernc.org/sqlite/vtab=
# Left alone, a program with the detector sleeps for a second as it exits.
export GORACE := atexit_sleep_ms=0
RACE_TEST = CGO_ENABLED=1 $(ROOMY) $(TEST) $(RACE_FLAGS)
RACE_FOLDERS := ./agent/% ./control/% ./test/sim/
# These send thousands of bad requests one after another, so the detector would only slow them.
SWEEPS := TestNoBodyCauses|TestNoPathOrQueryCauses
# The lab tests that keep the most goroutines of the daemons busy.
RACE_LAB_TESTS := Failover|StandsDown|Health|MembersComeAndGo|PortsAndTheSwitch|ConfigureThemselves|TwoServers|Snapshot|Metrics

ALL_FOLDERS = $(patsubst neutrino/%,./%/,$(shell $(GO) list ./...))
# $(call tagged,TAG) lists the folders with a test file that has the build tag.
tagged = $(sort $(dir $(shell grep -rlE --include='*_test.go' --exclude-dir=bin '^//go:build .*\b$(1)\b' .)))
ROOT_FOLDERS = $(filter-out ./test/vm/,$(call tagged,root))
LONG_PARTS := vm upgrade lab install chaos fuzz clients podman race

# Debian 12 packages, by what needs them.
LAB_PACKAGES := openvswitch-switch iproute2 bpftool
DEMO_PACKAGES := $(LAB_PACKAGES) curl
BENCH_PACKAGES := $(LAB_PACKAGES) nftables haproxy nginx-light wrk bird2 openssl
CLIENT_PACKAGES := $(LAB_PACKAGES) tempest octavia-tempest-plugin haproxy openssl curl \
	python3-openstackclient python3-octaviaclient python3-barbicanclient
PODMAN_PACKAGES := $(LAB_PACKAGES) podman crun containernetworking-plugins busybox-static
BPF_PACKAGES := clang-19 llvm-19 libbpf-dev linux-libc-dev
LINT_PACKAGES := $(BPF_PACKAGES) clang-format-19
UNIT_PACKAGES := postgresql pgbouncer haproxy openssl
VM_PACKAGES := $(LAB_PACKAGES) qemu-system-x86 busybox-static cpio kmod
TEST_PACKAGES := $(LINT_PACKAGES) $(UNIT_PACKAGES) $(VM_PACKAGES) $(BENCH_PACKAGES) $(DEMO_PACKAGES) \
	ethtool isc-dhcp-client iputils-ping traceroute tcpdump prometheus keepalived frr \
	python3-openstackclient python3-octaviaclient python3-neutronclient python3-barbicanclient

.PHONY: build install deb generate format lint lint-c lint-go fuzz chaos demo bench clean
.PHONY: test test-unit test-root test-kernel test-vm test-clients test-fuzz test-long $(addprefix long-,$(LONG_PARTS))
.NOTPARALLEL:

build:
	$(BUILD) -o bin/ ./cmd/... github.com/nats-io/nats-server/v2

# After `make build` this needs no Go, which sudo's PATH often lacks.
install: bin/neutrino
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' deploy/install $<

bin/neutrino: go.mod $(shell find agent cmd/neutrino control loader -type f)
	$(BUILD) -o bin/ ./cmd/neutrino

deb: $(NFPM)
	rm -rf bin/deb bin/neutrino_*.deb
	$(BUILD) -o bin/deb/ ./cmd/neutrino
	PREFIX=/usr DESTDIR=bin/deb deploy/install bin/deb/neutrino
	VERSION='$(VERSION)' GOARCH=$$($(GO) env GOARCH) $(NFPM) package --config deploy/deb/nfpm.yaml --packager deb --target bin/

generate:
	@.ci/require $(BPF_PACKAGES)
	$(GO) generate ./loader/... ./test/bench

format: $(GOLANGCI_LINT)
	@.ci/require clang-format-19
	$(GOLANGCI_LINT) fmt
	echo $(C_SOURCES) | xargs -r clang-format-19 -i

lint: lint-c lint-go

lint-c:
	@.ci/require $(LINT_PACKAGES)
	echo $(C_SOURCES) | xargs -r clang-format-19 --dry-run --Werror
	.ci/unchanged '*_bpfel.*' $(MAKE) --no-print-directory generate

lint-go: $(GOLANGCI_LINT)
	$(ROOMY) $(GO) vet -tags root,vm,clients,long ./...
	$(ROOMY) $(GOLANGCI_LINT) run

# $(call together,A,B) runs two commands at once, and fails if either does.
together = $(1) & $(2); status=$$?; wait $$! && exit $$status

# Labs lose their timing beside the emulated machine, so they come after it.
# lint-c rewrites the generated files, so nothing compiles beside it.
test: export NEUTRINO_LAB_BINARY := $(CURDIR)/bin/neutrino
test:
	@.ci/require --root
	+@$(call together,.ci/require $(TEST_PACKAGES),$(MAKE) --no-print-directory build)
	@$(MAKE) --no-print-directory lint-c
	+@$(call together,$(MAKE) --no-print-directory lint-go test-unit,$(MAKE) --no-print-directory test-kernel)
	@$(MAKE) --no-print-directory test-root

test-unit:
	@.ci/require $(UNIT_PACKAGES)
	$(ROOMY) $(TEST) ./...

# A lab often waits, so a few run at once. test/e2e takes longest, so the others run beside it.
ROOT_TEST = $(TEST) -tags root -count 1 -timeout 35m
test-root:
	@.ci/require --root $(TEST_PACKAGES)
	$(call together,$(ROOT_TEST) -parallel 5 ./test/e2e/,\
		$(ROOT_TEST) -p 2 -parallel 4 $(filter-out ./test/e2e/,$(ROOT_FOLDERS)))

test-kernel:
	@.ci/require --root $(VM_PACKAGES)
	$(TEST) -tags root -count 1 -timeout 35m ./test/vm

test-vm: test-kernel long-vm

test-clients:
	@.ci/require --root $(CLIENT_PACKAGES)
	@$(MAKE) --no-print-directory $(TOFU) $(PROVIDER_DIR)/terraform-provider-openstack
	PATH='$(dir $(abspath $(TOFU)))':"$$PATH" NEUTRINO_LAB_PROVIDER_DIR='$(abspath $(PROVIDER_DIR))' \
		$(GO) test -tags clients -count 1 -timeout 60m -v ./test/clients

test-fuzz:
	.ci/fuzz --quick 500x

# All that is too slow for `make test`. ONLY picks parts, as in ONLY=vm,race.
test-long:
	@.ci/require --root
	+@MAKE='$(MAKE)' .ci/parts '$(ONLY)' $(LONG_PARTS)

long-vm:
	@.ci/require --root $(VM_PACKAGES)
	.ci/long-tests ./test/vm

long-upgrade:
	@.ci/require --root $(LAB_PACKAGES) git
	.ci/long-tests ./test/released

# Every long test that no other part runs.
long-lab:
	@.ci/require --root $(TEST_PACKAGES)
	TIMEOUT=60m SKIP='^TestPodman' .ci/long-tests $(filter-out ./test/vm/ ./test/released/ ./test/install/ ./test/chaos/,$(call tagged,long))

long-install: $(NFPM)
	@.ci/require --root $(TEST_PACKAGES) git systemd mmdebstrap e2fsprogs
	TIMEOUT=120m .ci/long-tests ./test/install

long-chaos:
	@.ci/require --root $(LAB_PACKAGES) nftables
	.ci/long-tests ./test/chaos

long-fuzz: test-fuzz

long-clients: test-clients

long-podman:
	@.ci/require --root $(PODMAN_PACKAGES)
	$(TEST) -tags root,long -count 1 -parallel 4 -timeout 35m -run '^TestPodman' ./test/e2e

# The gateway watcher, the prober and the edges to the kernel run only in a lab's daemons.
long-race:
	@.ci/require --root $(TEST_PACKAGES) gcc libc6-dev
	$(RACE_TEST) -tags root -count 1 -skip '$(SWEEPS)' $(filter $(RACE_FOLDERS),$(ALL_FOLDERS))
	CGO_ENABLED=1 $(ROOMY) $(GO) build $(RACE_FLAGS) -o bin/race/ ./cmd/neutrino
	NEUTRINO_LAB_BINARY='$(CURDIR)/bin/race/neutrino' NEUTRINO_LAB_SLOWDOWN=2 \
		.ci/no-races $(TEST) -tags root,long -count 1 -parallel 3 -timeout 35m -run '$(RACE_LAB_TESTS)' ./test/e2e

fuzz:
	@.ci/require --root $(LAB_PACKAGES)
	.ci/fuzz '$(or $(DURATION),1m)' '$(ONLY)' '$(SEED)'

chaos:
	@.ci/require --root $(LAB_PACKAGES) nftables
	$(GO) test -tags root,long -count 1 -timeout 0 -v ./test/chaos -seed '$(or $(SEED),1)' -duration '$(or $(DURATION),10m)'

demo:
	@.ci/require --root $(DEMO_PACKAGES) $(if $(filter-out 0,$(BGP)),bird2)
	@$(MAKE) --no-print-directory build
	$(GO) build -o bin/ ./test/demo
	@bin/demo $(if $(filter-out 0,$(KEEP)),--keep) $(if $(filter-out 0,$(BGP)),--bgp)

bench:
	@.ci/require --root $(BENCH_PACKAGES)
	@$(MAKE) --no-print-directory build
	$(GO) build -o bin/ ./test/bench
	@bin/bench --json bin/bench.json $(if $(ONLY),--only '$(ONLY)') $(if $(ROUNDS),--rounds '$(ROUNDS)')

clean:
	rm -rf bin

# conda-forge's build takes seconds, and our own a few minutes.
bin/golangci-lint-$(LINT_VERSION):
	@echo "Putting golangci-lint $(LINT_VERSION) into bin/, once."
	if command -v micromamba >/dev/null && \
		micromamba create --yes --quiet --prefix '$(CURDIR)/bin/lint' --channel conda-forge golangci-lint=$(LINT_VERSION); then :; else \
		GOBIN='$(CURDIR)/bin/lint/bin' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); fi
	ln -sf lint/bin/golangci-lint $@

bin/nfpm-$(NFPM_VERSION):
	@echo "Building nfpm $(NFPM_VERSION) into bin/; this takes a minute, once."
	GOBIN='$(CURDIR)/bin' $(ROOMY) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv bin/nfpm $@

$(PROVIDER_DIR)/terraform-provider-openstack:
	@echo "Building the OpenStack provider $(PROVIDER_VERSION) into bin/; this takes a few minutes, once."
	GOBIN='$(abspath $(PROVIDER_DIR))' $(GO) install github.com/terraform-provider-openstack/terraform-provider-openstack/v3@$(PROVIDER_VERSION)

bin/opentofu/bin/tofu:
	@command -v micromamba >/dev/null || { echo "This needs OpenTofu, which Debian 12 lacks. Put tofu 1.6 or later on PATH," \
		"or micromamba, which is then used to install conda-forge's opentofu into bin/." >&2; exit 1; }
	micromamba create --yes --quiet --prefix '$(CURDIR)/bin/opentofu' --channel conda-forge opentofu
