#include "tests/fuzz/input.h"

#include <sys/mman.h>
#include <unistd.h>

uint32_t input_u8(struct input *input)
{
    if (!input->size)
        return 0;
    input->size--;
    return *input->bytes++;
}

uint32_t input_u16(struct input *input)
{
    uint32_t low = input_u8(input);
    return low | input_u8(input) << 8;
}

void *exact_memory(size_t bytes)
{
    void *memory = malloc(bytes); // NOLINT(clang-analyzer-optin.portability.UnixAPI): glibc allows 0
    REQUIRE(memory);
    return memory;
}

FILE *input_file(struct input input)
{
    FILE *file = fmemopen((void *)input.bytes, input.size, "rb");
    REQUIRE(file);
    return file;
}

const char *input_path(struct input input)
{
    static char path[32];
    static int descriptor;
    if (!*path)
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor = memfd_create("input", 0));
    REQUIRE(pwrite(descriptor, input.bytes, input.size, 0) == (ssize_t)input.size &&
            !ftruncate(descriptor, (off_t)input.size));
    return path;
}

bool accepted(enum status status, struct error *error)
{
    REQUIRE(!status || (*error->message && status != STATUS_HOST));
    *error->message = '\0';
    return !status;
}
