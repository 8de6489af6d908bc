# `make install PREFIX=DIR [DESTDIR=DIR]`. The programs find lib/ and share/ from their own place, so nothing
# depends on PREFIX, and the folders' names are fixed.

PREFIX ?= /usr/local

.PHONY: install
# Through the environment, so that the shell takes any name as it is.
install: export INSTALL_ROOT := $(DESTDIR)$(PREFIX)
install: all
	@packaging/install.sh $(BUILD) "$$INSTALL_ROOT"
	@$(if $(DESTDIR)$(BEAMRIG_PYTHON),,packaging/report-python.sh "$$INSTALL_ROOT")

all: $(BUILD)/share/beamrig/slurm/nightly.sbatch
$(BUILD)/share/beamrig/slurm/%: packaging/slurm/%
	@install -D -m 644 $< $@

# `make spack-packages`: the recipes for a site's own Spack repository, with the source of HEAD as this version.
.PHONY: spack-packages
spack-packages:
	@rm -rf $(BUILD)/spack-packages && mkdir -p $(BUILD)
	@cp -r packaging/spack/spack_repo/beamrig/packages $(BUILD)/spack-packages
	git archive --prefix=beamrig-$(VERSION)/ --output=$(BUILD)/spack-packages/beamrig/beamrig-$(VERSION).tar.gz HEAD
