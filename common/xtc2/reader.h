/* A reader takes any XTC2 file, a datagram at a time. A cut or malformed file is STATUS_WRONG_DATA, with its
 * name and the byte offset. */
#pragma once

#include "common/xtc2/datagram.h"

struct xtc2_reader;

enum status xtc2_reader_open(const char *path, struct xtc2_reader **reader, struct error *error);

/* Goes on with another file under the same Configure. */
enum status xtc2_reader_continue(struct xtc2_reader *reader, const char *path, struct error *error);

/* The datagram holds until the next call; it is NULL at the end. An empty file is a failure. */
enum status xtc2_reader_next(struct xtc2_reader *reader, const struct xtc2_datagram **datagram,
                             struct error *error);

/* `offset` must be where a datagram starts. */
void xtc2_reader_seek(struct xtc2_reader *reader, uint64_t offset);

/* Returns how many bytes follow the last datagram that was read without a failure. */
uint64_t xtc2_reader_remaining(const struct xtc2_reader *reader);

/* Says whether reading has failed inside the last datagram of a file whose name marks it as in progress. */
bool xtc2_reader_awaits_rest(const struct xtc2_reader *reader);

/* Says "FILE, byte N: " of the place after that datagram, before the message. */
void xtc2_reader_locate(const struct xtc2_reader *reader, struct error *error);

/* Call this once the last datagram is read. It fails unless that one ends the run or names the next chunk.
 * Nothing else shows a file that was cut between two datagrams. */
enum status xtc2_reader_check_end(const struct xtc2_reader *reader, struct error *error);

void xtc2_reader_close(struct xtc2_reader *reader);
