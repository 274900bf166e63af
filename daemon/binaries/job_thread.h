/* A thread that works through a bounded queue of files with a loader of its own. Any thread. */
#pragma once

#include "binaries/loader.h"
#include "binaries/mapped_file.h"

/* Each may hold a descriptor. */
#define JOBS_MAX 1024

/* It owns the reference and the descriptor. */
struct job {
    struct mapped_file *file;
    struct file_site site;
    int fd; /* open for reading, or negative */
};

struct job_handler {
    const char *name; /* of the thread */
    void (*run)(void *context, struct loader *loader, struct job *job);
    void (*rest)(void *context); /* about once a minute, and soon after work ends; may be NULL */
    void *context;
};

struct job_thread;

int job_thread_start(const struct job_handler *handler, const char *store, struct job_thread **ret);

/* Abandons the jobs that are left. */
void job_thread_free(struct job_thread *thread);

/* Takes over the job; false if the queue is full, and the job dropped. */
bool job_thread_add(struct job_thread *thread, struct job job);

/* Waits for the jobs that were added before the call; false at the deadline. */
bool job_thread_wait(struct job_thread *thread, uint64_t deadline_ns);

/* The same, with the loader's CPU budget lifted meanwhile. It gives up on a job after STEP_NS. */
void job_thread_drain(struct job_thread *thread, uint64_t step_ns, uint64_t deadline_ns);
