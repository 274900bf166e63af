#include "replay.h"

#include "base/error.h"

#include <poll.h>

#define TAPE_FREQUENCY 999
#define DRAIN_MS 50

struct microphones {
    ARRAY(struct cpu_event) events;
};

static void microphones_done(struct microphones *microphones)
{
    array_for_each (event, &microphones->events)
        cpu_event_close(event);
    array_free(&microphones->events);
}

static void keep_sample(struct tape *tape, const struct pid_list *processes,
                        const struct sample_layout *layout, const struct perf_event_header *record)
{
    struct ring_sample sample;

    if (record->type != PERF_RECORD_SAMPLE || !ring_sample_parse(layout, record, &sample) ||
        !sample.user.stack_size)
        return;
    for (uint32_t i = 0; i < processes->pids.count; i++)
        if (processes->pids.items[i] == sample.pid)
            array_push(&tape->samples,
                       (struct taped_sample){
                           i, xmemdup(record, record->size),
                           (size_t)((const uint8_t *)sample.user.stack - (const uint8_t *)record),
                           sample.user.stack_size, sample.user.stack_room});
}

static int open_microphones(struct microphones *microphones, struct capture_plan *plan)
{
    struct settings settings;
    struct cpuset cpus;
    int r;

    settings_init(&settings);
    settings.frequency = TAPE_FREQUENCY;
    r = capture_plan_make(&settings, plan);
    if (r >= 0)
        r = capture_plan_cpus(plan, &cpus);
    if (r < 0)
        return r;
    cpuset_for_each (cpu, &cpus) {
        array_push(&microphones->events, (struct cpu_event){0});
        r = cpu_event_open(array_last(&microphones->events), &plan->event, cpu);
        if (r < 0)
            return r;
    }
    return 0;
}

int tape_record(struct tape *tape, const struct pid_list *processes, size_t count)
{
    _cleanup_(microphones_done) struct microphones microphones = {0};
    struct capture_plan plan;
    int r = open_microphones(&microphones, &plan);

    while (r >= 0 && tape->samples.count < count) {
        struct sample_layout layout = {plan.event.attr.sample_type, plan.period};

        (void)poll(NULL, 0, DRAIN_MS);
        array_for_each (event, &microphones.events) {
            struct ring_batch batch = ring_begin(&event->ring);

            for (const struct perf_event_header *record; (record = ring_peek(&batch));
                 ring_advance(&batch))
                keep_sample(tape, processes, &layout, record);
        }
    }
    array_for_each (pid, &processes->pids) {
        array_push(&tape->sources, (struct process_reading){0});
        procfs_read(*pid, &tape->files, array_last(&tape->sources));
    }
    return r;
}

void tape_done(struct tape *tape)
{
    array_for_each (sample, &tape->samples)
        free(sample->record);
    array_for_each (source, &tape->sources)
        process_reading_done(source);
    array_free(&tape->samples);
    array_free(&tape->sources);
    new_mappings_done(&tape->files);
}
