#include "common/link/packets/counts.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"

void packet_counts_add_foreign(struct packet_counts *counts, uint32_t bytes, const char *flaw)
{
    if (!counts->foreign++)
        snprintf(counts->first_foreign, sizeof counts->first_foreign, "has %u bytes, and %s", bytes, flaw);
}

json_t *packet_counts_to_json(const struct packet_counts *counts)
{
    return json_pack("{sI sI sI so? sI sI sI sI sI ss?}", "placed", (json_int_t)counts->placed, "lost",
                     (json_int_t)counts->lost, "late", (json_int_t)counts->late, "dropped_by_host",
                     counts->knows_drops ? json_integer((json_int_t)counts->dropped_by_host) : NULL,
                     "repeated", (json_int_t)counts->repeated, "foreign", (json_int_t)counts->foreign,
                     "whole_frames", (json_int_t)counts->whole_frames, "partial_frames",
                     (json_int_t)counts->partial_frames, "absent_frames", (json_int_t)counts->absent_frames,
                     "first_foreign", counts->foreign ? counts->first_foreign : NULL);
}

enum status packet_counts_from_json(json_t *json, const char *path, struct packet_counts *counts,
                                    struct error *error)
{
    json_t *dropped, *foreign;
    TRY(json_take(json, path, error, "{sI sI sI so sI sI sI sI sI so}", "placed", &counts->placed, "lost",
                  &counts->lost, "late", &counts->late, "dropped_by_host", &dropped, "repeated",
                  &counts->repeated, "foreign", &counts->foreign, "whole_frames", &counts->whole_frames,
                  "partial_frames", &counts->partial_frames, "absent_frames", &counts->absent_frames,
                  "first_foreign", &foreign));
    counts->knows_drops = json_is_integer(dropped);
    counts->dropped_by_host = (uint64_t)json_integer_value(dropped);
    if (json_is_string(foreign))
        snprintf(counts->first_foreign, sizeof counts->first_foreign, "%s", json_string_value(foreign));
    return STATUS_OK;
}

struct packet_summary packet_counts_summary(const struct packet_counts *counts)
{
    struct packet_summary summary;
    char drops[64] = "host drops not measured";
    if (counts->knows_drops)
        snprintf(drops, sizeof drops, "%" PRIu64 " dropped by the host", counts->dropped_by_host);
    snprintf(summary.text, sizeof summary.text,
             "%" PRIu64 " placed, %" PRIu64 " lost, %" PRIu64 " late, %s, %" PRIu64 " repeated, %" PRIu64
             " foreign%s%s",
             counts->placed, counts->lost, counts->late, drops, counts->repeated, counts->foreign,
             counts->foreign ? "; the first " : "", counts->first_foreign);
    return summary;
}

enum status packet_counts_check(const struct packet_counts *counts, uint64_t planted, struct error *error)
{
    static const char *const causes[] = {"dropped by the host, whose receive buffer was full", "lost",
                                         "late, beyond --packet-window"};
    const uint64_t missing[] = {counts->dropped_by_host, counts->lost, counts->late};
    char list[256] = "";
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (missing[i])
            text_append(list, sizeof list, "%s%" PRIu64 " %s", *list ? "; " : "", missing[i], causes[i]);
    if (!*list)
        return STATUS_OK;
    return FAIL(error,
                counts->dropped_by_host && counts->lost == planted ? STATUS_TOO_SLOW : STATUS_WRONG_DATA,
                "packets are missing (partial frames: %" PRIu64 ", absent: %" PRIu64 "): %s",
                counts->partial_frames, counts->absent_frames, list);
}
