/* Building perf's feature sections, which follow the data. One thread. */
#pragma once

#include "base/intern.h"
#include "perfdata/record.h"

/* Bodies by bit; an empty one is absent. All zeros is empty. */
struct feature_set {
    struct buffer bodies[FEATURE_WRITABLE_END];
};

void feature_set_done(struct feature_set *features);

/* The bytes that feature_set_encode() appends. */
size_t feature_set_size(const struct feature_set *features);

/* Appends the table and the bodies, for a file whose data ends at OFFSET. Returns their bits. */
uint64_t feature_set_encode(const struct feature_set *features, uint64_t offset,
                            struct buffer *out);

void feature_append_string(struct buffer *body, const char *text);

/* What the MMAP2 records of a file say of its binaries. All zeros is empty. */
struct mapped_binaries {
    struct intern ids;     /* each struct build_id, content keys too */
    struct intern entries; /* of the BUILD_ID feature */
    size_t entry_bytes;
};

void mapped_binaries_done(struct mapped_binaries *binaries);
void mapped_binaries_add(struct mapped_binaries *binaries, struct cursor records);
void mapped_binaries_append_feature(const struct mapped_binaries *binaries, struct buffer *body);
