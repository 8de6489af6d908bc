# The targets that need more than a compiler. Those that install come back through a second make, since the
# first has already asked pkg-config.

PYTHON := $(or $(BEAMRIG_PYTHON),.venv/bin/python)
# The second make uses all cores, unless the user has given -j.
MAKE_ON_ALL_CORES = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,--jobs=$(shell nproc))

.PHONY: demo test dist oldest-toolchain check-packages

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

test:
	@packaging/system-packages.sh install build python filters dist browser fuzz man mpi network psana slurm
	@packaging/python-packages.sh page test psana
	+@$(MAKE_ON_ALL_CORES) all unit-tests fuzz
	BEAMRIG_PREFIX="$${BEAMRIG_PREFIX:-$(BUILD)}" "$(PYTHON)" -m pytest --numprocesses $$(($$(nproc) < 8 ? $$(nproc) + 1 : 8))

oldest-toolchain:
	@packaging/system-packages.sh install build
	+@packaging/oldest-toolchain.sh $(BUILD)/oldest-toolchain

dist: all unit-tests
	@packaging/dist.sh $(BUILD) $(BUILD)
