/*
 * One session's files, as its writer thread sees them. For each round:
 *
 *     if (!series_has_segment(series))
 *         series_begin(series, &description);      and write all context afresh
 *     series_append(series, chunks, size)…;
 *     series_end_round(series, end_ns);
 *     if (it is time || series_wants_rotation(series))
 *         series_seal(series, SEGMENT_ROTATED);
 *
 * After any failure the segment has been cut back to its last sync and given up: there is no
 * segment, and the round is lost. To resume, begin another, with cause_before and lost_before;
 * they are on record once its first round has ended, and the file is deleted if that one fails.
 * Failures for want of room, under a limit too, are -ENOSPC. Nothing is logged here.
 *
 * One thread at a time. All but series_open() and the getters block on the disk.
 */
#pragma once

#include "disk/disk_manager.h"

struct series;

/* Touches no file. -EBUSY if the session has a series already. */
int series_open(struct keeper *keeper, const char *session, const struct retention *retention,
                struct series **ret);

/* Seal first: a segment that is still open is treated as after a crash. */
void series_free(struct series *series);
DEFINE_CLEANUP(struct series *, series_free)

/* False too once somebody has deleted the open segment. */
bool series_has_segment(struct series *series);

/*
 * Starts a segment at description->start_ns, which after a rotation is the last round's end. The
 * session, sequence and retention are filled in here. On failure no file is left.
 */
int series_begin(struct series *series, const struct description *description);

/* Whole chunks, as chunk_encode() makes them. */
int series_append(struct series *series, const void *chunks, size_t size);

/* Makes the round durable. Call it for empty rounds too: it records that the time was covered. */
int series_end_round(struct series *series, uint64_t end_ns);

/* Does nothing without a segment. On failure the synced rounds stay, and are sealed later. */
int series_seal(struct series *series, enum segment_end end);

/* Whether the segment is so large or old that the limits could not be kept by deleting others. */
bool series_wants_rotation(const struct series *series);

/* Of the open segment, or 0: on disk, and once decompressed. */
uint64_t series_size(const struct series *series);
uint64_t series_raw_size(const struct series *series);
