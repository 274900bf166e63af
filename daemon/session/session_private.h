/* Shared by session.c, which serves the control thread, and rounds.c, which is the writer's. */
#pragma once

#include "sampling/workers.h"
#include "session/recorder_private.h"
#include "session/session.h"
#include "session/writer.h"

struct session {
    struct recorder *recorder;
    char *name;
    struct capture_plan plan;
    uint64_t started_ns, deadline_ns;
    int process_fd;               /* readable once the chosen process has ended; or -1 */
    struct tracker_reader reader; /* its doorbell wakes the writer, for any reason */
    struct queue *queue;
    struct writer *writer;
    struct workers workers;
    pthread_t thread;
    bool started;
    _Atomic uint64_t due_ns; /* since when the writer has had work that it has not finished */

    pthread_mutex_t lock;
    uint64_t last_ticket, reached_ticket;
    enum session_request request; /* the strongest among the open tickets */
    uint64_t stopped_ns;          /* 0 until then */
    const char *stop_reason;      /* if it stopped by itself */
};

/* The thread "writer": ends and stores the rounds of the session ARGUMENT until it stops. */
void *rounds_run(void *argument);
