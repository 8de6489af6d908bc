# libbeamrig, its header and its pkg-config file (docs/reference/library.md).

SONAME := libbeamrig.so.1
EXPORTS := harness/library/exports.map

all: $(BUILD)/lib/libbeamrig.so $(BUILD)/include/beamrig.h $(BUILD)/lib/pkgconfig/beamrig.pc

$(BUILD)/lib/$(SONAME): $(filter $(BUILD)/obj/harness/library/%,$(OBJECTS)) $(ARCHIVE) $(EXPORTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),--version-script=$(EXPORTS),--no-undefined,--as-needed \
		-o $@ $(filter-out $(EXPORTS),$^) $(LIBS)

$(BUILD)/lib/libbeamrig.so: $(BUILD)/lib/$(SONAME)
	@ln -sf $(SONAME) $@

$(BUILD)/include/beamrig.h: common/reduction/beamrig.h
	@install -D -m 644 $< $@

$(BUILD)/lib/pkgconfig/beamrig.pc: harness/library/beamrig.pc.in Makefile
	@mkdir -p $(@D)
	@sed 's/@VERSION@/$(VERSION)/' $< > $@
