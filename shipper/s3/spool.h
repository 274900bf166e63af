/*
 * Objects that are made before they are sent. S3 wants the length and the checksums first, so each
 * goes into a nameless temporary file, which the caller closes. Any thread.
 */
#pragma once

#include "destination.h"
#include "query_context.h"

/* The segment as gzipped JSON Lines. */
int spool_table(const struct shipment *shipment, const struct segment *segment, int *ret_fd);

/* The file as one zstd frame. */
int spool_compressed(int source_fd, int *ret_fd);
