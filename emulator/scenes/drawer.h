/* A drawer draws batches of a scene's frames into a device's memory. Both back ends give the same bytes. */
#pragma once

#include "common/detector/truth.h"
#include "common/device/device.h"

struct drawer;
struct drawing;

/* Panel first_panel + p of the request's ith frame goes to words + i x frame_stride + p x panel_stride, in
 * the image's order. Speckle grows out of the frames before it, so there a lower frame, or other panels than
 * the last request's, cost a walk from frame 0. */
struct draw_request {
    const uint64_t *frames; /* on the host, in any order */
    uint32_t count;
    uint32_t first_panel, panels;
    uint16_t *words;                   /* on the device */
    size_t frame_stride, panel_stride; /* in pixels */
    uint8_t *photons;                  /* likewise, or NULL; a scene without light leaves them alone */
    struct frame_truth *truths;        /* on the host, or NULL; their spots last until the next request */
};

/* A NULL device is the CPU. The drawing and the device must outlive the drawer, whose device memory lasts
 * until the device is closed. The caller closes the drawer after a failure too. */
enum status drawer_open(const struct drawing *drawing, struct device *device, uint32_t most_frames,
                        struct drawer **drawer, struct error *error);

/* On a GPU this only queues the work, always on the same queue, and waits only while several earlier
 * requests have not begun. The shots are worked out by the drawing's workers. */
enum status drawer_draw(struct drawer *drawer, struct device_queue *queue, const struct draw_request *request,
                        struct error *error);

void drawer_close(struct drawer *drawer);
