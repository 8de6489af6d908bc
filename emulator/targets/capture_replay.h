/* Frames from a capture of Jungfrau's packets. Frame i is the one whose number is i after the first. */
#pragma once

#include "common/link/packets/counts.h"
#include "common/link/packets/packet.h"
#include "emulator/replay/reader.h"

struct capture_replay;

/* Reads the file through, and counts the packets of the frames that are wanted. Close it after failure too.
 */
enum status capture_replay_open(const struct replay_input *input, const struct detector *detector,
                                struct capture_replay **replay, uint64_t *panels,
                                struct packet_counts *counts, struct error *error);

/* The first `panels` of a frame; zeros for one that is incomplete. Going back reads the file from its start.
 */
enum status capture_replay_read(struct capture_replay *replay, uint64_t frame, uint64_t panels,
                                uint16_t *words, bool *incomplete, struct error *error);

void capture_replay_close(struct capture_replay *replay);
