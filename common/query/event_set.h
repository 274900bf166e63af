/* The events of all the files of a query, by name, and which one is shown. */
#pragma once

#include "base/thread.h"
#include "input/source.h"
#include "input/wait_sample.h"
#include "query/profile.h"
#include "query/wait_choice.h"

struct event_set_event {
    struct profile_event event;
    uint64_t rank;        /* the lowest is listed first */
    bool is_group_member; /* its counts are in the samples of another */
};

struct event_set {
    pthread_mutex_t lock;
    const char *wanted; /* as typed, or NULL */
    enum time_choice time;
    const char *clock; /* with TIME_WALL: as typed, or NULL */
    struct intern names;
    ARRAY(struct event_set_event) events; /* by number in `names` */
    struct map uses;                      /* which file has which event */
    bool newest_first;
    bool has_cgroups, has_cpus; /* in the samples of any event */
};

/* One event of one file. */
struct event_use {
    uint32_t number;
    bool is_wanted;
    enum wait_form wait_form;
    uint64_t ns_per_sample; /* of a clock whose samples do not state their period; otherwise 0 */
};

/* "cycles" is also "cycles:u", "cycles/period=1/" and "cpu_core/cycles/". */
bool event_is_called(const char *name, const char *typed);

/* NEWEST_FIRST lists the events of later files first: after a change, a session shows its new one.
 */
void event_set_init(struct event_set *event_set, const char *wanted, enum time_choice time,
                    bool newest_first);
void event_set_done(struct event_set *event_set);

/* Any thread. The result, which the caller frees, has an item for each event of the source. */
struct event_use *event_set_add(struct event_set *event_set, const struct source *source,
                                uint32_t file);
void event_set_count(struct event_set *event_set, uint32_t number, uint64_t samples);

/* Afterwards, from one thread. */
uint64_t event_set_samples(const struct event_set *event_set);
bool event_set_file_has(const struct event_set *event_set, uint32_t file, uint32_t number);

/* Fills in the profile's `events` and `event`, and returns that event's number. */
int event_set_choose(const struct event_set *event_set, struct profile *profile);
