/* Follows the perf maps of the processes that run anonymous code. The names thread only, except as
 * marked. */
#pragma once

#include "base/log_limit.h"
#include "names/name_request.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define JIT_PROCESSES_MAX 128
#define JIT_POLL_INTERVAL_NS NS_PER_SEC

/* So many addresses of a session wait for their line, which Java writes only when told to. */
#define JIT_UNANSWERED_MAX 8192

/* Anonymous code is stored at its real address if its process has a perf map, because stock perf
 * reads that by address. The names thread finds out, and workers look it up. */
struct jit_status {
    uint64_t image;
    uint64_t until_ns; /* later samples should have it looked into again */
    bool has_perf_map;
};

struct jit_statuses {
    pthread_mutex_t lock;
    ARRAY(struct jit_status) list; /* by image */
    _Atomic uint64_t maps_found;
};

/* One worker's, so that it takes no lock when warm. All zeros is empty. */
struct jit_status_cache {
    uint64_t maps_found;
    struct jit_status slots[64];
};

/* Any thread. For a sample at TIME_NS. An image that nobody has looked into has no map, until time
 * 0. */
struct jit_status jit_statuses_get(struct jit_statuses *statuses, struct jit_status_cache *cache,
                                   uint64_t image, uint64_t time_ns);

struct jit {
    ARRAY(struct jit_process *) processes;
    struct jit_statuses statuses;
    uint64_t polled_ns;
    struct names_stats stats;
    uint64_t logged_faults;
    struct log_limit log_limit;
};

void jit_init(struct jit *jit);
void jit_done(struct jit *jit);

/* The process ran anonymous code at TIME_NS. */
void jit_follow(struct jit *jit, int32_t pid, uint64_t image, uint64_t time_ns);

/* When jit_tick() has something to do: UINT64_MAX for never. */
uint64_t jit_due_ns(const struct jit *jit);
void jit_tick(struct jit *jit);

/*
 * A map that is written at exit may be deleted with its container a moment later. The first fills
 * WATCHED and returns the count; the second takes it back from poll(), with no call in between.
 */
size_t jit_watch_exits(const struct jit *jit, struct pollfd watched[static JIT_PROCESSES_MAX]);
void jit_notice_exits(struct jit *jit, const struct pollfd *watched);

/* Reads what is new, and removes the questions that are answered or never will be. */
void jit_answer(struct jit *jit, struct jit_questions *questions, struct name_results *answers);
