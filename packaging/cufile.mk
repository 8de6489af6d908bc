# The tests' stand-in for NVIDIA's library.

unit-tests: $(BUILD)/tests/libcufile.so.0
$(BUILD)/tests/libcufile.so.0: $(BUILD)/obj/tests/support/cufile.c.o
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -ldl
