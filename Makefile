# Needs Go and make; each target installs whatever else it uses.
# docs/internals/testing.md describes the targets and their variables.

ARGS       ?=
TOKEN_FILE ?= edgevpn.token
TESTFLAGS  ?=
BENCH      ?= .
SEEDS      ?= 100000
FROM       ?= 1
FUZZTIME   ?= 30s
SOAKTIME   ?= 1h
ARCHES     ?= amd64 arm64 armv7 mips
# What test-small emulates, and whose unit tests it runs there.
EMULATED   ?= mips armv7 arm64
PACKAGES   ?= $(filter-out github.com/mudler/edgevpn/test/% %/internal/lab,$(shell go list ./...))
DESKTOPS   ?= darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
# The folder that Wintun's archive unpacks to. Without it, the archives for Windows have no wintun.dll.
WINTUN     ?=
# No file is for just one architecture of these systems, so one of each is vetted and linted.
CHECKED    ?= darwin/arm64 windows/amd64

# A profile in cmd/edgevpn/default.pgo has Go compile every library once more, so only build, dist and bench use it.
export GOFLAGS := $(shell go env GOFLAGS) -pgo=off

LINT_VERSION := 2.12.2
LINT_DIR     := $(abspath bin/golangci-lint-$(LINT_VERSION))
LINT         := $(LINT_DIR)/bin/golangci-lint
ACTIONLINT_VERSION := 1.7.12
ACTIONLINT   := $(abspath bin/actionlint-$(ACTIONLINT_VERSION))/bin/actionlint
NFPM_VERSION := v2.47.0
NFPM         := bin/nfpm-$(NFPM_VERSION)/nfpm
KUBE_VERSION := 1.34.3
KUBE_DIR     := $(abspath bin/kubernetes-$(KUBE_VERSION))
QEMU_DIR     := $(abspath bin/qemu)

# The programs that tests and benchmarks run, each with its Debian package.
TOOLS := ip:iproute2 nft:nftables nsenter:util-linux ethtool:ethtool ping:iputils-ping iperf3:iperf3 gcc:gcc dig:bind9-dnsutils dbus-daemon:dbus-daemon script:bsdutils setpriv:util-linux curl:curl \
	dnsmasq:dnsmasq-base dhclient:isc-dhcp-client tcpdump:tcpdump iptables-legacy:iptables wg-quick:wireguard-tools wireguard-go:wireguard-go python3:python3 dpkg-deb:dpkg \
	chromium:chromium node:nodejs npm:npm systemd-nspawn:systemd-container systemd-analyze:systemd kill:procps dnssec-verify:bind9-utils dnsperf:dnsperf \
	zbarimg:zbar-tools pebble:pebble certutil:libnss3-tools openssl:openssl wget:wget update-ca-certificates:ca-certificates

SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=EDGEVPNTOKEN)

# The packages whose tests use the lab, and all the others.
packages = $(shell go list -e -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '$(1) {print $$1}')
LAB_PACKAGES  = $(call packages,/internal\/lab[] ]/)
UNIT_PACKAGES = $(call packages,!/internal\/lab[] ]/)

.PHONY: build run check docs test test-unit test-lab tools lint vet bench pgo sim mutate soak flood fuzz dist test-dist clean
.PHONY: test-race test-dht test-vm vet-linux lint-linux lint-workflows
.NOTPARALLEL:

build:
	go build -pgo=auto -buildvcs=auto -o bin/edgevpn ./cmd/edgevpn

# Joins the network of EDGEVPNTOKEN, or else that of TOKEN_FILE.
run: build $(if $(EDGEVPNTOKEN),,$(TOKEN_FILE))
	$(SUDO) bin/edgevpn $(if $(EDGEVPNTOKEN),,--token-file $(TOKEN_FILE)) $(ARGS)

$(TOKEN_FILE): | build
	@umask 077 && token=$$(bin/edgevpn -g -b) && echo "$$token" > $@
	@echo "A new network's token is in $@. Copy that file to each host that is to join."

# The quick loop: all but the lab.
check: test-unit lint-linux

# Writes the pages of the reference that come from the code.
docs:
	go test -vet=off -count 1 ./internal/cli -run TestTheReferenceIsCurrent -update

test: test-unit test-lab

test-unit: tools
	@go test -vet=off $(TESTFLAGS) $(UNIT_PACKAGES)

test-race:
	@$(MAKE) --no-print-directory test TESTFLAGS="-race -count=1 $(TESTFLAGS)"

# These tests have deadlines, so no other package is compiled or run beside them.
test-lab: tools
	@go test -vet=off -p 1 $(TESTFLAGS) $(LAB_PACKAGES)

