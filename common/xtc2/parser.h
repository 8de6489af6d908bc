/* A parser checks the containers in a datagram's bytes, and keeps the Names that give them their meaning. */
#pragma once

#include "common/xtc2/datagram.h"

/* A parser starts zeroed. */
struct xtc2_parser {
    struct xtc2_names **names, **names_by_id;
    size_t names_count, field_count;
    struct xtc2_block *blocks;
    size_t room; /* of each table */
};

/* Completes a datagram of which file, offset, size and bytes are set. What it adds holds until the next call,
 * and the Names until the next Configure. Containers marked as corrupted are not entered, as in psana. */
enum status xtc2_parse(struct xtc2_parser *parser, struct xtc2_datagram *datagram, struct error *error);

void xtc2_parser_free(struct xtc2_parser *parser);
