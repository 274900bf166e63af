/*
 * A gzip stream, by ISA-L. Even at its fastest level, zlib would take more CPU time than anything
 * else that the shipper does. One thread for each stream.
 */
#pragma once

#include "base/buffer.h"

struct gzip;

struct gzip *gzip_new(void);
void gzip_free(struct gzip *gzip);
DEFINE_CLEANUP(struct gzip *, gzip_free)

/* These append to OUT whatever is ready. Only gzip_free() may follow gzip_finish(). */
int gzip_add(struct gzip *gzip, const void *data, size_t size, struct buffer *out);
int gzip_finish(struct gzip *gzip, struct buffer *out);
