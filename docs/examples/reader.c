/* Reads one run from a card or a model, and prints each event's time and the sum of its pixel words.
 *
 *   cc reader.c $(pkg-config --cflags --libs beamrig) -o reader
 *   beamrig emulate --events 10 --to fibre:det &  ./reader fibre:det
 *   ./reader /dev/datadev_0 400000 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <beamrig.h>

static void print_event(const struct beamrig_frame *frame)
{
    const uint16_t *words = frame->body;
    uint64_t sum = 0;
    for (size_t i = 0; i < frame->body_bytes / sizeof *words; i++)
        sum += words[i];
    printf("%" PRIu64 " %" PRIu64 "%s\n", frame->timestamp, sum, frame->flags ? " damaged" : "");
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: reader fibre:NAME, or reader /dev/datadev_N FRAME_BYTES\n", stderr);
        return BEAMRIG_BAD_INPUT;
    }
    struct beamrig_settings settings = {.size = sizeof settings, .source = argv[1]};
    struct beamrig_frame frame = {.size = sizeof frame};
    struct beamrig_card *card;
    enum beamrig_status status = beamrig_open(&settings, &card);
    if (!status)
        status = beamrig_allocate(card, 8, argc > 2 ? (uint32_t)atol(argv[2]) : 0);
    if (!status)
        status = beamrig_post(card, BEAMRIG_ALL_BUFFERS);
    if (!status)
        status = beamrig_start(card);
    while (!status && frame.service != BEAMRIG_UNCONFIGURE && !(status = beamrig_wait(card, 30000, &frame))) {
        if (frame.service == BEAMRIG_L1_ACCEPT)
            print_event(&frame);
        status = beamrig_give_back(card, &frame);
    }
    if (status)
        fprintf(stderr, "reader: %s\n", beamrig_last_error());
    beamrig_close(card);
    return (int)status;
}
