/*
 * The disk manager owns the store: it locks it, repairs it at start, knows its segments, and
 * deletes the oldest to stay within the limits. It has a thread of its own for that.
 *
 * Any thread may call. Only functions marked "blocks" wait for the disk.
 */
#pragma once

#include "base/output.h"
#include "disk/incident_dir.h"
#include "disk/retention.h"
#include "disk/session_dir.h"
#include "store/catalog.h"

#include <pthread.h>

/* A client cannot hold segments for longer. */
#define DISK_MANAGER_PIN_MAX_NS (10 * NS_PER_MIN)

struct store_usage {
    struct disk_manager_limits limits; /* with defaults worked out */
    uint64_t bytes;                    /* in all, with the next two */
    uint64_t symbol_bytes, incident_bytes;
    uint64_t free_bytes; /* on the file system, when last looked at */
};

struct session_usage {
    uint64_t segments, bytes; /* the open one included */
    int64_t oldest_wall_ns;   /* 0 if there are no segments */
    uint64_t history_ns;      /* from the oldest sample to now */
    uint64_t reach_ns;        /* what the limits will allow at the present rate; 0 if unknown */
    const char *reach_limit;  /* "keep-time", "keep-size", "max-size" or "keep-free" */
    bool falls_short;         /* of keep-time */
};

struct disk_manager;
struct disk_manager_pin;

/* Blocks. Makes STORE if need be. -EBUSY if another daemon has it. */
int disk_manager_open(const char *store, const struct disk_manager_limits *limits,
                      struct disk_manager **ret);

/* Blocks. Every segment sink and pin must be gone. */
void disk_manager_free(struct disk_manager *disk);
DEFINE_CLEANUP(struct disk_manager *, disk_manager_free)

/* Absolute. */
const char *disk_manager_store(const struct disk_manager *disk);
void disk_manager_set_limits(struct disk_manager *disk, const struct disk_manager_limits *limits);

/* Has the store looked over soon, as after saving an incident. */
void disk_manager_wake(struct disk_manager *disk);

/* How long before NOW THEN was, as keep-time counts: without the time between boots. */
uint64_t disk_manager_age(struct disk_manager *disk, const struct instant *then,
                          const struct instant *now);

/* No incident is deleted before the first call. */
void disk_manager_set_incident_quota(struct disk_manager *disk, struct incident_quota quota);

/* Blocks. Deletes the incidents that are too old, and the oldest until EXTRA_BYTES more fit. */
void disk_manager_expire_incidents(struct disk_manager *disk, uint64_t extra_bytes);

/* Blocks. Deletes old data until BYTES more are within the limits; -ENOSPC if they cannot be. */
int disk_manager_make_room(struct disk_manager *disk, uint64_t bytes);

/* How many more bytes of symbols may be saved now; and how many were. */
uint64_t disk_manager_symbol_room(struct disk_manager *disk);
void disk_manager_symbols_grew(struct disk_manager *disk, uint64_t bytes);

/* Blocks. Deletes the symbols that nothing needs, as its thread does. */
int disk_manager_collect_symbols(struct disk_manager *disk);

struct store_usage disk_manager_store_usage(struct disk_manager *disk);

/* All zeros for an unknown session. */
struct session_usage disk_manager_session_usage(struct disk_manager *disk, const char *session);

/* The same of its waits, without the reach. */
struct session_usage disk_manager_wait_usage(struct disk_manager *disk, const char *session);

/* The sessions that have data or a segment sink, sorted. */
void disk_manager_list_sessions(struct disk_manager *disk, struct string_list *ret);

/*
 * Keeps the segments that overlap WINDOW, and all later ones, from expiring until
 * disk_manager_unpin() or DISK_MANAGER_PIN_MAX_NS. Only keep-free overrides a pin. If COVERING is
 * not NULL it gets the CPU stream's that overlap, with their path, synced length, state, and the
 * summary's span, sequence and samples.
 */
struct disk_manager_pin *disk_manager_pin(struct disk_manager *disk, const char *session,
                                          const struct window *window, struct catalog *covering);
void disk_manager_unpin(struct disk_manager_pin *pin);
DEFINE_CLEANUP(struct disk_manager_pin *, disk_manager_unpin)

/*
 * Blocks. Deletes the session's segments, and its folder unless other files are in it. Returns 1,
 * or 0 if there were none; -EBUSY while the session has a segment sink.
 */
int disk_manager_remove(struct disk_manager *disk, const char *session);

/* For the packer. */

struct packing_job {
    char *session, *path;
    enum stream_kind stream;
    struct segment_name name;
    uint64_t length_ns; /* of the recording in it */
    bool is_urgent;     /* history is about to go for want of it */
    uint64_t due_in_ns; /* without a job: when there may be one, unless the doorbell rings first */
};

void packing_job_done(struct packing_job *job);

/* Rings when there may be a job. From this call on, estimates count on packing. */
int disk_manager_packing_doorbell(struct disk_manager *disk);

/* False if there is nothing to pack. */
bool disk_manager_next_to_pack(struct disk_manager *disk, struct packing_job *ret);

/*
 * Blocks. Gives ARCHIVE its name, and then deletes the job's segment, which is open as SEGMENT_FD.
 * If that has gone meanwhile, nothing happens. After a failure the segment is still there.
 */
int disk_manager_replace(struct disk_manager *disk, const struct packing_job *job, int segment_fd,
                         struct output *archive);

/* Counts a failure against the job's segment; with FOR_GOOD, it is not tried again. */
void disk_manager_note_unpacked(struct disk_manager *disk, const struct packing_job *job,
                                bool for_good);

/* The rest is for the segment sink, which may read its session dir while it holds the files lock.
 */

/* -EBUSY if the stream has a sink already. */
int disk_manager_attach(struct disk_manager *disk, const char *session, enum stream_kind stream,
                        struct session_dir **ret);
void disk_manager_detach(struct disk_manager *disk, struct session_dir *dir);

/* To be held while a segment is made, renamed or deleted, until that has been noted. */
pthread_mutex_t *disk_manager_files_lock(struct disk_manager *disk);

/* Blocks, with the files lock held. Makes room for a new segment of BYTES, under RETENTION. */
int disk_manager_prepare_segment(struct disk_manager *disk, struct session_dir *dir,
                                 const struct retention *retention, uint64_t archive_after_ns,
                                 uint64_t bytes);

/* Every step but a sync needs the files lock. */
void disk_manager_note_segment(struct disk_manager *disk, struct session_dir *dir,
                               enum segment_step step, const struct kept_segment *segment);

/* Sets aside room for the open segment to be BYTES long; true if nothing must go for that. */
bool disk_manager_set_aside(struct disk_manager *disk, struct session_dir *dir, uint64_t bytes);

/* Blocks. Looks at the file system's size and free space. */
void disk_manager_measure_disk(struct disk_manager *disk);

/* One sink's share of what the store's limits leave for segments. */
uint64_t disk_manager_sink_budget(struct disk_manager *disk);
