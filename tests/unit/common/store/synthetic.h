/*
 * Made-up recordings whose every sample can be told from its time. Each round lasts a second and
 * has samples on two CPUs. In round N of a segment, SYNTHETIC_PID runs the program "stageN", always
 * at the same address, so stale context shows as a wrong name.
 */
#pragma once

#include "store/catalog.h"

#define SYNTHETIC_PID 4242
#define SYNTHETIC_CPUS 2
#define SYNTHETIC_ROUND_NS NS_PER_SEC
#define SYNTHETIC_START_NS (1000 * NS_PER_SEC)
#define SYNTHETIC_WALL_OFFSET_NS (1772333720 * (int64_t)NS_PER_SEC)

struct synthetic_segment {
    uint64_t sequence, start_ns;
    uint32_t rounds, samples; /* on each CPU in each round */
    uint8_t boot;
    uint64_t event;       /* the attr's config */
    int64_t wall_step_ns; /* added to SYNTHETIC_WALL_OFFSET_NS */
    uint64_t suspended_ns;
    enum segment_end end; /* SEGMENT_UNFINISHED leaves it open */
    enum gap_cause cause_before;
    uint64_t lost_before;
    int64_t earlier_end_wall_ns; /* of the session so far; 0 if the writer is not told */
    uint64_t lost;               /* in a gap chunk of each round */
};

void synthetic_describe(const struct synthetic_segment *segment, struct description *ret);

/* Appends the chunks of one round. */
void synthetic_round(const struct synthetic_segment *segment, uint32_t round, struct buffer *out);
uint64_t synthetic_round_end(const struct synthetic_segment *segment, uint32_t round);
int64_t synthetic_wall_end(const struct synthetic_segment *segment);
uint64_t synthetic_sample_time(const struct synthetic_segment *segment, uint32_t round,
                               uint32_t cpu, uint32_t sample);

/* Writes it into the session "default", without syncing. The caller frees the path. */
char *synthetic_write(const char *store, const struct synthetic_segment *segment);

/* Replaces a sealed segment by its archive. */
void synthetic_pack(const char *path);

/* These end the program on failure, as does all of the above. */
void must(int result);
char *scratch_make(void);
void scratch_remove(char *folder);
DEFINE_CLEANUP(char *, scratch_remove)

void write_plain_file(const char *path, const void *data, size_t size);
void flip_byte(const char *path, uint64_t offset);
