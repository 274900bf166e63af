/*
 * A session is one running recording: a worker for each CPU, a queue, and a writer, and the same
 * again for its waits. The recorder is what all sessions share: the tracker with its process table,
 * the loader, and the names of kernel and JIT code. The tracker and the loader run only while a
 * session does.
 *
 * The control thread owns both and makes all calls. None of them waits for the disk: a request
 * returns a ticket, and the recorder's doorbell rings when it is reached or the state changes.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/labels.h"
#include "session/wait_stream.h"
#include "session/writer.h"

struct disk_manager;
struct recorder;
struct session;
struct settings;

/* The disk manager is borrowed, and outlives the recorder. */
int recorder_new(struct disk_manager *disk_manager, struct recorder **ret);

/* After every session has been freed. */
void recorder_free(struct recorder *recorder);
DEFINE_CLEANUP(struct recorder *, recorder_free)

/* A doorbell (base/thread.h) that rings when a session reaches a ticket or changes state. */
int recorder_doorbell(const struct recorder *recorder);

#define RECORDER_WARNINGS_MAX 5
#define RECORDER_TRUNCATIONS_MAX 5

struct recorder_status {
    uint64_t processes, mappings, binaries; /* in the process table */
    uint64_t table_bytes;                   /* unwind tables in memory */
    uint64_t ring_bytes;                    /* side-band rings; a session counts its own */
    uint64_t side_band_lost;                /* records; each loss makes us read /proc again */
    uint64_t rescans;
    uint64_t runtime_bytes;
    struct names_stats names;

    /* What limits the recordings on this host, with the remedy. The texts are static. */
    const char *warnings[RECORDER_WARNINGS_MAX];
    size_t warning_count;

    /* The binaries in which most truncated stacks ended, over all sessions, worst first. */
    struct truncation_count truncations[RECORDER_TRUNCATIONS_MAX];
    size_t truncation_count;
};

void recorder_get_status(struct recorder *recorder, struct recorder_status *ret);

/* See runtimes_list(). */
json_object *recorder_list_runtimes(struct recorder *recorder);

/* For the watchdog: false if the tracker has made no progress on its work for PATIENCE_NS. */
bool recorder_is_healthy(struct recorder *recorder, uint64_t patience_ns);

enum session_state {
    SESSION_RUNNING,
    SESSION_PAUSED,  /* the disk takes nothing; samples are counted as lost until it does */
    SESSION_STOPPED, /* its threads have ended, and its last segment is sealed */
};

enum session_request {
    SESSION_FLUSH,    /* end the round: all samples up to now are stored and synced */
    SESSION_ROTATE,   /* and seal the segment */
    SESSION_STOP,     /* and end, because a user said so */
    SESSION_SHUTDOWN, /* and end, because the daemon does: the gap that follows is its downtime */
};

struct session_plan {
    const char *name;
    const struct settings *settings; /* copied */
    const struct labels *labels;     /* copied */
    uint64_t run_ns;                 /* stop by itself after this long; 0 for never */
};

/*
 * Returns once sampling runs on every CPU, or leaves nothing behind and says why. The first
 * session of a recorder reads the kernel's symbol list, which takes about 0.1 s. A frequency over
 * the kernel's limit, or a CPU that does not exist, is -EUSAGE.
 */
int session_start(struct recorder *recorder, const struct session_plan *plan, struct session **ret);

/* Whether session_start() would accept the settings now. It changes nothing. */
int session_check(const struct settings *settings);

/* Shuts the session down and waits for that, unless it has stopped already. */
void session_free(struct session *session);
DEFINE_CLEANUP(struct session *, session_free)

uint64_t session_request(struct session *session, enum session_request request);

/* True once the request is done, or has failed (the state tells), or the session has stopped. */
bool session_has_reached(struct session *session, uint64_t ticket);

/* Copied; they apply from the next segment on. */
void session_set_labels(struct session *session, const struct labels *labels);

#define SESSION_COUNTS_MAX 16

/* The names are static, and fit for JSON keys and metric labels. */
struct named_counts {
    struct named_count {
        const char *name;
        uint64_t count;
    } items[SESSION_COUNTS_MAX];
    size_t count;
};

struct session_status {
    enum session_state state;
    char reason[ERROR_TEXT_MAX]; /* why it is paused, silent, or stopped by itself */
    uint64_t running_ns;
    int64_t last_sync_wall_ns; /* 0 before the first */

    uint32_t cpus;                  /* being sampled */
    uint64_t ring_size, flush_size; /* of each CPU, as in use */
    uint64_t samples, idle_samples; /* stored; dropped on purpose because the CPU was halted */
    uint64_t lost, throttles;       /* samples dropped; times that the kernel throttled */
    struct named_counts lost_by_cause;
    uint64_t segments; /* begun */
    uint64_t bytes_transferred, bytes_compressed;
    uint64_t bytes_uncompressed; /* the stored records before zstd */
    uint64_t compression_failures;
    uint64_t stacks_whole, stacks_truncated;
    struct named_counts truncated_by_reason;

    bool has_waits;
    struct wait_stream_status waits; /* without them only `reason` is set, if they were asked for */
};

void session_get_status(struct session *session, struct session_status *ret);

/* For the watchdog: false if a worker or the writer has been stuck for PATIENCE_NS. */
bool session_is_healthy(struct session *session, uint64_t patience_ns);
