/*
 * The one writer of perf.data files: for the daemon's segments, snapshots and conversions.
 *
 *     open, then for each round: append or add_records…, end_round; then finish.
 *
 * It neither syncs nor names the file. After a failure only free it. One thread.
 */
#pragma once

#include "segment/segment.h"

struct segment_writer;

/*
 * FD is an empty, seekable file, and stays the caller's. The description is copied, and written at
 * once. With BARE, records are stored plain, for readers that know no compression.
 */
int segment_writer_open(int fd, const struct description *description, bool bare,
                        struct segment_writer **ret);

/* Takes up the whole rounds of SEGMENT, open for writing as FD, and cuts off the rest. */
int segment_writer_resume(int fd, const struct segment *segment, struct segment_writer **ret);
void segment_writer_free(struct segment_writer *writer);
DEFINE_CLEANUP(struct segment_writer *, segment_writer_free)

/* Appends whole chunks, as chunk_encode() makes them. */
int segment_writer_append(struct segment_writer *writer, const void *chunks, size_t size);

/*
 * Compresses whole records at the description's level and appends them. Those that cannot be in a
 * chunk (over CHUNK_RECORD_MAX, or of a type from RECORD_USER_FIRST up) are stored bare.
 */
int segment_writer_add_records(struct segment_writer *writer, enum chunk_kind kind, uint32_t cpu,
                               const void *records, size_t size);

/* Appends bytes as they are, such as a record with a payload beyond its size. */
int segment_writer_add_opaque(struct segment_writer *writer, const void *bytes, size_t size);

/* For add_records, if the records are not in the stored form. */
void segment_writer_set_clock(struct segment_writer *writer, record_clock *clock, void *context);

/* Writes FINISHED_ROUND, unless the round is empty. */
int segment_writer_end_round(struct segment_writer *writer);

/* Hands the rounds so far to the kernel, and notes in the file that it reaches up to END_NS. */
int segment_writer_mark_progress(struct segment_writer *writer, uint64_t end_ns);

/* What was recorded, in order. With none: from the description's start to the last progress. */
void segment_writer_add_span(struct segment_writer *writer, const struct span *span);

/* A gap that has no chunk. */
void segment_writer_add_gap(struct segment_writer *writer, const struct gap *gap);

/*
 * Copies the body of a feature section, in place of the one that the writer would make. Ignored
 * for those that describe the file itself (COMPRESSED, EVENT_DESC, SAMPLE_TIME, DIR_FORMAT), and
 * from FEATURE_WRITABLE_END up.
 */
void segment_writer_set_feature(struct segment_writer *writer, unsigned feature, const void *body,
                                size_t size);

/* The latest wall time in the session's earlier segments. The footer then says if it is in order.
 */
void segment_writer_follow(struct segment_writer *writer, int64_t earlier_end_wall_ns);

/* Writes the features, the index and the footer, and completes perf's header. */
int segment_writer_finish(struct segment_writer *writer, enum segment_end end);

/* So far. */
struct segment_summary segment_writer_summary(const struct segment_writer *writer);
uint64_t segment_writer_size(const struct segment_writer *writer);

/* At least as many bytes as finishing now would add. */
uint64_t segment_writer_tail_bound(const struct segment_writer *writer);

/*
 * For a file whose writer failed: drops what lies past SIZE, the end of a round at END_NS, and
 * notes why it ends there. This needs no free space.
 */
int segment_cut_back(int fd, uint64_t size, uint64_t end_ns, enum segment_end end);
