/* A tape of real samples, and a made-up machine that plays it to the real daemon code. */
#pragma once

#include "processes/procfs.h"
#include "sampling/plan.h"

struct taped_sample {
    uint32_t source; /* index of the process */
    struct perf_event_header *record;
    size_t stack_at, stack_size, stack_room; /* of the stack dump in the record */
};

struct tape {
    ARRAY(struct process_reading) sources;
    struct new_mappings files;
    ARRAY(struct taped_sample) samples;
};

/* Samples these running processes on the real machine, until it has COUNT samples. */
int tape_record(struct tape *tape, const struct pid_list *processes, size_t count);
void tape_done(struct tape *tape);

/* From now on the daemon's code sees this many CPUs, with rings that only we write to. */
void machine_pretend(uint32_t cpus);

/* These stamp the record with the present time. A full ring drops it, and they return false. */
bool machine_sample(uint32_t cpu, const struct taped_sample *sample, uint32_t pid);
bool machine_task(uint32_t cpu, uint32_t type, uint32_t pid, uint32_t parent_pid);
bool machine_exec(uint32_t cpu, uint32_t pid, const struct process_reading *program);
