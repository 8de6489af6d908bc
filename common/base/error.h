/* Every function reports a failure with a status, which is also the exit code, and one message. */
#pragma once

enum status {
    STATUS_OK = 0,
    STATUS_WRONG_DATA = 1,
    STATUS_BAD_INPUT = 2,
    STATUS_TOO_SLOW = 3,
    STATUS_HOST = 4, /* unfit host or I/O failure */
};

struct error {
    char message[1024];
};

void error_format(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts "CONTEXT: " before the message that a callee left. */
void error_prefix(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* These are macros, so that compilers and analysers see which status comes back. */
#define FAIL(error, status, ...) (error_format(error, __VA_ARGS__), (status))
#define FAIL_NO_MEMORY(error) FAIL(error, STATUS_HOST, "out of memory")

/* TRY returns a callee's failure at once, so it suits only functions that hold nothing to release. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        enum status tried = (call);                                                                          \
        if (tried != STATUS_OK)                                                                              \
            return tried;                                                                                    \
    } while (0)
