/*
 * Some programs put a copy of their code in its place, in anonymous memory, to get huge pages. The
 * kernel reports that as it would generated code, so only the bytes can tell. Any thread; hold no
 * lock, since this waits for the process and the disk.
 */
#pragma once

#include "binaries/mapped_file.h"

/* Whether all the memory at SITE equals the file from OFFSET on. False if either is out of reach.
 */
bool moved_text_matches(const struct file_key *key, const char *path, const struct file_site *site,
                        uint64_t offset);

/* Settles a file whose place was taken by other code, so that it counts as generated code. */
void moved_text_reject(struct mapped_file *file);
