/* This gives checksum_frame() of frames that lie in the GPU's memory. */
#pragma once

#include "common/device/device.h"

struct hash_job {
    const uint16_t *words; /* (count, panels, pixels) */
    uint32_t count, panels, pixels;
    uint64_t *hashes; /* on the device; they start as zeros */
};

enum status cuda_hash_frames(const struct hash_job *job, struct device_queue *queue, struct error *error);
