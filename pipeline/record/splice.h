/* A splice makes many small copies into device memory, in one call. */
#pragma once

#include "common/device/device.h"

struct splice_piece {
    uint8_t *to;
    const uint8_t *from; /* device memory, or host memory that kernels can reach */
    uint64_t bytes;
};

/* `pieces` is in such host memory too. */
enum status cuda_splice(struct device_queue *queue, const struct splice_piece *pieces, uint32_t count,
                        struct error *error);
