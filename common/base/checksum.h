/* The hash sink's checksum of a stream is a sum of independent terms, so that a GPU can add them in any order
 * while it writes the stream. xxHash, which is serial, only folds the panels of an event. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/portable.h"

struct stream_digest {
    uint64_t sum, bytes;
};

/* Returns the term for the 8 bytes at offset 8 * index. A stream's last bytes are filled up with zeros. */
PORTABLE uint64_t checksum_term(uint32_t low, uint32_t high, uint32_t index)
{
    return (uint64_t)(low + (index + 1) * 0x9E3779B1u) * (high + (index + 1) * 0x85EBCA77u);
}

struct stream_digest checksum_stream(const void *stream, size_t bytes);
uint64_t checksum_event(const struct stream_digest *panels, size_t count);

/* A frame's hash is the sum of its panels' shares, where `sum` is that of the terms of a panel's raw words.
 * The share is linear in `sum`, so each thread or rank may add that of its own part. */
PORTABLE uint64_t checksum_panel_share(uint64_t sum, uint32_t panel)
{
    return sum * (2 * (uint64_t)panel + 1) * 0x9E3779B97F4A7C15u;
}

uint64_t checksum_frame(const uint16_t *words, uint32_t panels, size_t panel_pixels);
