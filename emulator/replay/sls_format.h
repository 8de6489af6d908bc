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
    SLS_PACKET_BYTES = 8192, /* Jungfrau's */
};

/* A name is NAME_dPORT_fFILE_RUN.raw, or NAME_master_RUN.json, which ended with .raw before version 7. */
struct sls_name {
    char stem[PATH_MAX]; /* with its folder */
    unsigned long long run;
};

/* This is the part of a port's image that its files hold. A port without rows has no files. */
struct sls_region {
    uint32_t row, col, rows, cols;
};

struct sls_master {
    uint64_t ports;
    uint64_t rows, cols; /* of one port's image */
    uint64_t frames;     /* 0 where it does not say */
    uint64_t read_rows;  /* in the middle of each module; 0 where it does not say */
    bool discards;       /* the receiver writes no frame that lost packets, or none that lost all */
    struct sls_region regions[SLS_MOST_PORTS];
};

struct sls_header {
    uint64_t frame_number;
    uint32_t packets;   /* that were caught; UINT32_MAX where the detector is no Jungfrau */
    uint8_t caught[64]; /* a bit for each of those */
    uint16_t row;       /* of the port in the detector */
    uint16_t format;    /* detector type and header version */
};

bool sls_parse_name(const char *path, struct sls_name *name);
enum status sls_parse_master(const char *text, size_t bytes, struct sls_master *master, struct error *error);
struct sls_header sls_parse_header(const uint8_t bytes[SLS_HEADER_BYTES]);
