/* Follows the perf maps of the processes that run anonymous code. The names thread only. */
#pragma once

#include "names/jit_process.h"
#include "names/name_request.h"

#include <poll.h>

#define JIT_PROCESSES_MAX 128
#define JIT_POLL_INTERVAL_NS NS_PER_SEC

/* So many addresses of a session wait for their line, which Java writes only when told to. */
#define JIT_UNANSWERED_MAX 8192

/* All zeros is empty. */
struct jit {
    ARRAY(struct jit_process *) processes;
    uint64_t polled_ns;
    struct names_stats stats;
    uint64_t logged_faults, logged_ns;
};

void jit_done(struct jit *jit);

/* The process ran anonymous code at TIME_NS. NULL if it is out of reach. */
struct jit_process *jit_follow(struct jit *jit, int32_t pid, uint64_t image, uint64_t time_ns);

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
void jit_answer(struct jit *jit, struct jit_questions *questions, struct facts *answers);
