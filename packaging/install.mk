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
