/*
 * The on-disk format of a segment: our structures and their checksums. All are
 * little-endian, without padding.
 *
 *     head:  perf header | signature | progress | opening | ids | attrs | JSON
 *     data:  preamble | rounds
 *     tail:  feature table | feature bodies | chunks | spans | gaps | build ids | footer
 *
 * The head is written once, but for the progress block and, at the very end, perf's header. Both
 * lie in the first sector, which a disk writes whole or not at all.
 */
#pragma once

#include "perfdata/wait.h"
#include "segment/description.h"
#include "segment/gap.h"

#define SEGMENT_FORMAT_VERSION 1

#define SEGMENT_SIGNATURE_MAGIC 0x474553504d4f4350ULL /* "PCOMPSEG" */
#define SEGMENT_FOOTER_MAGIC 0x444e45504d4f4350ULL    /* "PCOMPEND" */

/* Of the head with the preamble, of the features, and of the index: each is read whole. */
#define SEGMENT_PART_MAX GiB

/* Without this flag, the head holds the raw machine id, or the footer a hash of that. */
#define SEGMENT_ID_IS_SPECIFIC 1

/* How a segment ended. The values are stored. */
enum segment_end {
    SEGMENT_UNFINISHED = 0,
    SEGMENT_ROTATED = 1,
    SEGMENT_STOPPED = 2,
    SEGMENT_DAEMON_DOWN = 3, /* an orderly exit */
    SEGMENT_CRASHED = 4,
    SEGMENT_DISK_FULL = 5,
    SEGMENT_IO_ERROR = 6,
    SEGMENT_SUSPEND = 7,
    SEGMENT_CLOCK_STEP = 8,
    SEGMENT_EXPORTED = 9, /* a snapshot or a conversion */
};

/*
 * A segment is in order if no earlier one of its session ends more than this after it begins, by
 * the wall clock. Only a clock that was set back makes that false.
 */
#define SEGMENT_ORDER_SLACK_NS ((int64_t)NS_PER_SEC)

/* Stored as it is in the footer. */
struct segment_summary {
    struct span span;               /* from the start to the end, with the first anchor */
    struct clock_anchor end_anchor; /* differs only in a snapshot over a clock step or a suspend */
    uint64_t sequence;
    uint64_t samples, lost;
    uint64_t raw_bytes; /* of the records, once decompressed */
    uint64_t lost_before;
    uint64_t host_key;  /* equal for files of one machine; 0 if that is not known */
    uint64_t event_key; /* equal for files whose samples can share one attr */
    struct retention retention;
    uint32_t n_gaps;
    uint8_t end;          /* enum segment_end */
    uint8_t cause_before; /* enum gap_cause */
    uint8_t is_filtered;
    uint8_t is_in_order; /* see SEGMENT_ORDER_SLACK_NS; 0 if that is not known */
    char session[DESCRIPTION_SESSION_MAX + 7];
    uint8_t stream; /* enum stream_kind */
};
_Static_assert(sizeof(struct segment_summary) == 216, "stored");

/* One chunk, as stored in the index. */
struct segment_chunk {
    struct chunk_info info;
    uint64_t offset;
    uint32_t size;
    uint32_t round;   /* never falls from one chunk to the next */
    uint32_t is_bare; /* plain records, with no header and no zstd frame */
    union {
        uint32_t checksum;        /* of bare records */
        uint32_t number_in_block; /* in an archive, where the offset is the block's, and no size */
    };
};
_Static_assert(sizeof(struct segment_chunk) == 64, "stored");

/* Every version keeps this in the same place. */
struct segment_signature {
    uint64_t magic;
    uint32_t version;
    uint32_t flags; /* 0 in the head, where the opening has them, under its checksum */
};

/* How far the whole rounds reach, in bytes and in time. */
struct segment_progress {
    uint64_t data_end, end_ns;
    uint64_t end; /* enum segment_end */
    uint64_t checksum;
};

struct segment_opening {
    uint64_t checksum; /* of all that follows it, up to the end of the preamble */
    uint32_t n_events, attr_size, n_ids, json_size, preamble_size;
    uint8_t cause_before, flags;
    uint16_t zero;
    struct span start;
    uint64_t sequence, lost_before;
    struct retention retention;
};

struct segment_head {
    struct perf_file_header perf;
    struct segment_signature signature;
    struct segment_progress progress;
    struct segment_opening opening;
};
_Static_assert(sizeof(struct segment_head) == 264, "stored");

struct segment_footer {
    struct segment_summary summary;
    uint64_t data_end, index_offset;
    uint32_t n_chunks, n_spans, n_gaps, n_ids;
    uint64_t index_checksum;
    uint64_t seal_checksum; /* of the head before the opening, and of the features */
    uint64_t checksum;      /* of the footer, with this field zero */
    struct segment_signature signature;
};
_Static_assert(sizeof(struct segment_footer) == 288, "stored");
_Static_assert(sizeof(struct build_id) == 22, "stored");

static const struct perf_event_header finished_round = {
    .type = RECORD_FINISHED_ROUND,
    .size = sizeof(struct perf_event_header),
};

struct segment_progress progress_make(uint64_t data_end, uint64_t end_ns, enum segment_end end);
bool progress_is_sound(const struct segment_progress *progress);

/* BYTES are the head and the preamble. Sealing puts HEAD at their start, with that checksum. */
uint64_t opening_checksum(const struct buffer *bytes);
void opening_seal(struct segment_head *head, struct buffer *bytes);

uint64_t seal_checksum(const struct segment_head *head, const void *features, size_t size);
uint32_t bare_checksum(const void *records, size_t size);
uint64_t index_tables_size(uint64_t chunks, uint64_t spans, uint64_t gaps, uint64_t ids);

/* Sets the signature and the footer's own checksum. */
void footer_seal(struct segment_footer *footer);

/* False if it is missing, unreadable or damaged. */
bool footer_read(int fd, uint64_t file_size, struct segment_footer *ret);
