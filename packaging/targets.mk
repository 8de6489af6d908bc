# The targets that need more than a compiler. Those that install come back through a second make, since the
# first has already asked pkg-config.

PYTHON := $(or $(BEAMRIG_PYTHON),.venv/bin/python)
# The second make uses all cores, unless the user has given -j.
MAKE_ON_ALL_CORES = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,--jobs=$(shell nproc))

.PHONY: demo test test-all dist check-packages

$(BUILD)/generated/features.txt: | check-packages
check-packages:
	@packaging/system-packages.sh check build

# How the programs find this checkout's Python, wherever BUILD is.
all: $(BUILD)/venv
$(BUILD)/venv: FORCE
	@mkdir -p $(@D)
	@ln -sfn "$(CURDIR)/.venv" $@

demo:
	@packaging/system-packages.sh install build python
	@packaging/python-packages.sh page
	+@$(MAKE_ON_ALL_CORES) all
	@rm -rf $(BUILD)/demo
	$(BUILD)/bin/beamrig run --events 200 --hit-fraction 0.3 --out $(BUILD)/demo

PYTEST = BEAMRIG_PREFIX="$${BEAMRIG_PREFIX:-$(BUILD)}" "$(PYTHON)" -m pytest $(PYTEST_FLAGS) \
	--numprocesses $$(($$(nproc) < 8 ? $$(nproc) + 1 : 8))

test:
	@packaging/system-packages.sh install build python
	@packaging/python-packages.sh page pytest
	+@$(MAKE_ON_ALL_CORES) all unit-tests
	$(PYTEST) -m "not slow"

test-all: SYSTEM_GROUPS := build python filters sandbox browser fuzz man mpi network psana slurm
test-all: PYTHON_LISTS := page pytest test psana
test-all:
	@packaging/system-packages.sh announce $(SYSTEM_GROUPS)
	@packaging/python-packages.sh --announce $(PYTHON_LISTS)
	@packaging/system-packages.sh install $(SYSTEM_GROUPS)
	@packaging/python-packages.sh $(PYTHON_LISTS)
	+@$(MAKE_ON_ALL_CORES) all unit-tests fuzz
	$(PYTEST)

# The tarball has the CUDA back end whether or not this host has nvcc, unless the user gave CUDA=0.
HOST_PLUG_INS := $(if $(filter 1,$(MPI)),$(BUILD)/lib/beamrig-mpi.so) $(if $(filter 1,$(DPDK)),$(BUILD)/lib/beamrig-dpdk.so)
dist: $(HOST_PLUG_INS)
	@packaging/system-packages.sh check build
	+@packaging/portable-build.sh $(BUILD)/portable $(if $(filter file,$(origin CUDA)),1,$(CUDA))
	@$(BUILD)/portable/tools/bin/python packaging/dist.py $(BUILD)/portable $(BUILD) $(HOST_PLUG_INS)
