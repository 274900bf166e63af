/* The recorder as sessions see it. The control thread makes all calls. */
#pragma once

#include "process/kernel_text.h"
#include "recorder.h"
#include "storage/context.h"

struct recorder {
    struct keeper *keeper;
    int doorbell;
    struct names *names;
    struct blame blame;
    bool in_pid_namespace;

    size_t sessions;
    struct tracker *tracker;   /* while there are sessions */
    struct kernel_text kernel; /* from the first session on */
};

/* Starts the tracker for the first session, and ends it after the last. */
int recorder_add_session(struct recorder *recorder);
void recorder_remove_session(struct recorder *recorder);
