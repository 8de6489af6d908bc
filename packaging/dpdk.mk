# DPDK is linked into a plug-in alone, so that the programs start on a host without it.

DPDK ?= $(if $(shell pkg-config --exists libdpdk 2>/dev/null && echo found),1,0)

ifeq ($(DPDK),1)
DPDK_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libdpdk))
all: $(BUILD)/lib/beamrig-dpdk.so
$(BUILD)/lib/beamrig-dpdk.so: $(DPDK_SOURCE) common/link/packets/dpdk_plug_in.h common/link/packets/packet.h \
		$(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@echo "CC   $<"
	@$(CC) $(PROJECT_CPPFLAGS) $(DPDK_CFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -o $@ $< \
		$(shell pkg-config --libs libdpdk)

.PHONY: tidy/$(DPDK_SOURCE)
lint: tidy/$(DPDK_SOURCE)
tidy/$(DPDK_SOURCE):
	@echo "TIDY $(DPDK_SOURCE)"
	@clang-tidy --quiet $(DPDK_SOURCE) -- $(PROJECT_CPPFLAGS) $(DPDK_CFLAGS) -std=c11 -fno-caret-diagnostics
endif
