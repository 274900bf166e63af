/*
 * Which samples a session keeps. Events always cover whole CPUs and the choice is made here, so a
 * unit is followed across restarts, and a process with all its threads. One for each worker.
 */
#pragma once

#include "config/settings.h"
#include "kernel/cgroups.h"

#define SELECTOR_CACHE_SIZE 64

struct selector {
    const struct settings *settings; /* borrowed */
    struct {
        uint64_t cgroup;
        bool wanted;
    } cache[SELECTOR_CACHE_SIZE];
};

static inline bool selector_uses_cgroups(const struct selector *selector)
{
    return selector->settings->cgroup[0] || selector->settings->unit[0];
}

/* Any thread. */
bool selector_wants_path(const struct settings *settings, const char *path);

bool selector_wants_cgroup(struct selector *selector, const struct cgroups *cgroups, uint64_t id);
