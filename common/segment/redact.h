/* Makes a segment that holds the raw machine id fit to leave the host. Any thread. */
#pragma once

#include "segment/segment.h"

/*
 * If SEGMENT's file holds the raw id, returns 1 and a scratch file that differs from it only in
 * that id and in the checksums over it. Damage stays as it is. Otherwise 0.
 */
int segment_redact(const struct segment *segment, int *ret_fd);
