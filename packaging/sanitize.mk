# `make sanitize`: tests/sanitized.txt on two builds of their own. A report from any process fails it, whatever
# became of that process's exit status.

SANITIZERS := address thread
SANITIZE_address := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
SANITIZE_thread := -fsanitize=thread
PLANTED_address := heap-buffer-overflow detected-memory-leaks ubsan_handle_add_overflow
PLANTED_thread := data-race

.PHONY: sanitize sanitized-builds $(SANITIZERS:%=sanitize-%) $(SANITIZERS:%=sanitized-build-%)
sanitize: $(SANITIZERS:%=sanitize-%)
sanitized-builds: $(SANITIZERS:%=sanitized-build-%)

$(SANITIZERS:%=sanitized-build-%): sanitized-build-%:
	@$(MAKE) --no-print-directory CUDA=0 DPDK=0 BUILD=$(BUILD)/sanitize-$* CFLAGS="-O1 -g1 $(SANITIZE_$*)" \
		all unit-tests $(BUILD)/sanitize-$*/tests/planted_bugs

$(SANITIZERS:%=sanitize-%): sanitize-%: sanitized-build-%
	@packaging/sanitize.sh $* $(BUILD)/sanitize-$* "$(PYTHON)" $(PLANTED_$*)

$(BUILD)/tests/planted_bugs: $(BUILD)/obj/tests/data/planted_bugs.c.o
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -pthread
