/*
 * Our parts of a segment file, for this folder alone. All are little-endian, without padding.
 *
 *     head:  perf header | signature | progress | opening | ids | attrs | JSON
 *     data:  preamble | rounds
 *     tail:  feature table | feature bodies | chunks | spans | gaps | build ids | footer
 *
 * The head is written once, but for the progress block and, at the very end, perf's header. Both
 * lie in the first sector, which a disk writes whole or not at all.
 */
#pragma once

#include "perfdata/feature.h"
#include "segment/segment.h"

#define SEGMENT_SIGNATURE_MAGIC 0x474553504d4f4350ULL /* "PCOMPSEG" */
#define SEGMENT_FOOTER_MAGIC 0x444e45504d4f4350ULL    /* "PCOMPEND" */

/* Of the head with the preamble, of the features, and of the index: each is read whole. */
#define SEGMENT_PART_MAX GiB

/* Without this flag, the head holds the raw machine id, or the footer a hash of that. */
#define SEGMENT_ID_IS_SPECIFIC 1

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

/* head.c */

/* Appends the head and the preamble to the empty OUT. */
int head_encode(const struct description *description, struct buffer *out);

/* Fills in SEGMENT's file size, description and data_start. */
int head_read(struct segment *segment, struct segment_head *ret);

/* BYTES are a sound head and preamble with the raw id. ID takes its place. */
int head_replace_machine_id(struct buffer *bytes, const char *id);
size_t head_attr_size(const struct description *description);
void head_append_attr(struct buffer *out, const struct described_event *event, size_t size);
struct segment_progress progress_make(uint64_t data_end, uint64_t end_ns, enum segment_end end);
bool progress_is_sound(const struct segment_progress *progress);

/* Replaces the contents of OUT. The caller has checked SIZE against that of the file. */
int pread_into(int fd, uint64_t size, uint64_t offset, struct buffer *out);

/* index.c */

void index_done(struct segment_index *index);
uint64_t host_key(const struct description *description);
uint64_t index_size(const struct segment_index *index);
struct segment_summary index_summarize(const struct segment_index *index,
                                       const struct description *description, enum segment_end end);

/* Appends the index and the footer, and completes the footer's account of both. */
void index_encode(const struct segment_index *index, struct segment_footer *footer,
                  struct buffer *out);

/* Sets the signature and the footer's own checksum. */
void footer_seal(struct segment_footer *footer);

/* These return false for anything that is missing, unreadable or damaged. */
bool footer_read(int fd, uint64_t file_size, struct segment_footer *ret);
bool index_read(struct segment *segment, const struct segment_footer *footer);

uint64_t seal_checksum(const struct segment_head *head, const void *features, size_t size);
uint32_t bare_checksum(const void *records, size_t size);

/* scan.c: rebuilds SEGMENT's index, summary and data_end from the chunk headers. */
int segment_scan(struct segment *segment, const struct segment_progress *progress);

/* segment.c */

void segment_collect_binaries(const struct segment *segment, struct mapped_binaries *binaries);
void build_ids_add_mapped(struct build_ids *ids, const struct mapped_binaries *binaries);

/* features.c: the features that follow from a description, in place of any that FEATURES lacks. */
void features_describe(struct feature_set *features, const struct description *description);

/* Those that follow from the chunks. */
void features_summarize(struct feature_set *features, const struct description *description,
                        const struct segment_index *index);
