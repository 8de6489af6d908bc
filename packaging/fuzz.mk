# `make fuzz` builds the libFuzzer targets as one program, under ASan and UBSan (docs/develop/development.md).

FUZZ_CC ?= clang
FUZZ_CFLAGS := -O1 -g1 -fsanitize=fuzzer,address,undefined,float-cast-overflow -fno-sanitize-recover=all
FUZZ_SOURCES := $(wildcard tests/fuzz/*.c golden/decode/*.c harness/recording/*record*.c harness/recording/settings.c harness/recording/turns.c harness/xtc/*.c \
	emulator/replay/placement*.c) emulator/replay/sls_format.c
FUZZ_LIBRARY := $(filter common/%.c,$(SOURCES))
FUZZ_LIBS ?= $(shell pkg-config --libs $(PACKAGES))

.PHONY: fuzz
fuzz: $(BUILD)/fuzz/fuzz

# At a fixed address: a randomised one can collide with the heap of clang 14's ASan.
$(BUILD)/fuzz/fuzz: $(patsubst %,$(BUILD)/obj/fuzz/%.o,$(FUZZ_SOURCES) $(FUZZ_LIBRARY))
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(FUZZ_CFLAGS) -no-pie -o $@ $^ $(FUZZ_LIBS)

$(BUILD)/obj/fuzz/%.c.o: %.c | $(BUILD)/generated/build_version.h
	@mkdir -p $(@D)
	@echo "CC   $< (fuzz)"
	@$(FUZZ_CC) $(PROJECT_CPPFLAGS) -DBEAMRIG_CUDA=0 -std=c11 -Wall -Wextra $(if $(WERROR),-Werror) \
		-Wno-missing-field-initializers $(FUZZ_CFLAGS) -MMD -MP -c $< -o $@
