/* Whether a query is about time on a CPU, off it, or both; and about which waits. Any thread. */
#pragma once

#include "perfdata/wait.h"

enum time_choice {
    TIME_CPU,   /* the CPU stream, whatever its event */
    TIME_WAITS, /* the wait stream */
    TIME_WALL,  /* both, added up */
};

#define WAIT_KINDS_ALL UINT32_MAX

/* All zeros is the CPU stream. */
struct wait_choice {
    enum time_choice time;
    /* 0: every wait that is not idle. Otherwise a bit for each enum wait_kind, idle or not. */
    uint32_t kinds;
};

/* Adds "lock", "disk,lock" or "all", and turns TIME_CPU into TIME_WAITS. A bad name is -EUSAGE. */
int wait_choice_add_kinds(struct wait_choice *choice, const char *text);

bool wait_choice_allows(const struct wait_choice *choice, const struct wait *wait);

/* As flags: "", "--waits", "--wall --wait-kind lock". The caller frees the result. */
char *wait_choice_describe(const struct wait_choice *choice);
