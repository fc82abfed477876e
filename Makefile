# `make help` lists the targets. Each installs what it needs and says so.
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
export MUSTER_BIN ?= $(TARGET)/debug
NEED := tests/need
SLURM := slurmctld=slurmctld slurmd=slurmd /usr/bin/sbatch=slurm-client slurmdbd=slurmdbd \
  /usr/share/doc/slurm-wlm-mysql-plugin=slurm-wlm-mysql-plugin munged=munge mariadbd=mariadb-server

.PHONY: help tools build release demo test test-unit test-cluster test-conformance test-rules test-gpus test-rest test-rest-fuzz test-containers test-vm test-clients test-ec2 test-arm64 test-faults test-failover test-upgrade test-migration test-seeds soak bench packages test-packages lint

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' Makefile

tools:
	@command -v cargo >/dev/null || { echo "Muster needs Rust 1.89 or later: see https://rustup.rs" >&2; exit 1; }
	@$(NEED) cc=build-essential pkg-config=pkg-config hwloc.pc=libhwloc-dev

build: tools ## Build the four programs, quickly, in target/debug
	cargo build --locked

release: tools ## Build them optimised, in target/release
	cargo build --locked --release

demo: build ## Start a cluster, show a gang job waiting and a group growing, and stop
	@$(MUSTER_BIN)/muster up --config docs/demo/muster.toml -- docs/demo/run

test: test-unit test-cluster test-conformance test-rules test-gpus test-rest ## Run every test that needs no virtual machine

test-unit: tools ## The crates' own tests
	@$(NEED) python3=python3
	cargo test --locked

test-cluster: build target/tools/promtool target/tools/busybox ## Real daemons and commands, under `muster up` and, as root, in the lab
	@$(NEED) python3=python3
	@$(NEED) --if-possible ip=iproute2 jq=jq faketime=faketime strace=strace pdsh=pdsh chromium=chromium chromedriver=chromium-driver \
	  /usr/lib/$(shell uname -m)-linux-gnu/libpmix.so.2=libpmix2 pgrep=procps mksquashfs=squashfs-tools script=bsdutils openssl=openssl \
	  mpirun.openmpi=openmpi-bin ompi.pc=libopenmpi-dev mpiexec.hydra=mpich mpich.pc=libmpich-dev \
	  /usr/lib/$(shell uname -m)-linux-gnu/libpmi2.so.0=libpmi2-0
	tests/cluster/run -j 4

# Unpacked and not installed, because its package starts a Prometheus server.
target/tools/promtool:
	@mkdir -p $(@D)
	@if command -v promtool >/dev/null; then ln -sf "$$(command -v promtool)" $@; else $(NEED) --if-possible --unpack prometheus usr/bin/promtool $@; fi

# The images of the tests are made of it. Its package would replace the host's own BusyBox.
target/tools/busybox:
	@mkdir -p $(@D)
	@$(NEED) --if-possible --unpack busybox-static bin/busybox $@

test-conformance: build ## Slurm's recorded behaviour; needs root
ifeq ($(shell id -u),0)
	@$(NEED) python3=python3 ip=iproute2 jq=jq perl=perl script=bsdutils
	tests/conformance/run -j 4 muster
else
	@echo "Left out, because the lab needs root: the conformance suite, and the cluster tests marked so above."
endif

test-rules: build ## Muster's own promises, where features meet or things fail; needs root
ifeq ($(shell id -u),0)
	@$(NEED) python3=python3 ip=iproute2 jq=jq mpirun.openmpi=openmpi-bin ompi.pc=libopenmpi-dev mpiexec.hydra=mpich \
	  mpich.pc=libmpich-dev
	tests/conformance/run -j 4 --cases tests/rules/cases muster
else
	@echo "Left out, because the lab needs root: the rules."
endif

test-gpus: build ## Which card a job gets and what it does with it, with a stand-in for NVIDIA's library; needs root
ifeq ($(shell id -u),0)
	@$(NEED) python3=python3 ip=iproute2
	tests/conformance/run -j 4 --cases tests/gpus/cases muster
