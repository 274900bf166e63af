/*
 * Where a program waited. Every wait ends in the scheduler, so its innermost frame says nothing.
 * Its site is the innermost function that is not the kernel's, the C library's, or one through
 * which a runtime or a server does all its waiting. Self time of waits belongs there. Any thread.
 */
#pragma once

#include "query/profile.h"

/* All zeros is empty. It borrows the profile. */
struct wait_sites {
    const struct profile *profile;
    uint32_t *by_stack;
};

void wait_sites_find(struct wait_sites *sites, const struct profile *profile);
void wait_sites_done(struct wait_sites *sites);

/* The index, in ROW's stack, of the frame that has its self time: 0 unless it is a wait. */
uint32_t wait_sites_self(const struct wait_sites *sites, const struct profile_row *row);
