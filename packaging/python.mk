# The Python package and the suite's scenarios, under share/, so that the tarball has them.

all: $(patsubst harness/%,$(BUILD)/share/beamrig/%,$(shell find harness/python -name '*.py' -o -name py.typed -o -name '*.j2')) \
	$(patsubst fixtures/%,$(BUILD)/share/beamrig/%,$(wildcard fixtures/scenarios/*.yaml fixtures/scenarios/*/*.yaml))

$(BUILD)/share/beamrig/python/%: harness/python/%
	@install -D -m 644 $< $@
