#include "common/link/packets/counts.h"

#include <stdio.h>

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

struct packet_summary packet_report_summary(const json_t *packets)
{
    struct packet_summary summary;
    char drops[64] = "host drops not measured";
    const char *foreign = json_string_value(json_object_get(packets, "first_foreign"));
    if (json_is_integer(json_object_get(packets, "dropped_by_host")))
        snprintf(drops, sizeof drops, "%.0f dropped by the host", json_number_at(packets, "dropped_by_host"));
    snprintf(summary.text, sizeof summary.text,
             "%.0f placed, %.0f lost, %.0f late, %s, %.0f repeated, %.0f foreign%s%s",
             json_number_at(packets, "placed"), json_number_at(packets, "lost"),
             json_number_at(packets, "late"), drops, json_number_at(packets, "repeated"),
             json_number_at(packets, "foreign"), foreign ? "; the first " : "", foreign ? foreign : "");
    return summary;
}

enum status packet_report_check(const json_t *packets, double planted, struct error *error)
{
    static const char *const causes[][2] = {
        {"dropped_by_host", "dropped by the host, whose receive buffer was full"},
        {"lost", "lost"},
        {"late", "late, beyond --packet-window"},
    };
    char list[256] = "";
    int used = 0;
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (json_number_at(packets, causes[i][0]) > 0)
            used += sprintf(list + used, "%s%.0f %s", used ? "; " : "", json_number_at(packets, causes[i][0]),
                            causes[i][1]);
    if (!used)
        return STATUS_OK;
    bool hosts_doing =
        json_number_at(packets, "dropped_by_host") > 0 && json_number_at(packets, "lost") == planted;
    return FAIL(error, hosts_doing ? STATUS_TOO_SLOW : STATUS_WRONG_DATA,
                "packets are missing (partial frames: %.0f, absent: %.0f): %s",
                json_number_at(packets, "partial_frames"), json_number_at(packets, "absent_frames"), list);
}
