# The Python package and the suite's scenarios, under share/, so that the tarball has them.

PYTHON_FOLDER := $(BUILD)/share/beamrig/python
PYTHON_FILES := $(shell find harness/python -name '*.py' -o -name py.typed -o -name '*.j2')

all: $(PYTHON_FILES:harness/python/%=$(PYTHON_FOLDER)/%) $(PYTHON_FOLDER)/beamrig.dist-info/METADATA \
	$(patsubst fixtures/%,$(BUILD)/share/beamrig/%,$(wildcard fixtures/scenarios/*/*.yaml))

$(PYTHON_FOLDER)/%: harness/python/%
	@install -D -m 644 $< $@

# pytest finds the plug-in by this entry point, as it does after pip, so PYTHONPATH is enough.
$(PYTHON_FOLDER)/beamrig.dist-info/METADATA: Makefile packaging/python.mk
	@mkdir -p $(@D)
	@printf '[pytest11]\nbeamrig.pytest_plugin = beamrig.pytest_plugin\n' > $(@D)/entry_points.txt
	@printf 'Metadata-Version: 2.1\nName: beamrig\nVersion: $(VERSION)\n' > $@
