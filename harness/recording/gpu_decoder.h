/* On a GPU, golden/'s checker decodes all panels of a decoder's event together. */
#pragma once

#include "golden/check/checker.h"
#include "harness/recording/decoder.h"

/* The caller zeroes it first, and always closes it, before the device. */
struct gpu_decoder {
    struct device *device;
    struct checker *checker; /* NULL where the CPU decodes */
    struct check_batch batch;
    struct device_queue *queue;
    size_t stream_room;
    uint8_t *host_streams, *streams;
    uint64_t left_to_host; /* events */
};

/* It leaves all to the CPU unless the device is a GPU that decodes the recording's codec. */
enum status gpu_decoder_open(struct gpu_decoder *self, const struct recording *recording,
                             struct device *device, struct error *error);

/* Does what decoder_frame() does. */
enum status gpu_decoder_frame(struct gpu_decoder *self, const struct decoder *decoder, void *pixels,
                              struct error *error);

void gpu_decoder_close(struct gpu_decoder *self);
