/* These functions join and inspect paths, make and remove folders, and read and write whole files. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"

enum status path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *error);

/* Makes the path of `name` below the folder that holds bin/ and share/, wherever that has been moved. */
enum status path_installed(char path[PATH_MAX], const char *name, struct error *error);

/* Names the Python that runs our scripts and users' code. */
enum status find_python(char python[PATH_MAX], struct error *error);

bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Call this before opening an input: a named pipe or a terminal could keep its reader waiting for ever. */
enum status path_refuse_pipe(const char *path, struct error *error);

/* Puts a file's bytes, or the names in a folder, on disk. */
enum status path_sync(const char *path, struct error *error);

/* `suffixes` are as "npy|txt", and match in any letter case. */
bool path_has_suffix(const char *path, const char *suffixes);

/* Creates the folder and any of its parents that are missing. */
enum status folder_create(const char *path, struct error *error);

/* Removes a file or a whole folder, if it exists. It follows no link. */
enum status path_remove(const char *path, struct error *error);

/* Opens a regular file for reading, and refuses any other kind. */
enum status file_open(const char *path, FILE **file, uint64_t *size, struct error *error);

/* Creates or empties a file. A named pipe gets process_timeout() to find a reader, and for each write. */
enum status file_create(const char *path, FILE **file, struct error *error);

/* Moves a file from its first byte to where text_find_start() says. */
enum status file_start_text(FILE *file, struct error *error);

enum {
    FILE_READ_MOST_MIB = 256
};

/* The caller frees *bytes. */
enum status file_read(const char *path, void **bytes, size_t *size, struct error *error);
enum status file_write(const char *path, const void *bytes, size_t size, struct error *error);

/* Removes what a failed write left, unless the path is a device, a pipe or a link. */
void file_discard(const char *path);

/* This filter makes scandir() leave out hidden entries. */
static inline int entry_is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}
