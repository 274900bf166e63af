/*
 * Reading a segment: a perf.data file with our description and index. docs/format.md has the
 * layout. A file that is still being written, was never repaired, or has a damaged index is read
 * from its chunk headers, up to its last whole round. An archive opens as the segment that it was.
 *
 * An open segment never changes, so any number of threads may use it, each with its own decoder.
 */
#pragma once

#include "base/error.h"
#include "base/intern.h"
#include "segment/layout.h"

/* What opening gives for a file of another program, and for one of a later format version. */
#define ENOTSEGMENT EMEDIUMTYPE
#define ENEWERFORMAT EPROTONOSUPPORT

struct build_ids {
    ARRAY(struct build_id) list;
};

struct segment_index {
    ARRAY(struct segment_chunk) chunks; /* in file order */
    ARRAY(struct span) spans;           /* what was recorded, in order; at least one */
    struct gaps gaps;                   /* those that have no chunk */
    struct build_ids ids;               /* only with a footer: see segment_list_ids() */
};

void segment_index_done(struct segment_index *index);
struct segment_summary segment_index_summarize(const struct segment_index *index,
                                               const struct description *description,
                                               enum segment_end end);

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
    struct archive *archive; /* NULL unless it is packed; then the file is no perf.data */
};

int segment_open(const char *path, struct segment **ret);

/* What a listing needs. */
struct segment_outline {
    struct segment_summary summary;
    uint64_t file_size;
    bool is_live, is_packed;
    uint64_t unpacked_size; /* of an archive: that of its segment */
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

/* A chunk that is neither bare nor packed, checked but still compressed, in STORAGE. */
int segment_read_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                       struct buffer *storage, struct chunk *ret);

/* The block that holds an archive's chunk, for a reader that can do without records. */
struct block;
int segment_read_block(const struct segment *segment, const struct segment_chunk *chunk,
                       struct block *block);

/* The size of the file; of an archive, that of the segment that it was, within reason. */
uint64_t segment_unpacked_size(const struct segment *segment);

/* The distinct build ids and content keys of all maps. Free RET with array_free(&ret->list). */
void segment_list_ids(const struct segment *segment, struct build_ids *ret);

/* What the MMAP2 records of a file say of its binaries. All zeros is empty. */
struct mapped_binaries {
    struct intern ids;     /* each struct build_id, content keys too */
    struct intern entries; /* of the BUILD_ID feature */
    size_t entry_bytes;
};

void mapped_binaries_done(struct mapped_binaries *binaries);
void mapped_binaries_add(struct mapped_binaries *binaries, struct cursor records);
void mapped_binaries_append_feature(const struct mapped_binaries *binaries, struct buffer *body);

/* Adds those of the preamble and of every context chunk that can be read. */
void segment_collect_binaries(const struct segment *segment, struct mapped_binaries *binaries);
void build_ids_add_mapped(struct build_ids *ids, const struct mapped_binaries *binaries);

/* -EBADMSG unless the file has a footer, and the header and features that it was sealed with. */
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
