/* These functions parse what slsReceiver writes. Messages leave the file's name to the caller. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum {
    SLS_HEADER_BYTES = 112, /* before each image: the packets' header, and a bit for each one received */
    SLS_MOST_MASTER_BYTES = 1 << 20,
    SLS_MOST_PORTS = 500,
};

/* A name is NAME_dPORT_fFILE_RUN.raw, or NAME_master_RUN.json. */
struct sls_name {
    char stem[PATH_MAX]; /* with its folder */
    unsigned long long run;
};

struct sls_master {
    uint64_t ports;
    uint64_t rows, cols; /* of one port's image */
    uint64_t frames;     /* 0 where it does not say */
};

struct sls_header {
    uint64_t frame_number;
    uint16_t row;      /* of the port in the detector */
    uint16_t format;   /* detector type and header version */
    bool lost_packets; /* known of Jungfrau only */
};

bool sls_parse_name(const char *path, struct sls_name *name);
enum status sls_parse_master(const char *text, size_t bytes, struct sls_master *master, struct error *error);
struct sls_header sls_parse_header(const uint8_t bytes[SLS_HEADER_BYTES], uint64_t image_bytes);
