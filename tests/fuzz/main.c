/* One libFuzzer program for all targets. BEAMRIG_FUZZ names the one to run. */
#include "tests/fuzz/targets.h"

static const struct {
    const char *name;
    target_function *run;
} targets[] = {
    {"xtc2", fuzz_xtc2},     {"batcher", fuzz_batcher}, {"packets", fuzz_packets},   {"npy", fuzz_npy},
    {"text", fuzz_text},     {"yaml", fuzz_yaml},       {"raw", fuzz_raw},           {"pack", fuzz_pack},
    {"dither", fuzz_dither}, {"photon", fuzz_photon},   {"lossless", fuzz_lossless}, {"lc", fuzz_lc},
    {"pfpl", fuzz_pfpl},     {"sleek", fuzz_sleek},     {"sz3", fuzz_sz3},           {"roibin", fuzz_roibin},
};

static target_function *chosen;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("BEAMRIG_FUZZ");
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        if (!strcmp(name, targets[i].name))
            chosen = targets[i].run;
    if (chosen)
        return 0;
    fputs("Set BEAMRIG_FUZZ to one of:\n", stderr);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        puts(targets[i].name);
    exit(STATUS_BAD_INPUT);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen((struct input){data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    size_t mutated = 0;
    if (seed % 4 && chosen == fuzz_sz3)
        mutated = mutate_sz3_body(data, size, most);
    if (seed % 4 && chosen == fuzz_xtc2)
        mutated = mutate_xtc2(data, size, seed);
    return mutated ? mutated : LLVMFuzzerMutate(data, size, most);
}
