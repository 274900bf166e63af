/*
 * The files of one stream of a session, as its writer thread sees them. For each round:
 *
 *     if (!segment_sink_has_segment(sink))
 *         segment_sink_begin(sink, &description);      and write all context afresh
 *     segment_sink_append(sink, chunks, size)…;
 *     segment_sink_end_round(sink, end_ns);
 *     if (it is time || segment_sink_wants_rotation(sink))
 *         segment_sink_seal(sink, SEGMENT_ROTATED);
 *
 * After any failure the segment has been cut back to its last sync and given up: there is no
 * segment, and the round is lost. To resume, begin another, with cause_before and lost_before;
 * they are on record once its first round has ended, and the file is deleted if that one fails.
 * Failures for want of room, under a limit too, are -ENOSPC. Nothing is logged here.
 *
 * One thread at a time. All but segment_sink_open() and the getters block on the disk.
 */
#pragma once

#include "disk/disk_manager.h"

struct segment_sink;

/* Touches no file. -EBUSY if the session's stream has a segment sink already. */
int segment_sink_open(struct disk_manager *disk, const char *session, enum stream_kind stream,
                      const struct retention *retention, struct segment_sink **ret);

/* Seal first: a segment that is still open is treated as after a crash. */
void segment_sink_free(struct segment_sink *sink);
DEFINE_CLEANUP(struct segment_sink *, segment_sink_free)

/* False too once somebody has deleted the open segment. */
bool segment_sink_has_segment(struct segment_sink *sink);

/*
 * Starts a segment at description->start_ns, which after a rotation is the last round's end. The
 * session, sequence and retention are filled in here. On failure no file is left.
 */
int segment_sink_begin(struct segment_sink *sink, const struct description *description);

/* Whole chunks, as chunk_encode() makes them. */
int segment_sink_append(struct segment_sink *sink, const void *chunks, size_t size);

/* Makes the round durable. Call it for empty rounds too: it records that the time was covered. */
int segment_sink_end_round(struct segment_sink *sink, uint64_t end_ns);

/* Does nothing without a segment. On failure the synced rounds stay, and are sealed later. */
int segment_sink_seal(struct segment_sink *sink, enum segment_end end);

/* Whether the segment is so large or old that the limits could not be kept by deleting others. */
bool segment_sink_wants_rotation(const struct segment_sink *sink);

/* Of the open segment, or 0: on disk, and once decompressed. */
uint64_t segment_sink_size(const struct segment_sink *sink);
uint64_t segment_sink_raw_size(const struct segment_sink *sink);