tools:
	@scripts/install-tools $(TOOLS)
	@scripts/unpack bin/resolved lib/systemd/systemd-resolved systemd-resolved libsystemd-shared
	@scripts/unpack bin/nsd sbin/nsd nsd '^libevent-2'
	@scripts/unpack bin/avahi bin/avahi-browse avahi-daemon avahi-utils '^libavahi-(core|common|client)[0-9]+$$' libdaemon0 '^libgdbm[0-9]'
	@scripts/unpack bin/ufw sbin/ufw ufw
	@scripts/unpack bin/miniupnpd sbin/miniupnpd miniupnpd-nftables
	@$(MAKE) --silent bin/issuer/issuer.js

# The OpenID Connect provider at which tests sign in.
bin/issuer/issuer.js: $(wildcard test/login/testdata/issuer/*)
	mkdir -p $(@D) && cp $(filter %.json,$^) $(@D) && npm ci --silent --ignore-scripts --prefix $(@D) && cp $(filter %.js,$^) $@

# The environment for a target such as darwin/arm64. Its flags are those of scripts/dist, so nothing is compiled twice.
cross = CGO_ENABLED=0 GOOS=$(patsubst %/,%,$(dir $(1))) GOARCH=$(notdir $(1)) GOFLAGS="$$GOFLAGS -trimpath -pgo=off"
# That target's packages, but for the lab and those whose tests use it: it is made of Linux's namespaces.
portable = $(shell $(call cross,$(1)) go list -e -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '!/edgevpn\/(test|internal\/lab)[] \/]/ {print $$1}')

vet: vet-linux $(CHECKED:%=vet/%)

vet-linux:
	go vet -tags small,soak,vm ./...

vet/%:
	@echo "go vet for $*"
	@$(call cross,$*) go vet $(call portable,$*)

# The linter's cache holds findings with their absolute paths, so clones cannot share one.
export GOLANGCI_LINT_CACHE := $(abspath bin/lint-cache)

lint: lint-linux lint-workflows $(CHECKED:%=lint/%)

lint-linux: $(LINT)
	$(LINT) run ./...

# Only packages with files for some systems can differ. What they share with Linux may well be unused elsewhere.
lint/%: $(LINT)
	@echo "golangci-lint for $*"
	@$(call cross,$*) $(LINT) run --tests=false --disable unused \
		$$($(call cross,$*) go list -e -f '{{if and .GoFiles .IgnoredGoFiles}}{{.Dir}}{{end}}' $(call portable,$*))

lint-workflows: $(ACTIONLINT)
	$(ACTIONLINT) .github/workflows/*.yml

$(ACTIONLINT):
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $(@D:/bin=) --channel conda-forge actionlint=$(ACTIONLINT_VERSION)
else
	GOBIN=$(@D) go install -ldflags=-s github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)
endif

# Compiling it takes minutes, so conda-forge's build is used where micromamba is installed.
$(LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $(LINT_DIR) --channel conda-forge golangci-lint=$(LINT_VERSION)
else
	GOBIN=$(@D) go install -ldflags=-s github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
endif

# BENCH chooses benchmarks by name, and ARGS holds flags for those of test/bench.
bench: export LAB_PGO = auto
bench: tools
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 1h -p 1 ./test/paths ./test/routes ./test/legacy
	go test -run '^$$' -bench '$(BENCH)' -benchmem -timeout 1h -p 1 $(UNIT_PACKAGES)
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h ./test/bench $(ARGS)

# Profiles the tunnel under load, for the compiler. Run it on an idle machine after a change to the data path.
pgo: tools
	go test -run '^$$' -bench PGO -benchtime 1x ./test/bench -pgo-file $(abspath cmd/edgevpn/default.pgo) $(ARGS)

sim:
	go test -v -timeout 0 ./internal/sim -from $(FROM) -seeds $(SEEDS)
	go test -timeout 0 ./pkg/trust -run Schedules -seeds $$(($(SEEDS) / 40 + 14))

# ARGS holds flags for internal/sim/mutate.
mutate:
	go run ./internal/sim/mutate $(ARGS)

# ARGS holds flags for test/soak.
soak: flood
	go test -tags soak -v -count 1 -timeout 0 ./test/soak -length $(SOAKTIME) $(ARGS)

flood: tools
	go test -tags soak -v -count 1 -timeout 0 ./test/flood

# Runs members among 300 stock DHT servers, in memory.
test-dht:
	go test -vet=off -v -count 1 ./pkg/node/reach -run Untidy -servers 300

fuzz:
	scripts/fuzz $(FUZZTIME)

dist: $(NFPM)
	@scripts/install-tools $(if $(filter windows/%,$(DESKTOPS)),zip:zip)
	rm -rf dist
	WINTUN="$(WINTUN)" scripts/dist $(NFPM) dist $(ARCHES) $(DESKTOPS)

$(NFPM):
	GOBIN=$(abspath $(@D)) go install -ldflags=-s github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# Runs what dist made, the image, and a build from a fresh clone.
test-dist: tools dist
	@scripts/install-tools buildah:buildah crun:crun rpm:rpm git:git
	go test -tags dist -count 1 -timeout 30m $(TESTFLAGS) -run Dist ./test/deploy

# Boots Debian in qemu, and uses the package and the image there. ARGS holds flags for test/vm.
test-vm: tools $(NFPM) $(KUBE_DIR)
	@scripts/install-tools debootstrap:debootstrap mke2fs:e2fsprogs objcopy:binutils unxz:xz-utils buildah:buildah git:git
	system=$$(scripts/vm-root) && go test -vet=off -tags vm -v -count 1 -timeout 2h -parallel 2 $(TESTFLAGS) ./test/vm \
		-system "$$system" -nfpm $(abspath $(NFPM)) -kubernetes $(KUBE_DIR)/bin $(ARGS)
	go test -vet=off -tags vm -v -count 1 -run Pod ./test/login -kubernetes $(KUBE_DIR)/bin

.PHONY: test-small test-small-tunnel test-small-unit
test-small: test-small-tunnel test-small-unit

# The environment and the emulator for an architecture such as armv7.
small    = CGO_ENABLED=0 GOARCH=$(1:v7=) GOARM=7 GOMIPS=softfloat
emulator = $(QEMU_DIR)/qemu-$(patsubst arm64,aarch64,$(patsubst mipsle,mipsel,$(1:v7=)))

test-small-tunnel: tools $(QEMU_DIR)/qemu-mips $(EMULATED:%=build-small/%)
	PATH="$(QEMU_DIR):$$PATH" go test -vet=off -tags small -v -count 1 -timeout 30m $(TESTFLAGS) ./test/small \
		-arches '$(EMULATED)' -builds $(abspath bin/small)

build-small/%:
	$(call small,$*) go build -tags urfave_cli_no_docs -pgo=off -ldflags='-s -w' -o bin/small/$*/edgevpn ./cmd/edgevpn
	@wc -c bin/small/$*/edgevpn

# qemu has no io_submit, and turns round neither segment sizes nor /proc/net/tcp for a big-endian program.
BEYOND_QEMU      := TestBacklogIsReadInOrderWithoutAllocating/in_bursts
BEYOND_QEMU_mips := |TestTrainsArriveAsTheirDatagrams|TestFailureCostsOnlyItsOwnTrain|TestQUICGetsItsShareOfATrain|TestATrainLeavesFromTheAddressThatItNames|TestPacketsArriveWithoutAllocating|TestAListenerOnLoopbackExemptsNoPort
# It has no socket diagnostics either, so on MIPS nothing names who writes to the API over TCP, and that is refused.
BEYOND_QEMU_mips := $(BEYOND_QEMU_mips)|TestOnlyAnOpenSocketHasAnOwner|TestTheTableServesAKernelWithoutDiagnostics|TestWhoMayCall
BEYOND_QEMU_mips := $(BEYOND_QEMU_mips)|TestLedgerRoutesAnswerAs035Does|TestRefusedWritesSayWhy|TestChangesStreamDirectlyAndForwarded|TestAValueCountsAsItIsWritten
BEYOND_QEMU_mips := $(BEYOND_QEMU_mips)|TestAnswersAsRecorded|TestAnswersFitOpenAPI|TestOnlyAPublicKeyIsAuthorised|TestAMistypedPeerIDIsNotListed

# A signal cuts qemu's recvmmsg short, which then passes for an empty socket. Without the runtime's signals, no datagram is left waiting.
QUIET := env GODEBUG=asyncpreemptoff=1

test-small-unit: $(EMULATED:%=test-small-unit/%)

test-small-unit/%: $(QEMU_DIR)/qemu-mips
	@echo "unit tests on $*"
	@$(call small,$*) $(if $(filter mips,$*),QUIC_GO_DISABLE_GSO=true) go test -vet=off -pgo=off -short -timeout 30m -exec '$(QUIET) $(call emulator,$*)' \
		-skip '$(BEYOND_QEMU)$(BEYOND_QEMU_$*)' $(TESTFLAGS) $(PACKAGES)

$(QEMU_DIR)/qemu-mips:
	scripts/unpack-qemu $(@D)

# Debian has no kubelet.
$(KUBE_DIR):
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $@ --channel conda-forge kubernetes-server=$(KUBE_VERSION) kubernetes-client=$(KUBE_VERSION) etcd
else
	@echo "the Kubernetes test is skipped: install micromamba, or put Kubernetes' server programs and etcd in $@/bin"
endif

clean:
	rm -rf bin dist
