# Man pages and bash completion, which each program prints from its tables.

all: $(foreach program,beamrig drp-gpu,$(BUILD)/share/man/man1/$(program).1 \
	$(BUILD)/share/bash-completion/completions/$(program))

$(BUILD)/share/man/man1/%.1: $(BUILD)/bin/%
	@mkdir -p $(@D)
	@$< --man-page > $@

$(BUILD)/share/bash-completion/completions/%: $(BUILD)/bin/% $(SHARED_FILES)
	@mkdir -p $(@D)
	@$< --bash-completion > $@
