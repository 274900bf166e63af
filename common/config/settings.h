/*
 * What a session records and keeps. One table drives the flags, the configuration keys, the
 * socket's parameters, validation and --help. The struct owns no memory: copy it by assignment.
 * Any thread. Bad values are -EUSAGE.
 */
#pragma once

#include "base/cpuset.h"
#include "base/json.h"
#include "config/flags.h"
#include "perfdata/event_names.h"

#define SESSION_DEFAULT "default"
#define SESSION_NAME_MAX 32 /* without the NUL */
#define SESSIONS_RUNNING_MAX 8

/* Letters, digits, '_', '-' and '.', beginning with a letter or digit: safe as a folder's name. */
int session_name_check(const char *name);

/* Of a kind of systemd unit that has processes. */
bool has_unit_suffix(const char *name);

enum stacks {
    STACKS_UNWIND,
    STACKS_FP,
    STACKS_NONE,
};

#define ARCHIVE_AUTO (UINT64_MAX - 1)
#define ARCHIVE_NEVER UINT64_MAX

struct settings {
    uint64_t level;
    uint64_t frequency, period; /* exactly one is not 0 */
    const struct event_kind *event;
    enum stacks stacks;
    uint64_t stack_size; /* a multiple of 8 */

    struct cpuset cpus; /* empty: all */
    /* At most one of these three is set. */
    char cgroup[1024]; /* from the cgroup root: begins with '/', has no "..", no trailing '/' */
    char unit[256];    /* with its suffix */
    uint64_t pid;
    bool idle;
    bool waits, runtimes;

    uint64_t duration_ns; /* 0: none */
    uint64_t ring_size;   /* 0: automatic; otherwise a power of two that holds several samples */
    uint64_t flush_size;  /* 0: automatic; at most half of ring_size if that is set */
    uint64_t flush_interval_ns;
    uint64_t rotate_interval_ns, rotate_size;
    uint64_t keep_time_ns;
    uint64_t keep_size;        /* 0: automatic, see settings_keep_size() */
    uint64_t archive_after_ns; /* or ARCHIVE_AUTO or ARCHIVE_NEVER */

    uint32_t given; /* which were set since settings_init(); not 0 if any was */
};

/* The defaults. */
void settings_init(struct settings *settings);

/* The flags, which are also the configuration keys. Call settings_check() after the last. */
struct flag_group settings_flags(struct settings *settings);

/* Checks that the values go together. It does not look at the machine. */
int settings_check(const struct settings *settings);

uint64_t settings_keep_size(const struct settings *settings);

/* That of a segment's description, which has them as JSON or is NULL. */
uint64_t settings_archive_after(const char *json);
const char *stacks_name(enum stacks stacks);

/* A line "key = value" for each setting that has a value. The caller frees it. */
char *settings_format(const struct settings *settings);

/* "level 3 -> 5, idle no -> yes", which the caller frees, or NULL if they are the same. */
char *settings_difference(const struct settings *from, const struct settings *to);
bool settings_equal(const struct settings *a, const struct settings *b);

/* Keys have '_' for '-', durations end in _us, and what is unset or automatic is left out. */
json_object *settings_to_json(const struct settings *settings);

/* The same for a request to start. It tells a keep-time or keep-size left out from one given. */
json_object *settings_to_request(const struct settings *settings);

/* A keep-time or keep-size that was not given does not fall below EARLIER's, and so deletes
 * nothing. */
void settings_spare_history(struct settings *settings, const struct settings *earlier);

/* Begins from the defaults and checks the result. A value may also be text, as for its flag. */
int settings_from_json(json_object *object, struct settings *ret);
