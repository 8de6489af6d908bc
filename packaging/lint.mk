# `make lint` checks format, lint and types. It installs nothing; .ci/run does.

TRACKED = $(shell git ls-files --cached --others --exclude-standard $(1))
# One process for each file: clang-tidy 14 carries analyser state from one file into the next.
TIDY_CHECKS := $(addprefix tidy/,$(filter %.c,$(SOURCES)) $(MAINS) $(PRELOAD_SOURCES) $(if $(MPI_CPPFLAGS),$(MPI_SOURCE)) $(wildcard tests/unit/*.c tests/fuzz/*.c tests/support/*.c))

.PHONY: lint $(TIDY_CHECKS)

lint: $(TIDY_CHECKS)
	@clang-format --dry-run --Werror $(call TRACKED,'*.c' '*.h' '*.cu' '*.cuh')
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m mypy

$(TIDY_CHECKS): tidy/%: $(BUILD)/generated/build_version.h
	@echo "TIDY $*"
	@clang-tidy --quiet $* -- $(PROJECT_CPPFLAGS) $(MPI_CPPFLAGS) -DBEAMRIG_CUDA=$(CUDA) -std=c11 -fno-caret-diagnostics \
		$(if $(TIDY_STEPS),-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS))
