/* Keeps the last written events' values on the host, for the plain reference of a plug-in's stage. */
#include <stdlib.h>

#include "harness/check/check.h"
#include "harness/recording/stage_reference.h"

struct staged {
    struct stage_reference reference;
    uint64_t written;
    uint64_t timestamps[BEAMRIG_MOST_WINDOW]; /* by `written` mod the window, as is `history` */
    float *history;                           /* (window, panels, pixels) */
    float *given;                             /* (window, pixels), which the reference may overwrite */
    float *expected;                          /* (panels, pixels) */
};

enum status staged_open(struct check *check, double *tolerance, struct error *error)
{
    *tolerance = 0;
    if (!recording_has_stage(&check->recording))
        return STATUS_OK;
    struct staged *staged = check->staged = calloc(1, sizeof *staged);
    if (!staged)
        return FAIL_NO_MEMORY(error);
    TRY(stage_reference_open(&staged->reference, &check->recording, error));
    const struct beamrig_promise *promise = &staged->reference.plug_in.promise;
    const size_t panel_bytes = check_panel_pixels(check) * sizeof(float),
                 event_bytes = check->setup.panels * panel_bytes;
    *tolerance = promise->tolerance;
    TRY(device_acquire(&check->device, RESOURCE_HOST_MEMORY, promise->window * event_bytes, &staged->history,
                       error));
    TRY(device_acquire(&check->device, RESOURCE_HOST_MEMORY, promise->window * panel_bytes, &staged->given,
                       error));
    return device_acquire(&check->device, RESOURCE_HOST_MEMORY, event_bytes, &staged->expected, error);
}

void staged_close(struct staged *staged)
{
    if (staged)
        plug_in_close(&staged->reference.plug_in);
    free(staged);
}

enum status staged_expect(struct check *check, struct device_queue *queue, uint64_t timestamp,
                          const float *values, const float **expected, struct error *error)
{
    struct staged *staged = check->staged;
    const uint32_t window = staged->reference.plug_in.promise.window, panels = check->setup.panels;
    const size_t pixels = check_panel_pixels(check), newest = staged->written++ % window;
    staged->timestamps[newest] = timestamp;
    TRY(device_copy(&check->device, queue, staged->history + newest * panels * pixels, values,
                    panels * pixels * sizeof(float), error));
    TRY(check->device.ops->finish(queue, error));

    uint64_t timestamps[BEAMRIG_MOST_WINDOW];
    const uint32_t events = (uint32_t)min_u64(staged->written, window);
    for (uint32_t panel = 0; panel < panels; panel++) {
        const struct beamrig_batch batch = {
            sizeof batch,  events, check->setup.first_panel + panel, 1,
            staged->given, pixels, staged->written - events,         timestamps,
            NULL};
        for (uint32_t i = 0; i < events; i++) {
            const size_t place = (batch.first_number + i) % window;
            timestamps[i] = staged->timestamps[place];
            memcpy(staged->given + i * pixels, staged->history + (place * panels + panel) * pixels,
                   pixels * sizeof(float));
        }
        TRY(stage_reference_apply(&staged->reference, &batch, staged->expected + panel * pixels, error));
    }
    *expected = staged->expected;
    return STATUS_OK;
}
