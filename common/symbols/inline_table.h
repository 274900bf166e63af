/*
 * Which inlined functions each byte of a binary's code belongs to, without lines or anything else
 * of its DWARF. The binary's file is cut into regions, and each has a block that stands alone.
 * docs/format.md has the stored form. For each type, all zeros is empty. One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "base/build_id.h"
#include "base/cursor.h"
#include "base/intern.h"

#define INLINE_REGION_BYTES (64 * KiB)
#define INLINE_REGIONS_MAX 16384

/* Of calls within calls. The deeper ones are left out. */
#define INLINE_DEPTH_MAX 63

#define INLINE_BLOCK_MAX_BYTES (16 * MiB)
#define INLINE_FILE_MAX_BYTES (32 * MiB)

/* A set. */
struct inline_regions {
    uint64_t bits[INLINE_REGIONS_MAX / 64];
};

static inline bool inline_regions_has(const struct inline_regions *regions, uint32_t region)
{
    return regions->bits[region / 64] >> (region % 64) & 1;
}

static inline void inline_regions_add(struct inline_regions *regions, uint32_t region)
{
    regions->bits[region / 64] |= 1ULL << (region % 64);
}

/* Makes a block. Calls are numbered from 1, and 0 is the function that holds the code. */
struct inline_builder {
    struct intern names, calls;
    uint32_t *owners; /* the innermost call of each byte */
    size_t name_bytes;
};

void inline_builder_done(struct inline_builder *builder);

/* The call of NAME from CALLER, or CALLER itself if the block is full. */
uint32_t inline_builder_add_call(struct inline_builder *builder, uint32_t caller, const char *name);

/* Gives CALL those bytes of the region, from START to before END, that its caller has. */
void inline_builder_cover(struct inline_builder *builder, uint32_t call, uint32_t start,
                          uint32_t end);

/* Replaces OUT. */
void inline_builder_encode(const struct inline_builder *builder, struct buffer *out);

struct inline_call {
    uint32_t caller;
    uint32_t name; /* a position in the block's `names` */
};

struct inline_span {
    uint32_t start, call;
};

struct inline_block {
    char *names;
    ARRAY(struct inline_call) calls; /* call N is item N - 1 */
    ARRAY(struct inline_span) spans; /* each reaches to the next */
};

void inline_block_done(struct inline_block *block);

/* Fills an empty BLOCK. False, and it stays empty, if the bytes are malformed. */
bool inline_block_decode(struct inline_block *block, struct cursor bytes);

/* The mangled names at a place in the region, innermost first. They last as long as BLOCK. */
size_t inline_block_find(const struct inline_block *block, uint32_t place,
                         const char *names[static INLINE_DEPTH_MAX]);

/* A block as it is stored. */
struct packed_inline_block {
    uint32_t region;
    struct cursor frame; /* of zstd */
};

/* A stored file, less its checksum: begin it, then append blocks. */
void inline_file_begin(struct buffer *file, const struct build_id *id);
void inline_file_append(struct buffer *file, uint32_t region, const struct buffer *encoded);

/* Moves FILE to its first block. False if it is no such file, or another build's. */
bool inline_file_open(struct cursor *file, const struct build_id *id);

/* False at the end, or where FILE is malformed. */
bool inline_file_next(struct cursor *file, struct packed_inline_block *ret);

/* As inline_block_decode(). */
bool inline_block_unpack(struct inline_block *block, struct cursor frame);
