# The manual's example codec and stage as one plug-in, so that the nightly suite needs no compiler to run plug-ins.

EXAMPLE_SOURCES := docs/examples/bytes_codec.c docs/examples/average_stage.c

all: $(BUILD)/lib/beamrig-examples.so
$(BUILD)/lib/beamrig-examples.so: $(EXAMPLE_SOURCES) $(BUILD)/include/beamrig.h $(BUILD)/generated/features.txt
	@mkdir -p $(@D)
	@$(CC) -I$(BUILD)/include -ffp-contract=off $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $(EXAMPLE_SOURCES) -lm
