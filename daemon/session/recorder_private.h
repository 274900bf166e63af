/* The recorder as sessions see it. The control thread makes all calls. */
#pragma once

#include "kernel/kernel_text.h"
#include "session/context.h"
#include "session/recorder.h"

struct recorder {
    struct disk_manager *disk_manager;
    int doorbell;
    struct names *names;
    struct blame blame;
    bool in_pid_namespace;

    size_t sessions;
    uint64_t session_bytes;    /* the most memory that they may take */
    struct tracker *tracker;   /* while there are sessions */
    struct kernel_text kernel; /* from the first session on */
};

/*
 * Starts the tracker for the first session, and ends it after the last. A further session is
 * refused if the memory that it may take could end the daemon, and so all the others.
 */
int recorder_add_session(struct recorder *recorder, uint64_t memory_bytes);
void recorder_remove_session(struct recorder *recorder, uint64_t memory_bytes);
