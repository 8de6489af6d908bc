/* Paths, folders and whole files. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"

enum status path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *error);

/* A path below the folder that holds bin/ and share/, wherever that has been moved. */
enum status path_installed(char path[PATH_MAX], const char *name, struct error *error);

bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* `suffixes` are as "npy|txt", and match in any letter case. */
bool path_has_suffix(const char *path, const char *suffixes);

/* With its parents. */
enum status folder_create(const char *path, struct error *error);

/* A file or a whole folder, if it exists. Follows no link. */
enum status path_remove(const char *path, struct error *error);

/* A regular file, for reading. */
enum status file_open(const char *path, FILE **file, uint64_t *size, struct error *error);

/* At the start of a text in UTF-8. */
void file_skip_byte_order_mark(FILE *file);

enum {
    FILE_READ_MOST_MIB = 256
};

/* The caller frees *bytes. */
enum status file_read(const char *path, void **bytes, size_t *size, struct error *error);
enum status file_write(const char *path, const void *bytes, size_t size, struct error *error);

/* Removes what a failed write left, unless the path is a device, a pipe or a link. */
void file_discard(const char *path);

/* For scandir(). */
static inline int entry_is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}
