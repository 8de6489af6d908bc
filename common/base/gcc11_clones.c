/* GCC 11 cannot choose a clone of VECTORISED by the processor's features where these are more than AVX-512F,
 * and code for that alone is up to a quarter slower. It can choose by the processor's model. So the Makefile
 * puts this function round libgcc's detection, to call every processor of level x86-64-v4 a Skylake server.
 */
#if defined(__x86_64__) && __GNUC__ == 11

/* The layout and this number are libgcc's stable ABI. */
enum {
    SUBTYPE_SKYLAKE_AVX512 = 16
};

extern struct {
    unsigned vendor, type, subtype;
} libgcc_model __asm__("__cpu_model") __attribute__((visibility("hidden")));

int libgcc_detect(void) __asm__("__real___cpu_indicator_init");
int detect_by_level(void) __asm__("__wrap___cpu_indicator_init") __attribute__((visibility("hidden")));

/* The loader calls it before a sanitizer has started. */
__attribute__((no_sanitize_address, no_sanitize_undefined)) int detect_by_level(void)
{
    int result = libgcc_detect();
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        libgcc_model.subtype = SUBTYPE_SKYLAKE_AVX512;
    return result;
}

#endif
