# `make` only builds. `make demo` and `make test` first install what is missing.
#   CUDA=0        build without the CUDA back end (default: with it, where nvcc is found)
#   NVCC=PATH     another CUDA toolkit
#   MPI=0         build without MPI (default: with it, where pkg-config finds mpi-c)
#   DPDK=0        build without DPDK (default: with it, where pkg-config finds libdpdk)
#   WERROR=1      treat warnings as errors
#   BUILD=DIR     build somewhere else

BUILD ?= build
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),1,0)
CUDA_ARCHS ?= 80 86 90
MPI_PACKAGE ?= mpi-c
MPI ?= $(if $(shell pkg-config --exists $(MPI_PACKAGE) 2>/dev/null && echo found),1,0)
CFLAGS ?= -O3 -g

VERSION := 0.2.0
COMMIT := $(or $(shell git describe --always --dirty --abbrev=12 2>/dev/null),unknown)
PACKAGES := hdf5 jansson yaml-0.1 libxxhash zlib libzstd kissfft-float libpcap

PROJECT_CPPFLAGS := -I. -I$(BUILD)/generated -D_GNU_SOURCE \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
# A fused multiply-add would change the last bit of calibrated and quantised values.
PROJECT_CFLAGS := -std=c11 -pthread -fPIC -fno-semantic-interposition -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra -Wshadow \
	-Wstrict-prototypes -Wmissing-prototypes $(if $(WERROR),-Werror)
NVCCFLAGS := -std=c++17 -O3 -lineinfo --fmad=false -Xcompiler -Wall,-Wextra,-fno-exceptions,-fPIC \
	$(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))
LIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lm -ldl -pthread

# common/base/gcc11_clones.c says why. Tuned for a Skylake, its AVX-512 code would use only half the width.
ifneq ($(filter 11 11.%,$(shell $(CC) -dumpversion 2>/dev/null)),)
PROJECT_CFLAGS += -mtune=generic
LIBS += -Wl,--wrap=__cpu_indicator_init
endif

FOLDERS := common emulator firmware-models pipeline golden reports harness
MAINS := harness/main.c pipeline/main.c
MPI_SOURCE := pipeline/teb/mpi_plug_in.c
LOOPBACK_SOURCE := pipeline/teb/loopback_preload.c
MEMLOCK_SOURCE := harness/daq/memlock_preload.c
DPDK_SOURCE := common/link/packets/dpdk_plug_in.c
PRELOAD_SOURCES := $(wildcard firmware-models/preload/*.c)
SOURCES := $(filter-out $(MAINS) $(MPI_SOURCE) $(LOOPBACK_SOURCE) $(MEMLOCK_SOURCE) $(DPDK_SOURCE) $(PRELOAD_SOURCES),$(sort $(shell find $(FOLDERS) -name '*.c')))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*.c))
SHARED_FILES := $(patsubst fixtures/%,$(BUILD)/share/beamrig/%,$(wildcard fixtures/detectors/*.yaml fixtures/limits/*.yaml fixtures/weights/*)) \
	$(patsubst reports/%,$(BUILD)/share/beamrig/%,$(wildcard reports/page/*.* reports/metrics/*.py)) \
	$(patsubst emulator/replay/python/%,$(BUILD)/share/beamrig/replay/%,$(wildcard emulator/replay/python/*.py)) \
	$(BUILD)/share/beamrig/compare/function.py

ifeq ($(CUDA),1)
SOURCES += $(sort $(shell find $(FOLDERS) -name '*.cu'))
CUDA_HOME := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
# The static runtime loads the driver on first use, so the programs start on a host without one.
LIBS += $(addprefix -L,$(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/targets/*/lib)) \
	-lcudart_static -lstdc++ -ldl -lrt
endif

OBJECTS := $(SOURCES:%=$(BUILD)/obj/%.o)
ARCHIVE := $(BUILD)/lib/libbeamrig-core.a
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

.PHONY: all unit-tests clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/bin/beamrig $(BUILD)/bin/drp-gpu $(SHARED_FILES)
unit-tests: $(UNIT_TESTS)

$(BUILD)/bin/beamrig: $(BUILD)/obj/harness/main.c.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(LINK)

$(BUILD)/bin/drp-gpu: $(BUILD)/obj/pipeline/main.c.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(LINK)

# mpirun loads this, so it is built without CFLAGS, which may hold a sanitizer.
all: $(BUILD)/lib/beamrig-loopback.so
$(BUILD)/lib/beamrig-loopback.so: $(LOOPBACK_SOURCE) $(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@echo "CC   $<"
	@$(CC) $(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS) -O2 $(LDFLAGS) -shared -o $@ $<

ifeq ($(MPI),1)
MPI_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(MPI_PACKAGE)))
all: $(BUILD)/lib/beamrig-mpi.so
$(BUILD)/lib/beamrig-mpi.so: $(MPI_SOURCE) pipeline/teb/ranks.h $(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@echo "CC   $<"
	@$(CC) $(PROJECT_CPPFLAGS) $(MPI_CPPFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $< \
		$(shell pkg-config --libs $(MPI_PACKAGE))
endif

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(LINK)

$(ARCHIVE): $(OBJECTS) $(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcs $@ $(OBJECTS)

$(BUILD)/obj/%.c.o: %.c $(BUILD)/generated/features.txt | $(BUILD)/generated/build_version.h
	@mkdir -p $(@D)
	@echo "CC   $<"
	@$(CC) $(PROJECT_CPPFLAGS) -DBEAMRIG_CUDA=$(CUDA) $(CPPFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@echo "NVCC $<"
	@$(NVCC) -I. -DBEAMRIG_CUDA=1 $(NVCCFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/share/beamrig/%: fixtures/%
	@install -D -m 644 $< $@

$(BUILD)/share/beamrig/%: reports/%
	@install -D -m 644 $< $@

$(BUILD)/share/beamrig/%: harness/%
	@install -D -m 644 $< $@

$(BUILD)/share/beamrig/replay/%: emulator/replay/python/%
	@install -D -m 644 $< $@

# Rewritten only when their text changes, so that only then is anything rebuilt.
update = @mkdir -p $(@D); printf '%s\n' $(1) | cmp -s - $@ || printf '%s\n' $(1) > $@

$(BUILD)/generated/features.txt: FORCE
	$(call update,'$(CC) $(CFLAGS) $(WERROR) $(CUDA) $(NVCC) $(CUDA_ARCHS)')

$(BUILD)/generated/build_version.h: FORCE
	$(call update,'#define BUILD_VERSION "$(VERSION)"' '#define BUILD_COMMIT "$(COMMIT)"')

clean:
	rm -rf $(BUILD)

-include $(wildcard packaging/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