else
	@echo "Left out, because the lab needs root: the GPU cases."
endif

test-rest: build ## The recorded behaviour of Slurm's REST API; needs root
ifeq ($(shell id -u),0)
	@$(NEED) python3=python3 ip=iproute2 jq=jq curl=curl openssl=openssl
	tests/conformance/run -j 4 --cases tests/rest/cases muster
else
	@echo "Left out, because the lab needs root: the REST cases."
endif

test-rest-fuzz: build ## schemathesis against the REST API's own document; needs root
	@$(NEED) python3=python3 ip=iproute2 /usr/share/doc/python3-venv=python3-venv
	test -x $(TARGET)/schemathesis/bin/pip || python3 -m venv $(TARGET)/schemathesis
	$(TARGET)/schemathesis/bin/pip install --quiet --disable-pip-version-check --requirement tests/rest/requirements.txt
	tests/rest/fuzz $(TARGET)/schemathesis/bin/schemathesis --max-examples 25

test-containers: build ## The --container-* options against a real registry, with MPI in the images; needs root
	@$(NEED) python3=python3 ip=iproute2 perl=perl ps=procps
	tests/containers/setup
	tests/conformance/run -j 2 --cases tests/containers/cases muster

test-vm: build ## SMT, cgroups, device filters and the systemd units, in a virtual machine; needs root
	@$(NEED) strip=binutils mkfs.ext4=e2fsprogs
	tests/vm/run

test-clients: build ## Open MPI, MPICH, submitit, Dask and Snakemake in the lab; needs root and micromamba
	@$(NEED) ip=iproute2 pgrep=procps /usr/share/doc/python3-venv=python3-venv mpirun.openmpi=openmpi-bin mpiexec.hydra=mpich \
	  ompi.pc=libopenmpi-dev mpich.pc=libmpich-dev /usr/lib/$(shell uname -m)-linux-gnu/libpmi2.so.0=libpmi2-0
	tests/clients/setup
	tests/clients/run muster

test-ec2: tools ## The ec2 provider, against a stand-in on loopback; the SDK is slow to compile
	@$(NEED) python3=python3
	env -u AWS_PROFILE -u AWS_SESSION_TOKEN AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY=made-up AWS_EC2_METADATA_DISABLED=true \
	  CARGO_TARGET_DIR=$(TARGET)/ec2 CARGO_INCREMENTAL=0 cargo test --locked -p muster-providers --features ec2 --test contract ec2

test-arm64: build ## An ARM64 agent under qemu-user joins an x86-64 controller; needs Debian 12
	tests/arm64/build $(TARGET)/arm64
	tests/arm64/run $(TARGET)/arm64

test-faults: release ## Nine ways in which clusters break, each in a lab; needs root
	@$(NEED) python3=python3 ip=iproute2 prlimit=util-linux
	MUSTER_BIN=$(TARGET)/release tests/bench/faults muster

test-failover: release ## Three controllers, of which each is taken away in turn under load; needs root
	@$(NEED) python3=python3 ip=iproute2
	MUSTER_BIN=$(TARGET)/release tests/bench/failover muster-three

LAST_RELEASE := e80dd76
test-upgrade: build ## Build the last release from git, fill it, and upgrade it under running jobs; needs root
	@$(NEED) python3=python3 ip=iproute2 git=git
	tests/upgrade/build $(LAST_RELEASE) $(TARGET)/release-$(LAST_RELEASE)
	tests/upgrade/run $(TARGET)/release-$(LAST_RELEASE)/bin $(MUSTER_BIN)

test-migration: build ## `muster migrate` beside Debian's Slurm, which it installs; needs root
	@$(NEED) python3=python3 ip=iproute2 $(SLURM)
	cd tests/cluster && python3 -m unittest -v live_slurm

test-seeds: tools ## 100,000 seeds of the fault simulator
	cargo run --locked --release -p muster-sim --example faults 100000

soak: release ## Twenty minutes of mixed jobs under SIGKILLs and link cuts, with one controller and then three; needs root
	@$(NEED) python3=python3 ip=iproute2
	MUSTER_BIN=$(TARGET)/release tests/bench/soak
	MUSTER_BIN=$(TARGET)/release tests/bench/soak --three

