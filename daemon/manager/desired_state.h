/*
 * What is wanted of a session, as opposed to what it is doing. It outlives the daemon in
 * STORE/state/NAME.json. The struct owns no memory. Any thread.
 */
#pragma once

#include "config/settings.h"
#include "disk/disk_manager.h"

struct desired_state {
    struct settings settings;
    bool should_record;
    bool is_configured;     /* a [session] section owns it */
    struct instant began;   /* a duration counts from here */
    uint64_t process_ticks; /* when the process of `pid` started: tells it from a namesake */
};

/* To record with SETTINGS from now on. */
struct desired_state desired_state_to_record(const struct settings *settings, bool is_configured);

/* 0 without a duration. As for keep-time, the time between two boots does not count. */
int64_t desired_state_deadline_wall_ns(const struct desired_state *desired,
                                       struct disk_manager *disk);

/* What is left of the duration: 0 without one, and at least 1 with one. */
uint64_t desired_state_time_left_ns(const struct desired_state *desired, struct disk_manager *disk);

/* Why there is nothing left to record, as static text; or NULL. */
const char *desired_state_why_over(const struct desired_state *desired, struct disk_manager *disk);

/* The rest block on the disk. */
int desired_state_save(const char *store, const char *name, const struct desired_state *desired);
int desired_state_load(const char *store, const char *name, struct desired_state *ret);
int desired_state_delete(const char *store, const char *name);
void desired_state_list(const char *store, struct string_list *ret);
