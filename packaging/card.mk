# The library that `beamrig card exec` preloads. It exports only the calls that it replaces.

all: $(BUILD)/lib/beamrig-card.so
$(BUILD)/lib/beamrig-card.so: $(PRELOAD_SOURCES:%=$(BUILD)/obj/%.o) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL,--no-undefined -o $@ $^ -pthread -ldl

# TSan calls mmap while it starts, before code that it has instrumented can run.
$(BUILD)/obj/firmware-models/preload/stores.c.o: private override CFLAGS += -fno-sanitize=thread
