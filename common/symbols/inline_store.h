/*
 * The file `inlines`, beside the `elf` of an entry in a symbol store. It has the same checksum, and
 * always counts as partial, so a bucket has an inlines-CHECKSUM.zst for each version. STORE_FD is
 * borrowed. Any thread or process.
 */
#pragma once

#include "symbols/store.h"

#define INLINE_STORE_FILE "inlines"

struct symbol_path inline_store_path(const struct build_id *id);

/* Adds the places where a build's tables may be. */
void inline_store_list(int store_fd, const struct build_id *id, struct symbol_paths *paths);

/* As symbol_store_open(). */
int inline_store_open(int store_fd, const struct build_id *id, int *ret_fd);

/* Replaces OUT with what a file that was opened has before its checksum. False if it is too large.
 */
bool inline_store_read(int fd, struct buffer *out);

/* Replaces the file, whole or not at all. */
int inline_store_write(int store_fd, const struct build_id *id, const struct buffer *file);
