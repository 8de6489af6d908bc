# What `run --pipeline` needs: the descriptions, the stand-ins, and the library that it preloads. That serves
# the cards, keeps listeners on the loopback interface, and can feign the limit on locked memory.

all: $(BUILD)/lib/beamrig-pipeline.so \
	$(patsubst fixtures/%,$(BUILD)/share/beamrig/%,$(shell find fixtures/pipelines -name '*.yaml')) \
	$(patsubst harness/%,$(BUILD)/share/beamrig/%,$(shell find harness/daq/stand_ins -name '*.py'))

$(BUILD)/lib/beamrig-pipeline.so: $(patsubst %,$(BUILD)/obj/%.o,$(PRELOAD_SOURCES) $(LOOPBACK_SOURCE) $(MEMLOCK_SOURCE)) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL,--no-undefined -o $@ $^ -pthread -ldl
