#include "common/link/datadev.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/util.h"

enum {
    MOST_INDICES = 32, /* that the driver gives */
};

enum status datadev_parse_destination(const char *text, uint32_t *destination, struct error *error)
{
    uint64_t lane, channel;
    char before[DATADEV_PATH_MAX];
    const char *dot = strchr(text, '.');
    if (!dot)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not LANE.VC", text);
    TRY(text_format(before, sizeof before, error, "%.*s", (int)(dot - text), text));
    TRY(parse_count(before, 0, DATADEV_DESTINATIONS / DATADEV_CHANNELS - 1, &lane, error));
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
        TRY(datadev_parse_destination(end + 1, &card->destination, error));
    *end = '\0';
    if (!counts_up || !panel)
        return STATUS_OK;
    while (number > path && isdigit((unsigned char)number[-1]))
        number--;
    /* The next bus may hold no card, or another detector's. */
    unsigned long index = strtoul(number, NULL, 10);
    if (number == end || (number[0] == '0' && number[1]) || index >= MOST_INDICES ||
        (number - path > 1 && number[-2] == '_' && isxdigit((unsigned char)number[-1])))
        return FAIL(error, STATUS_BAD_INPUT,
                    "it ends in no index that could count up; list a card for each panel");
    return text_format(number, sizeof card->path - (size_t)(number - path), error, "%lu", index + panel);
}

void datadev_list_present(char list[DATADEV_LIST_BYTES])
{
    const char *served = getenv(SERVED_CARDS_VARIABLE);
    glob_t found = {0};
    list[0] = '\0';
    for (const char *at = served; at && *at; at += strcspn(at, ","), at += *at == ',')
        text_append(list, DATADEV_LIST_BYTES, "%s" DATADEV_PREFIX "%.*s", list[0] ? "," : "",
                    (int)strcspn(at, "="), at);
    if (served)
        return;
    glob(DATADEV_PREFIX "*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        text_append(list, DATADEV_LIST_BYTES, "%s%s", i ? "," : "", found.gl_pathv[i]);
    globfree(&found);
}

uint32_t datadev_count_listed(const char *list)
{
    uint32_t count = 0;
    for (; *(list += strspn(list, ", ")); list += strcspn(list, ", "))
        count++;
    return count;
}

bool datadev_is_listed_twice(const struct datadev *card, const char *list)
{
    unsigned count = 0;
    for (const char *at = list; (at = strstr(at, card->path));) {
        at += strlen(card->path);
        count += !*at || strchr(":, ", *at);
    }
    return count > 1;
}

static enum status refuse_path(const struct datadev *card, struct error *error)
{
    char present[DATADEV_LIST_BYTES];
    if (errno != ENOENT)
        return FAIL(error, STATUS_HOST, "cannot open %s: %s", card->path, strerror(errno));
    datadev_list_present(present);
    return FAIL(error, STATUS_HOST, "cannot open %s: %s; %s%s", card->path, strerror(ENOENT),
                present[0] ? "the cards here are "
                           : "load the datadev driver, or run under 'beamrig card exec'",
                present);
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
        return refuse_path(card, error);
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

enum status datadev_map_buffers(struct datadev *card, struct error *error)
{
    /* The driver maps one buffer in a call. Side by side, neighbours can be rows of one copy. */
    void *room = mmap(NULL, all_buffer_bytes(card), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return datadev_failure(card, "making room for its buffers", error);
    card->buffers = room;
    for (uint32_t i = 0; i < card->buffer_count; i++)
        if (mmap(datadev_buffer(card, i), card->buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 card->descriptor, (off_t)i * card->buffer_bytes) == MAP_FAILED)
            return datadev_failure(card,
                                   errno == ENOMEM
                                       ? "mapping its buffers, each of which counts against vm.max_map_count"
                                       : "mapping its buffers",
                                   error);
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
