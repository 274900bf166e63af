/*
 * The rings in which the kernel reports forks, execs, mappings, names, exits and cgroups. Each
 * record goes to the CPU that caused it, so they are merged here by time. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/cpuset.h"
#include "kernel/cpu_event.h"

struct side_band_ring {
    struct cpu_event event;
    uint32_t cpu;
    uint64_t last_ns;  /* of the last record taken */
    bool expects_lost; /* it was found full, and the kernel has yet to say so */
};

struct side_band_entry {
    uint64_t time_ns;
    size_t offset;
};

struct side_band {
    uint64_t ring_size;
    int epoll_fd; /* borrowed; it is told of every ring */
    ARRAY(struct side_band_ring) rings;
    bool has_cgroups;
    uint64_t taken_ns; /* all records before then have been taken */
    uint64_t lost;

    /* From side_band_take(), until the next. */
    struct buffer records;
    ARRAY(struct side_band_entry) entries; /* in time order */
    uint64_t missing_since_ns;             /* UINT64_MAX unless records may be missing */
};

int side_band_open(struct side_band *band, int epoll_fd);
void side_band_close(struct side_band *band);

/* Gives each online CPU a live ring. Returns whether any CPU has come, gone, or both. */
bool side_band_follow_cpus(struct side_band *band, bool *ret_missed_records);

/* Takes the records from before LIMIT_NS, which is not in the future. */
void side_band_take(struct side_band *band, uint64_t limit_ns);

uint64_t side_band_ring_bytes(const struct side_band *band);
