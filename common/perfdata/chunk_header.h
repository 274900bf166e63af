/* The stored start of a chunk, for its encoder and decoder. */
#pragma once

#include "perfdata/chunk.h"

#include <xxhash.h>

#define CHUNK_SKIPPABLE_MAGIC 0x184d2a50
#define CHUNK_TAG 0x4b484350 /* "PCHK" */

struct __attribute__((packed)) chunk_header {
    struct perf_event_header record;
    uint32_t skippable_magic, skippable_size;
    uint32_t tag;
    struct chunk_info info;
    uint32_t frame_checksum;
    uint32_t checksum; /* of all the above */
};
_Static_assert(sizeof(struct chunk_header) == CHUNK_HEADER_SIZE, "stored");

#define CHUNK_SKIPPABLE_SIZE (CHUNK_HEADER_SIZE - offsetof(struct chunk_header, tag))

static inline uint32_t chunk_header_checksum(const void *header)
{
    return (uint32_t)XXH3_64bits(header, offsetof(struct chunk_header, checksum));
}

static inline uint32_t chunk_frame_checksum(const uint8_t *chunk, size_t size)
{
    return (uint32_t)XXH3_64bits(chunk + CHUNK_HEADER_SIZE, size - CHUNK_HEADER_SIZE);
}
