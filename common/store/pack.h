/* Turning a sealed segment into an archive, and back. Any thread; these block. */
#pragma once

#include "segment/segment.h"

/*
 * Writes the archive to FD, an empty read-write file, syncs it, and reads it back. It succeeds only
 * if every record and all else came back equal. A segment that will never pack, as a damaged one,
 * is -EBADMSG.
 */
int segment_pack(const struct segment *segment, int fd);

/* Writes an archive's segment to FD, an empty read-write file. What is damaged becomes a gap. */
int segment_unpack(const struct segment *archive, int fd);
