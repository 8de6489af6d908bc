#include "common/link/datadev.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/util.h"

static enum status parse_destination(char *text, uint32_t *destination, struct error *error)
{
    uint64_t lane, channel;
    char *dot = strchr(text, '.');
    if (!dot)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not LANE.VC", text);
    *dot = '\0';
    TRY(parse_count(text, 0, DATADEV_DESTINATIONS / DATADEV_CHANNELS - 1, &lane, error));
    TRY(parse_count(dot + 1, 0, DATADEV_CHANNELS - 1, &channel, error));
    *destination = (uint32_t)(lane * DATADEV_CHANNELS + channel);
    return STATUS_OK;
}

static enum status choose_card(struct datadev *card, const char *list, uint32_t panel, struct error *error)
{
    char *path = card->path;
    bool counts_up = !strchr(list, ',');
    for (uint32_t i = 0; !counts_up && i < panel; i++) {
        if (!(list = strchr(list, ',')))
            return FAIL(error, STATUS_BAD_INPUT, "no card is listed for panel %u", panel);
        list += strspn(list, ", ");
    }
    TRY(text_format(path, sizeof card->path, error, "%.*s", (int)strcspn(list, ", "), list));
    char *end = strchrnul(path, ':'), *number = end;
    if (*end)
        TRY(parse_destination(end + 1, &card->destination, error));
    *end = '\0';
    if (!counts_up || !panel)
        return STATUS_OK;
    while (number > path && isdigit((unsigned char)number[-1]))
        number--;
    if (number == end)
        return FAIL(error, STATUS_BAD_INPUT, "it ends in no number; list a card for each panel");
    return text_format(number, sizeof card->path - (size_t)(number - path), error, "%lu",
                       strtoul(number, NULL, 10) + panel);
}

enum status datadev_failure(const struct datadev *card, const char *what, struct error *error)
{
    return FAIL(error, STATUS_HOST, "%s: %s: %s", card->path, what, strerror(errno));
}

enum status datadev_open(struct datadev *card, const char *list, uint32_t panel, struct error *error)
{
    if (choose_card(card, list, panel, error)) {
        error_prefix(error, "%s", list);
        return STATUS_BAD_INPUT;
    }
    card->descriptor = open(card->path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    card->is_open = card->descriptor >= 0;
    if (!card->is_open)
        return FAIL(error, STATUS_HOST, "cannot open %s: %s%s", card->path, strerror(errno),
                    errno == ENOENT ? "; load the datadev driver, or run under 'beamrig card exec'" : "");
    int version = ioctl(card->descriptor, DATADEV_API, 0);
    if (version < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s is no datadev card", card->path);
    if (version != DATADEV_API_VERSION)
        return FAIL(error, STATUS_HOST, "%s: the driver's API is version %d; only %d is known", card->path,
                    version, DATADEV_API_VERSION);
    int count = ioctl(card->descriptor, DATADEV_BUFFER_COUNT, 0);
    int bytes = ioctl(card->descriptor, DATADEV_BUFFER_BYTES, 0);
    if (count < 0 || bytes < 0)
        return datadev_failure(card, "asking for its buffers", error);
    card->buffer_count = (uint32_t)count;
    card->buffer_bytes = (uint32_t)bytes;
    return STATUS_OK;
}

static size_t all_buffer_bytes(const struct datadev *card)
{
    return (size_t)card->buffer_count * card->buffer_bytes;
}

void datadev_close(struct datadev *card)
{
    if (card->buffers)
        munmap(card->buffers, all_buffer_bytes(card));
    if (card->is_open)
        close(card->descriptor);
    *card = (struct datadev){0};
}

enum status datadev_claim(struct datadev *card, struct error *error)
{
    uint8_t bitmap[DATADEV_DESTINATIONS / 8] = {0};
    bitmap[card->destination / 8] = (uint8_t)(1 << card->destination % 8);
    if (ioctl(card->descriptor, DATADEV_CLAIM_BITMAP, bitmap))
        return FAIL(error, STATUS_HOST, "%s: lane %u, virtual channel %u has another reader", card->path,
                    card->destination / DATADEV_CHANNELS, card->destination % DATADEV_CHANNELS);
    return STATUS_OK;
}

enum status datadev_map_buffers(struct datadev *card, uint64_t frame_bytes, struct error *error)
{
    if (frame_bytes > card->buffer_bytes)
        return FAIL(error, STATUS_HOST,
                    "%s: the driver's buffers hold %u bytes and a frame has %" PRIu64
                    "; load it with cfgSize=%" PRIu64,
                    card->path, card->buffer_bytes, frame_bytes, round_up(frame_bytes, 4 * KIB));
    /* The driver maps one buffer in a call. Side by side, neighbours can be rows of one copy. */
    void *room = mmap(NULL, all_buffer_bytes(card), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return datadev_failure(card, "making room for its buffers", error);
    card->buffers = room;
    for (uint32_t i = 0; i < card->buffer_count; i++)
        if (mmap(datadev_buffer(card, i), card->buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 card->descriptor, (off_t)i * card->buffer_bytes) == MAP_FAILED)
            return datadev_failure(card, "mapping its buffers", error);
    return STATUS_OK;
}

enum status datadev_map_registers(const struct datadev *card, uint32_t offset, size_t bytes, void **registers,
                                  struct error *error)
{
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, card->descriptor,
                        (off_t)(all_buffer_bytes(card) + offset));
    if (mapped == MAP_FAILED)
        return datadev_failure(card, "mapping its registers", error);
    *registers = mapped;
    return STATUS_OK;
}
