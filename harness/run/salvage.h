/* These make readable what a killed process left. Each does what it can: the run has failed already. */
#pragma once

/* Cuts each XTC2 file back to its last whole datagram, and removes one that has none. */
void salvage_recording(const char *folder);

/* Removes a file that was killed before it became HDF5. */
void salvage_golden(const char *path);
