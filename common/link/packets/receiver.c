#include "common/link/packets/receiver.h"

#include "common/base/util.h"

enum status receiver_start(struct receiver *receiver, struct assembler_settings settings, struct error *error)
{
    const struct carrier *carrier = &receiver->carrier;
    settings.layout = carrier->layout;
    settings.window = (uint32_t)carrier->settings->window;
    if (carrier->endpoint.kind == ENDPOINT_CAPTURE) {
        /* Older captures of ours number the rows by port, whatever the halves' order. */
        settings.ignores_rows = settings.layout.interfaces == INTERFACES_TWO_SWAPPED;
        settings.knows_first = true;
        settings.first_frame = carrier->first_frame;
    }
    assembler_destroy(receiver->assembler);
    receiver->next = receiver->count = 0;
    return assembler_create(&settings, &receiver->assembler, error);
}

enum status receiver_poll(struct receiver *receiver, enum reception *reception, struct error *error)
{
    struct carrier *carrier = &receiver->carrier;
    if (receiver->next == receiver->count && !carrier->ended && !assembler_has_whole(receiver->assembler)) {
        receiver->next = 0;
        TRY(carrier->ops->receive(carrier, receiver->packets, &receiver->count, error));
    }
    while (receiver->next < receiver->count &&
           assembler_add(receiver->assembler, &receiver->packets[receiver->next]))
        receiver->next++;
    *reception = assembler_has_whole(receiver->assembler) ? RECEPTION_WHOLE
                 : receiver->next < receiver->count       ? RECEPTION_OVERTAKEN
                                                          : RECEPTION_OPEN;
    return STATUS_OK;
}

bool receiver_reject(struct receiver *receiver, uint64_t newest)
{
    struct packet *packet = &receiver->packets[receiver->next];
    if (load_u64(packet->payload + offsetof(struct packet_header, frame)) > newest)
        packet->flaw = "its frame has not been triggered";
    return packet->flaw;
}

struct packet_counts receiver_counts(struct receiver *receiver)
{
    struct carrier *carrier = &receiver->carrier;
    struct packet_counts counts = *assembler_counts(receiver->assembler);
    uint64_t drops = 0;
    counts.knows_drops = carrier->ops->count_drops && carrier->ops->count_drops(carrier, &drops);
    /* The host also counts what was foreign, or came after the run. */
    counts.dropped_by_host = min_u64(drops, counts.lost);
    counts.lost -= counts.dropped_by_host;
    return counts;
}

void receiver_close(struct receiver *receiver)
{
    assembler_destroy(receiver->assembler);
    carrier_close(&receiver->carrier);
}
