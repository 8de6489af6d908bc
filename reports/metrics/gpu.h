/* On a GPU the frames stay in its memory. Kernels do what is done for each pixel or block, and give the
 * families the same few sums as the CPU's loops do, so all that follows is one code. Every sum is taken in a
 * fixed order, so a result can be repeated bit for bit. */
#pragma once

#include "reports/metrics/panels.h"

/* This calls a function of a .cu file. A build without CUDA has no `gpu`, and so never comes to it. */
#define ON_GPU(call) (BEAMRIG_CUDA ? (call) : STATUS_HOST)

/* These count doubles. Each block of threads leaves its part of some sums, and the host gets their totals. */
enum {
    GPU_PARTS = 1 << 21,
    GPU_TOTALS = 1 << 13,
};

/* The measured frames take turns in this many rooms, so that a kernel can add several at once. */
enum {
    GPU_KEPT_FRAMES = 8
};

struct panel_noise {
    double shown;    /* the panel's `read_noise` */
    double variance; /* its read_variance() in the first range */
};

/* This is what kernels see of the panels. The images are (panels, rows, cols). */
struct gpu_frame {
    uint32_t panels, rows, cols, pixels;
    uint8_t *good, *valid;
    float *x, *y;
    struct panel_noise *noises;

    /* These are NULL without a geometry. `by_ring` lists the pixels ring by ring, as `ring_starts` says. */
    uint8_t *ring;
    float *correction;
    uint32_t *by_ring, *ring_starts;
};

struct gpu {
    struct device device; /* the caller's, but with holdings of its own */
    struct device_queue *queue;
    struct gpu_frame frame;
    struct gpu_frame oldest; /* has the first room of `valid`, `x` and `y`, which the others follow */
    struct frame_pair pair;  /* the one at hand, with its images on the GPU */
    struct frame_pair rooms; /* on the GPU, for the images of a pair on the host */
    double *parts, *totals;

    enum status status; /* of the first allocation that has failed */
    struct error error;
};

/* After this the GPU can copy. The caller closes `gpu->device`, after a failure too. */
enum status gpu_open(struct gpu *gpu, const struct device *device, struct error *error);

/* Makes the GPU the experiment's, and gives it what all frames share. */
enum status gpu_join(struct gpu *gpu, struct experiment *experiment, struct error *error);

/* Both give the host's memory where the experiment has no GPU. Otherwise the first gives the GPU's, zeroed,
 * and the second memory that both can reach. A failure sets the GPU's `status`, which gpu_allocated() then
 * reports. */
void *experiment_allocate_there(struct experiment *experiment, size_t count, size_t size);
void *experiment_allocate_shared(struct experiment *experiment, size_t count, size_t size);
enum status gpu_allocated(const struct gpu *gpu, struct error *error);

/* The copy goes in either direction, and is over on return. */
enum status gpu_copy(const struct gpu *gpu, void *to, const void *from, size_t bytes, struct error *error);

/* Makes room on the host for the images of a pair. */
struct frame_pair gpu_host_rooms(struct experiment *experiment);

/* Gives `to` the pair `from`, with each image copied into its room on the other side. One without a room is
 * left out. */
enum status gpu_carry_pair(const struct gpu *gpu, size_t pixels, const struct frame_pair *from,
                           const struct frame_pair *rooms, struct frame_pair *to, struct error *error);

/* Makes the experiment's pair the GPU's, and gives the frame its room. */
enum status gpu_take_pair(const struct experiment *experiment, struct error *error);

struct panel_sums {
    double max_error, negated_lowest, highest; /* these three are maxima */
    struct moments moments;
    double valid, violations, nonfinite_changed, changed, changed_counts, negatives, negative_bits;
};

/* Fills the GPU's frame from its pair, and sums each panel. */
enum status gpu_prepare_panels(const struct experiment *experiment, struct panel_sums *sums,
                               struct error *error);

/* Runs the reference's peak finder on each panel of one side. `peaks` and `counts` are shared memory. */
enum status gpu_find_peaks(const struct experiment *experiment, enum side side, uint16_t *marks,
                           struct peak *peaks, uint32_t *counts, struct error *error);
