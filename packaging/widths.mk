# The loader picks the widest vectors that the host has, so a test would never see the others. These copies of
# the drawing's test have one width each.
ifeq ($(shell uname -m)$(findstring sanitize,$(CFLAGS)),x86_64)
WIDTH_SOURCES := common/base/random.c $(addprefix emulator/scenes/,charge.c crystal.c drawing.c sensor.c)

define width_rules
unit-tests: $(BUILD)/tests/drawing-$(1)
$(BUILD)/tests/drawing-$(1): $(BUILD)/obj/tests/unit/drawing.c.o $(WIDTH_SOURCES:%=$(BUILD)/obj/$(1)/%.o) $(ARCHIVE)
	@mkdir -p $$(@D)
	$$(LINK)

$(BUILD)/obj/$(1)/%.c.o: %.c $(BUILD)/generated/features.txt
	@mkdir -p $$(@D)
	@echo "CC   $$< for $(1)"
	@$$(CC) $$(PROJECT_CPPFLAGS) $$(CPPFLAGS) $$(PROJECT_CFLAGS) $$(CFLAGS) -m$(1) '-Dtarget_clones(...)=' -MMD -MP -c $$< -o $$@
endef

$(foreach width,sse2 avx2,$(eval $(call width_rules,$(width))))
endif
