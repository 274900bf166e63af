/* Giving an open segment its sealed name. Only the owner of the store may call. They block. */
#pragma once

#include "segment/segment.h"

/* Syncs the finished file, open as FD, and renames it. */
int segment_publish(int fd, const char *open_path);

/*
 * Seals the whole rounds of a file that nobody writes any more. Interrupting this at any point
 * loses nothing, and so does a failure: the file stays readable, and can be repaired again.
 */
int segment_repair(const char *open_path);
