/*
 * What all sessions share: the tracker with its process table, the loader, and the names of kernel
 * and JIT code. These run only while a session does. The control thread owns the recorder and makes
 * all calls.
 */
#pragma once

#include "names/names.h"

struct disk_manager;
struct recorder;

/* The disk manager is borrowed, and outlives the recorder. */
int recorder_new(struct disk_manager *disk_manager, struct recorder **ret);

/* After every session has been freed. */
void recorder_free(struct recorder *recorder);
DEFINE_CLEANUP(struct recorder *, recorder_free)

/* A doorbell (base/thread.h) that rings when a session reaches a ticket or changes state. */
int recorder_doorbell(const struct recorder *recorder);

#define RECORDER_WARNINGS_MAX 5
#define RECORDER_BLAMED_MAX 5
#define BLAMED_PATH_MAX 256

struct recorder_status {
    uint64_t processes, mappings, binaries; /* in the process table */
    uint64_t table_bytes;                   /* unwind tables in memory */
    uint64_t ring_bytes;                    /* side-band rings; a session counts its own */
    uint64_t side_band_lost;                /* records; each loss makes us read /proc again */
    uint64_t rescans;
    struct names_stats names;

    /* What limits the recordings on this host, with the remedy. The texts are static. */
    const char *warnings[RECORDER_WARNINGS_MAX];
    size_t warning_count;

    /* The binaries in which most truncated stacks ended, over all sessions, worst first. */
    struct blamed_binary {
        char path[BLAMED_PATH_MAX];
        uint64_t stacks;
    } blamed[RECORDER_BLAMED_MAX];
    size_t blamed_count;
};

void recorder_get_status(struct recorder *recorder, struct recorder_status *ret);

/* For the watchdog: false if the tracker has made no progress on its work for PATIENCE_NS. */
bool recorder_is_healthy(struct recorder *recorder, uint64_t patience_ns);