bench: release ## Speed and memory beside Debian's Slurm, which it installs, and then at scale; needs root
	@$(NEED) python3=python3 ip=iproute2 $(SLURM) mpirun.openmpi=openmpi-bin ompi.pc=libopenmpi-dev
	MUSTER_BIN=$(TARGET)/release tests/bench/run slurm slurm-tuned muster muster-three
	MUSTER_BIN=$(TARGET)/release tests/bench/steps
	MUSTER_BIN=$(TARGET)/release tests/bench/gangs
	MUSTER_BIN=$(TARGET)/release tests/bench/rest
	MUSTER_BIN=$(TARGET)/release tests/bench/import-history
	@$(NEED) chromium=chromium chromedriver=chromium-driver
	MUSTER_BIN=$(TARGET)/release $(TARGET)/release/muster-scale with-nodes 2000 tests/bench/page
	tests/containers/setup
	MUSTER_BIN=$(TARGET)/release tests/bench/containers
	MUSTER_BIN=$(TARGET)/release tests/conformance/run -j 2 --cases tests/bench/cases muster
	MUSTER_BIN=$(TARGET)/release $(TARGET)/release/muster-scale
	MUSTER_BIN=$(TARGET)/release tests/bench/growth muster

ARCH ?= $(shell uname -m)
PORTABLE := $(TARGET)/portable
IS_FOREIGN := $(filter-out $(shell uname -m),$(ARCH))
packages: tools $(if $(IS_FOREIGN),build) ## The Debian packages, RPMs and tarball, in target/packages; ARCH=aarch64 for ARM64
	@$(NEED) python3=python3 /usr/share/doc/python3-venv=python3-venv nm=binutils cpack=cmake rpmbuild=rpm
	packaging/compile $(ARCH) $(PORTABLE) --release --features musterctld/ec2
	packaging/build $(ARCH) $(PORTABLE)/$(ARCH)-unknown-linux-gnu/release $(TARGET)/packages $(if $(IS_FOREIGN),$(MUSTER_BIN)/muster)

IN_VM := tests/vm/vm --timeout 1200 --share $(TARGET)/packages
VM_SLURM := slurm-wlm slurmdbd mariadb-server
test-packages: packages ## Install from the tarball, the RPMs, by cargo, and on Debian 11 and 12, also beside Slurm; needs root and micromamba
	tests/packages/layout $(TARGET)/packages
	tests/packages/outside tarball $(TARGET)/packages/muster-*.tar.gz
	tests/packages/rpm-in-root $(TARGET)/packages
	tests/packages/outside cargo
	cp tests/packages/in-vm tests/packages/move-in-vm $(TARGET)/packages/
	$(IN_VM) ./in-vm
	VM_PACKAGES="$(VM_SLURM) slurm-wlm-mysql-plugin" $(IN_VM) ./move-in-vm
	VM_SUITE=bullseye $(IN_VM) ./in-vm
	VM_SUITE=bullseye VM_PACKAGES="$(VM_SLURM)" $(IN_VM) --cgroup-v1 ./move-in-vm

lint: tools ## rustfmt, clippy, ruff, mypy and shellcheck
	@$(NEED) python3=python3 shellcheck=shellcheck
	.ci/lint

.PHONY: compatibility
compatibility: build ## Write the tables of docs/slurm-compatibility.md again
	$(MUSTER_BIN)/muster manuals $(TARGET)/manuals
	cp $(TARGET)/manuals/slurm-compatibility.md docs/

.PHONY: fuzz
FUZZ_CASES ?= 100000
fuzz: tools ## Feed the parsers random text, from a new seed; a failure prints the smallest input that shows it
	seed=$${FUZZ_SEED:-$$(date +%s)}; echo "FUZZ_SEED=$$seed"; PROPTEST_RNG_SEED=$$seed PROPTEST_CASES=$(FUZZ_CASES) \
	  cargo test --locked -- any_ read_back reads_back _host_ syntax:: directives:: moment:: pmi:: read:: import::
