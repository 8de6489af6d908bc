/* This replays a capture of Jungfrau's packets. Frame i is the one whose number is i after the first. */
#pragma once

#include "common/link/packets/counts.h"
#include "common/link/packets/packet.h"
#include "emulator/replay/reader.h"

struct capture_replay;

/* Opening reads the file through and counts the wanted frames' packets. Closing follows a failure too. */
enum status capture_replay_open(const struct replay_input *input, const struct detector *detector,
                                struct capture_replay **replay, uint64_t *panels,
                                struct packet_counts *counts, struct error *error);

/* `words` get the first `panels` of a frame, or zeros if it is incomplete. Going back rereads the file. */
enum status capture_replay_read(struct capture_replay *replay, uint64_t frame, uint64_t panels,
                                uint16_t *words, bool *incomplete, struct error *error);

void capture_replay_close(struct capture_replay *replay);
