/* Profiles with known contents, for the renderers' tests. */
#pragma once

#include "query/profile.h"

/* 2026-03-01 03:10:00 UTC */
#define MADE_START_NS (1772334600 * (int64_t)NS_PER_SEC)
#define MADE_PERIOD_NS (10 * NS_PER_MS)

/* SECONDS of cpu-clock without a gap, in buckets of a second. */
struct profile *made_profile(uint32_t seconds);

/*
 * PATH is a thread's name and frames from the outermost in, with tabs between. A frame may begin
 * with "k:" for the kernel, or with "l:" for a library. The first may be "[truncated]".
 * One that begins with "python." or the like is of that language. Add rows in order of time.
 */
void made_row(struct profile *profile, uint32_t second, const char *path, uint64_t samples);

/* The daemon was down. Add gaps in order of time. */
void made_gap(struct profile *profile, uint32_t from_second, uint32_t to_second);
