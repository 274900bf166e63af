/* Points in time as people type them. Any thread. */
#pragma once

#include "base/macros.h"

struct moment {
    int64_t wall_ns;
    /* "now", "-10m", "10m ago": time that has elapsed, whatever the wall clock did meanwhile. */
    bool relative;
};

/*
 * "2026-03-01 03:12", "03:12" (the latest one past), "yesterday 03:12", "-10m", "10m ago", Unix
 * times, and what logs and dashboards print. Local time unless a zone is given. What can mean two
 * times, like anything unreadable, is -EUSAGE.
 */
int moment_parse(const char *text, int64_t now_ns, struct moment *ret);
