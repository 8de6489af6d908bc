/* The assembler places packets by frame and packet number, and accounts for each. It does no I/O. */
#pragma once

#include "common/link/packets/counts.h"
#include "common/link/packets/packet.h"

struct assembler_settings {
    struct stream_layout layout;
    uint32_t window;  /* frames that are open at once */
    uint32_t slots;   /* at least `window`; frame number n goes to slot n mod slots */
    uint8_t *pool;    /* (slots, panels, a panel's bytes); NULL to count only */
    bool knows_first; /* else the earliest that arrives is the first */
    uint64_t first_frame;
    bool ignores_rows; /* else the packets' row numbers decide the order of a module's halves */
    uint64_t frames;   /* in the run, or 0; later ones are ignored */
};

struct assembled_frame {
    uint64_t bunch_id; /* 0 if no packet came */
    uint32_t slot;
    bool whole;
};

struct assembler;

enum status assembler_create(const struct assembler_settings *settings, struct assembler **assembler,
                             struct error *error);
void assembler_destroy(struct assembler *assembler);

/* A packet beyond the open frames gives false: the caller closes the oldest, and offers it again. */
bool assembler_add(struct assembler *assembler, const struct packet *packet);

/* These say whether the oldest open frame has all its packets, and whether any open frame has one. */
bool assembler_has_whole(const struct assembler *assembler);
bool assembler_has_any(const struct assembler *assembler);

/* The oldest frame is handed over as it is. That opens the one whose slot is `window` further on. */
struct assembled_frame assembler_close(struct assembler *assembler);

/* The frames that a run of known length still lacks are counted as lost. */
void assembler_write_off(struct assembler *assembler);

struct packet_counts *assembler_counts(struct assembler *assembler);
