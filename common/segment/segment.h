/*
 * Reading a segment: a perf.data file with our description and index. docs/format.md has the
 * layout. A file that is still being written, was never repaired, or has a damaged index is read
 * from its chunk headers, up to its last whole round.
 *
 * An open segment never changes, so any number of threads may use it, each with its own decoder.
 */
#pragma once

#include "base/error.h"
#include "segment/description.h"
#include "segment/gap.h"

#define SEGMENT_FORMAT_VERSION 1

/* What opening gives for a file of another program, and for one of a later format version. */
#define ENOTSEGMENT EMEDIUMTYPE
#define ENEWERFORMAT EPROTONOSUPPORT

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
    char session[DESCRIPTION_SESSION_MAX + 8];
};
_Static_assert(sizeof(struct segment_summary) == 216, "stored");

/* One chunk, as stored in the index. */
struct segment_chunk {
    struct chunk_info info;
    uint64_t offset;
    uint32_t size;
    uint32_t round;    /* never falls from one chunk to the next */
    uint32_t is_bare;  /* plain records, with no header and no zstd frame */
    uint32_t checksum; /* of bare records */
};
_Static_assert(sizeof(struct segment_chunk) == 64, "stored");

/*
 * Where chunk headers had to be read and one was damaged, the bytes up to the next sound one are
 * listed as debris: a chunk that cannot be read, with the times of its round and the kind it may
 * be.
 */
static inline bool segment_chunk_is_debris(const struct segment_chunk *chunk)
{
    return chunk->info.raw_size == 0;
}

struct build_ids {
    ARRAY(struct build_id) list;
};

struct segment_index {
    ARRAY(struct segment_chunk) chunks; /* in file order */
    ARRAY(struct span) spans;           /* what was recorded, in order; at least one */
    struct gaps gaps;                   /* those that have no chunk */
    struct build_ids ids;               /* only with a footer: see segment_list_ids() */
};

struct segment {
    int fd;
    char *path;
    uint64_t file_size;
    uint64_t data_start, data_end;
    uint64_t missing_bytes;  /* of rounds that were written after data_end, and are not whole */
    bool has_footer;         /* false: the index was rebuilt from chunk headers */
    bool is_live;            /* a daemon is writing it */
    bool has_raw_machine_id; /* in the file; the description and the summary never have it */
    struct description description;
    struct segment_summary summary;
    struct segment_index index;
};

int segment_open(const char *path, struct segment **ret);

/* What a listing needs. */
struct segment_outline {
    struct segment_summary summary;
    uint64_t file_size;
    bool is_live;
};

/* Reads only the footer, if there is one. */
int segment_read_outline(const char *path, struct segment_outline *ret);

/* Works on a duplicate of FD, or on a copy if it holds the pipe form. NAME is for messages. */
int segment_open_fd(int fd, const char *name, struct segment **ret);
void segment_free(struct segment *segment);
DEFINE_CLEANUP(struct segment *, segment_free)

/* The chunk's records, valid until the decoder's next use. Damage is -EBADMSG. */
int segment_read_records(const struct segment *segment, const struct segment_chunk *chunk,
                         struct chunk_decoder *decoder, struct cursor *ret);

/* A chunk that is not bare, checked but still compressed, in STORAGE. */
int segment_read_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                       struct buffer *storage, struct chunk *ret);

/* The distinct build ids and content keys of all maps. Free RET with array_free(&ret->list). */
void segment_list_ids(const struct segment *segment, struct build_ids *ret);

/* Whether the file has a footer, and the header and features that it was sealed with; -EBADMSG if
 * not. */
int segment_check_seal(const struct segment *segment);

/* The span whose anchor holds at TIME_NS: the last that starts by then, or else the first. */
const struct span *segment_span_at(const struct segment *segment, uint64_t time_ns);

/* Adds the gaps inside this file. */
void segment_add_gaps(const struct segment *segment, const struct window *window,
                      struct gaps *gaps);

/* The gap left by a chunk that could not be read. */
struct gap segment_damage_gap(const struct segment *segment, const struct segment_chunk *chunk);

/* Elapsed instants. */
struct instant segment_summary_start(const struct segment_summary *summary);
struct instant segment_summary_end(const struct segment_summary *summary);
