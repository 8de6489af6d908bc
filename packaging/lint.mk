# `make lint` checks format, lint, types and the structure of the tree. It installs nothing; .ci/run does.

C_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.c' '*.h' '*.cu' '*.cuh'))
# One process for each file: clang-tidy 14 carries analyser state from one file into the next.
TIDY_CHECKS := $(addprefix tidy/,$(filter %.c,$(SOURCES)) $(MAINS) $(PRELOAD_SOURCES) $(LOOPBACK_SOURCE) $(MEMLOCK_SOURCE) $(if $(MPI_CPPFLAGS),$(MPI_SOURCE)) $(wildcard tests/unit/*.c tests/fuzz/*.c tests/support/*.c))

.PHONY: lint lint-quick lint-tidy lint-structure $(TIDY_CHECKS)

lint: lint-quick lint-tidy
lint-tidy: $(TIDY_CHECKS)

lint-quick: lint-structure
	@clang-format --dry-run --Werror $(C_FILES)
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m mypy

lint-structure:
	@"$(PYTHON)" packaging/check_structure.py $(C_FILES)

$(TIDY_CHECKS): tidy/%: $(BUILD)/generated/build_version.h
	@echo "TIDY $*"
	@clang-tidy --quiet $* -- $(PROJECT_CPPFLAGS) $(MPI_CPPFLAGS) -DBEAMRIG_CUDA=$(CUDA) -std=c11 -fno-caret-diagnostics \
		$(if $(TIDY_STEPS),-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS))
