# The library that drp-gpu loads for --sink check. It exports one table, and has its own copy of all else.

CHECK_EXPORTS := harness/check/exports.map

all: $(BUILD)/lib/beamrig-check.so
$(BUILD)/lib/beamrig-check.so: $(BUILD)/obj/harness/check/library.c.o $(ARCHIVE) $(CHECK_EXPORTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--version-script=$(CHECK_EXPORTS),--no-undefined,--as-needed \
		-o $@ $(filter-out $(CHECK_EXPORTS),$^) $(LIBS)
