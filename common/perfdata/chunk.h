/*
 * A chunk is one PERF_RECORD_COMPRESSED that decodes alone:
 *
 *     record header | skippable frame, which says what is inside | one zstd frame of whole records
 *
 * An encoder or a decoder belongs to one thread at a time.
 */
#pragma once

#include "perfdata/record.h"

#define CHUNK_LEVEL_MAX 22
#define CHUNK_SIZE_MAX 65535

/* Of the records in one chunk. More would compress little better, and cost each worker memory. */
#define CHUNK_RAW_MAX (256 * KiB)

/* A record up to this size fits a chunk even if it does not compress. */
#define CHUNK_RECORD_MAX 65400

/* The chunk or gap is not about one CPU. */
#define CPU_ANY UINT32_MAX

/* The values are stored. */
enum chunk_kind {
    CHUNK_CONTEXT = 1,
    CHUNK_SAMPLES = 2,
    CHUNK_GAP = 3,
    CHUNK_OPAQUE = 4, /* only in an index: bytes of a converted file, which need not be records */
};

/* Why samples are missing. The values are stored. */
enum gap_cause {
    GAP_NONE = 0,
    GAP_DAEMON_DOWN = 1,
    GAP_DISK_FULL = 2,
    GAP_IO_ERROR = 3,
    GAP_RING_OVERFLOW = 4,
    GAP_QUEUE_FULL = 5,
    GAP_THROTTLED = 6,
    GAP_CPU_OFFLINE = 7,
    GAP_SUSPEND = 8,
    GAP_STOPPED = 9,
    GAP_DELETED = 10,
    GAP_DAMAGED = 11,
    GAP_DISCARDED = 12,
    GAP_MULTIPLEXED = 13,
};

/* Stored as it is, in the chunk's skippable frame and in the segment's index. */
struct chunk_info {
    uint8_t kind;  /* enum chunk_kind */
    uint8_t cause; /* enum gap_cause, of a gap */
    uint16_t zero;
    uint32_t cpu;
    uint32_t raw_size; /* of the records */
    uint32_t samples;
    uint64_t first_ns, last_ns; /* the oldest and newest record; a gap's start and end */
    uint64_t lost;              /* samples known to be missing, of a gap */
};
_Static_assert(sizeof(struct chunk_info) == 40, "stored");

/* The bytes of a chunk before its zstd frame. */
#define CHUNK_HEADER_SIZE 68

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

/* One chunk in memory. It borrows the bytes. */
struct chunk {
    struct chunk_info info;
    const uint8_t *bytes;
    size_t size;
};

struct chunk_encoder;

/* Level 0 stores records as they are, in raw zstd blocks. */
struct chunk_encoder *chunk_encoder_new(int level);
void chunk_encoder_free(struct chunk_encoder *encoder);
DEFINE_CLEANUP(struct chunk_encoder *, chunk_encoder_free)

/* Tells the time of records that are not in the stored form. */
typedef uint64_t record_clock(const struct raw_record *record, void *context);
void chunk_encoder_set_clock(struct chunk_encoder *encoder, record_clock *clock, void *context);

/* How many chunks went uncompressed because zstd failed. */
uint64_t chunk_encoder_failures(const struct chunk_encoder *encoder);

/*
 * Appends to OUT as many chunks as RECORDS need; none for none. The records are whole, and none is
 * over CHUNK_RECORD_MAX. This cannot fail, and OUT does not grow if it has room for
 * chunk_encode_bound(SIZE) more bytes.
 */
void chunk_encode(struct chunk_encoder *encoder, enum chunk_kind kind, uint32_t cpu,
                  const void *records, size_t size, struct buffer *out);
size_t chunk_encode_bound(size_t size);

/* What a chunk of RECORDS would say of them. */
struct chunk_info chunk_describe(const struct chunk_encoder *encoder, enum chunk_kind kind,
                                 uint32_t cpu, const void *records, size_t size);

/* Appends one gap chunk. Its LOST_SAMPLES record bears END_NS, which must lie in the round. */
void chunk_encode_gap(enum gap_cause cause, uint32_t cpu, uint64_t start_ns, uint64_t end_ns,
                      uint64_t lost, struct buffer *out);

/* Checks and reads CHUNK_HEADER_SIZE bytes; the rest of the chunk need not be there. */
bool chunk_parse_header(const void *bytes, struct chunk *ret);

/* Takes one chunk with a sound header. False at the end, or at damage, which sets `overrun`. */
bool chunk_next(struct cursor *chunks, struct chunk *ret);

/* Checks the zstd frame against the header's checksum, without decompressing. */
bool chunk_is_intact(const struct chunk *chunk);

/* All zeros is ready for use. */
struct chunk_decoder {
    struct ZSTD_DCtx_s *zstd;
    struct buffer input; /* for callers that read chunks from a file */
    struct buffer records;
};
void chunk_decoder_done(struct chunk_decoder *decoder);

/* The records are valid until the decoder's next use. Damage is -EBADMSG. */
int chunk_decode(struct chunk_decoder *decoder, const struct chunk *chunk, struct cursor *ret);
