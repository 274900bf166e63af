/*
 * What is wanted of a session, as opposed to what it is doing. It outlives the daemon in
 * STORE/state/NAME.json. The struct owns no memory. Any thread.
 */
#pragma once

#include "config/settings.h"
#include "store/catalog.h"

struct intent {
    struct settings settings;
    bool should_record;
    bool is_configured;     /* a [session] section owns it */
    struct instant began;   /* a duration counts from here */
    uint64_t process_ticks; /* when the process of `pid` started: tells it from a namesake */
};

/* To record with SETTINGS from now on. */
struct intent intent_to_record(const struct settings *settings, bool is_configured);

/* 0 without a duration. */
int64_t intent_deadline_wall_ns(const struct intent *intent);

/* What is left of the duration: 0 without one, and at least 1 with one. */
uint64_t intent_time_left_ns(const struct intent *intent);

/* Why there is nothing left to record, as static text; or NULL. */
const char *intent_why_over(const struct intent *intent);

/* The rest block on the disk. */
int intent_save(const char *store, const char *name, const struct intent *intent);
int intent_load(const char *store, const char *name, struct intent *ret);
int intent_delete(const char *store, const char *name);
void intent_list(const char *store, struct session_names *ret);
